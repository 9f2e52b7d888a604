//! How the runtimes report their managed heaps.

use super::{dotnet, java};
use crate::display::units;

/// .NET's sampling interval. Samples taken at a stride each have their own interval, close to this.
const DOTNET_INTERVAL: u32 = 100 << 10;

/// A runtime that samples its own allocations.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum HeapSource {
    DotNet,
    Java,
    #[default]
    Go,
}

impl HeapSource {
    /// That of a recording with modules of these names; the first, if it has several.
    pub(crate) fn of<'a>(modules: impl Iterator<Item = &'a str> + Clone) -> Self {
        let has = |runs: fn(&str) -> bool| modules.clone().any(runs);
        match () {
            () if has(|it| dotnet::RUNTIME.runs(it)) => Self::DotNet,
            () if has(|it| java::RUNTIME.runs(it)) => Self::Java,
            () => Self::Go,
        }
    }

    /// Its name as a report's collector.
    pub(crate) fn collector(self) -> &'static str {
        match self {
            Self::DotNet => "eventpipe",
            Self::Java => "jvmti",
            Self::Go => "heap profile",
        }
    }

    /// The interval to show, given the longest of its samples'.
    pub(crate) fn interval(self, longest: u32) -> u32 {
        if self == Self::DotNet { DOTNET_INTERVAL } else { longest }
    }

    /// Says that the figures of objects are estimates.
    pub(crate) fn notice(self, interval: u32) -> String {
        let (objects, rest) = match self {
            Self::DotNet => (
                ".NET",
                ", whatever `--interval` says. Collections are all counted, and their pauses include \
                 the time to report what survives.",
            ),
            Self::Java => ("Java", ". Pauses are all counted. The JVM's native memory is unseen."),
            Self::Go => (
                "Go",
                ", and tells neither types nor threads. It may also take one sample too many on each CPU. \
                 What C code allocates is unseen.",
            ),
        };
        format!(
            "The figures of {objects} objects are estimates: the runtime only samples them, about every \
             {}{rest}",
            units::bytes(interval.into())
        )
    }
}
