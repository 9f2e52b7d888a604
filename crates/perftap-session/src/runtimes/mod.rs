//! The managed runtimes. Each way of learning their names is an [`Observer`].

mod dotnet;
mod jit;

use perftap_runtimes::TempFiles;
use perftap_runtimes::dotnet::EventSet;

use crate::observer::Observer;
use crate::{Mode, RecordOptions};

/// The runtime observers that a mode needs. `temp_files` tracks the files that runtimes write for
/// it.
pub(crate) fn open(
    options: &RecordOptions,
    temp_files: &TempFiles,
    access: perftap_proc::Access,
) -> Vec<Box<dyn Observer>> {
    let (event_set, has_samples) = match options.mode.unwrap_or_default() {
        Mode::Trace => return Vec::new(),
        Mode::Memory => (EventSet::Heap, false),
        Mode::Sample | Mode::Concurrency => (EventSet::Names, true),
    };
    vec![
        Box::new(jit::Jit::new(has_samples, temp_files.clone(), access.clone())),
        Box::new(dotnet::DotNet::new(event_set, access)),
    ]
}
