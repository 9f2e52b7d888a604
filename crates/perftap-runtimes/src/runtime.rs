//! What perftap needs to know of a runtime, and what a runtime may ask of the session.

use std::path::Path;

use anyhow::Result;
use perftap_proc::Access;
use perftap_stacks::{
    Event, GeneratedCode, JitSymbolStats, ManagedObjectTable, RawSample, Recorder,
};

use crate::frames::{Inspection, LoadedImage};
use crate::jit::JitFiles;
use crate::launch::{Launch, LaunchSetup, RecordingKind};

/// No event of a runtime is expected to arrive later than this, in nanoseconds.
pub const MAX_EVENT_DELAY: u64 = 30_000_000_000;

/// The bytes between samples of a heap, as the runtimes of Java and Go have it by default.
pub(crate) const DEFAULT_HEAP_INTERVAL: u32 = 512 << 10;

/// A family of runtimes. It has no state: that of each process is in an [`Instance`].
pub trait Runtime: Sync {
    /// Its name in messages, such as `JVM`.
    fn name(&self) -> &'static str;

    /// Whether a mapped file of this name is its main library or executable.
    fn is_own_file(&self, file_name: &str) -> bool;

    /// A symbol that an executable exports only if it has this runtime linked in.
    fn exported_symbol(&self) -> Option<&'static str> {
        None
    }

    /// The version that the path of such a file shows.
    fn version(&self, _path: &Path) -> Option<Version> {
        None
    }

    /// Whether a program will load the runtime from another file.
    fn is_launcher(&self, _program: &Path) -> bool {
        false
    }

    /// Whether the program's code is compiled at run time, and so cannot be patched for tracing.
    fn has_jit(&self) -> bool {
        true
    }

    /// How its methods can be traced from a program's start, as a clause, if they can.
    fn trace_recipe(&self) -> Option<&'static str> {
        None
    }

    /// Whether a process has asked that a trace record its heap too.
    fn has_heap_in_trace(&self, _pid: u32) -> bool {
        false
    }

    /// What memory mode sees of its heap.
    fn heap(&self) -> Heap;

    /// What its functions are called in messages, if their frames are read from its structures.
    fn functions(&self) -> Option<&'static str> {
        None
    }

    /// Finds out how to read those frames, from one of its own files. `None` if they are described
    /// in another.
    fn inspect(&self, _: LoadedImage) -> Option<Inspection> {
        None
    }

    /// How to get names from a perf map instead, as a sentence.
    fn perf_map_advice(&self, _: Option<Version>) -> Option<String> {
        None
    }

    /// Adds what `--runtime-setup` sets for it.
    fn set_up_launch(&self, _: &Launch, _: &mut LaunchSetup) {}

    /// Formats a symbol of a perf map or jitdump whose prefix shows that this runtime wrote it.
    /// It is asked about the symbols of every process, since a program may embed the runtime.
    fn parse_tagged_symbol(&self, _: Symbol) -> Option<GeneratedCode> {
        None
    }

    /// Formats any other symbol of a process whose main runtime this is.
    fn parse_own_symbol(&self, _: Symbol) -> Option<GeneratedCode> {
        None
    }

    /// Corrects the line table from a jitdump, if the code is its own.
    fn fix_jitdump_lines(&self, _: &mut GeneratedCode) {}

    /// Begins to follow a process that has mapped it. It may not have started yet.
    fn attach(&self, _: AttachOptions, _: &mut InstanceContext) -> Box<dyn Instance> {
        Box::new(Stateless)
    }

    /// Starts to look for launched processes that mappings reveal too late, or never.
    fn watch_launches(&self, _: RecordingKind, _: &Access) -> Option<Box<dyn LaunchWatcher>> {
        None
    }
}

/// A runtime in one process, from when it is detected until the program ends.
pub trait Instance {
    /// Blocks until recording can begin in a process that was running. An error fails the attach.
    fn wait_until_ready(&self) -> Result<()> {
        Ok(())
    }

    /// Called for each event of the process, before the recorder sees it.
    fn event(&mut self, _: &mut Event, _: &mut InstanceContext) {}

    /// Called for each stack of the process, before it is unwound.
    fn fix_stack(&mut self, _: &mut RawSample, _time: u64, _: &mut InstanceContext) {}

    /// Called before the perf map and the jitdumps are read again.
    fn before_reading_files(&mut self, _: &mut InstanceContext) {}

    /// Called after they were.
    fn after_reading_files(&mut self, _: &mut InstanceContext) {}

    /// Called in each iteration of the session's loop.
    fn tick(&mut self, _: &mut InstanceContext) {}

    /// Whether it reports events after the fact, and so needs [`SessionContext::was_enabled`].
    fn has_late_events(&self) -> bool {
        false
    }

    /// Forgets the ids of a segment that has ended.
    fn forget_ids(&mut self) {}

    /// The instance for a forked child, if the runtime keeps running there.
    fn fork(&self, _child: &mut JitFiles) -> Option<Box<dyn Instance>> {
        None
    }

    /// The session is about to end. This lets all processes send their last events in parallel.
    fn stop(&mut self) {}

    /// The program has ended, or is being detached. This is the last chance to name its frames.
    fn finish(&mut self, _: &mut InstanceContext) {}

    /// Says what is missing from the stacks of a program called `name`, and how to get it.
    fn notices(&self, _name: &str, _: &JitFiles, _: JitSymbolStats) -> Vec<String> {
        Vec::new()
    }
}

/// The instance of a runtime that needs nothing but the reading of its frames.
struct Stateless;

impl Instance for Stateless {
    fn fork(&self, _: &mut JitFiles) -> Option<Box<dyn Instance>> {
        Some(Box::new(Self))
    }
}

/// Finds a runtime in launched processes by other means than their mappings.
pub trait LaunchWatcher {
    /// Watches a process and its descendants.
    fn watch(&self, pid: u32);

    /// The processes in which it found the runtime before `time`, and that nobody has claimed.
    fn found_before(&self, time: u64) -> Vec<u32>;

    /// Hands over what it has opened for a process. It opens nothing more for it until `release`.
    fn claim(&self, process: &mut InstanceContext) -> Option<Box<dyn Instance>>;

    /// Undoes `claim`.
    fn release(&self, pid: u32);

    /// Stops watching a process that is not in the session.
    fn forget(&self, pid: u32);
}

/// The session, as runtimes see it. Times are on the monotonic clock.
pub trait SessionContext {
    /// Takes names, stacks and records.
    fn recorder(&mut self) -> &mut Recorder;

    /// Every kernel event up to this time has been processed.
    fn now(&self) -> u64;

    /// Adds a notice about a limitation to the recording.
    fn notice(&mut self, text: String);

    /// Whether a process is in the session.
    fn is_target(&self, pid: u32) -> bool;

    /// Whether collection was enabled at a recent time, for a thread or else for its process.
    fn was_enabled(&self, time: u64, pid: u32, tid: Option<u32>) -> bool;

    /// Counts a recorded allocation, for the progress line.
    fn count_allocation(&mut self);

    /// Whether the user allows signals to a runtime that is detected now.
    fn may_signal(&self) -> bool;
}

/// What an [`Instance`] works on.
pub struct InstanceContext<'a> {
    /// Its pid.
    pub pid: u32,
    /// How many stacks of it have been taken.
    pub stacks: u64,
    /// Whether its frames are read from the runtime's structures, so that it needs no perf map.
    pub has_frames: bool,
    /// Its perf map and jitdumps, and the way to its other files.
    pub files: &'a mut JitFiles,
    /// The sampled objects of all managed heaps.
    pub objects: &'a mut ManagedObjectTable,
    /// The session.
    pub session: &'a mut dyn SessionContext,
}

/// The circumstances in which a runtime was detected.
#[derive(Clone, Copy)]
pub struct AttachOptions {
    /// What the session records.
    pub purpose: RecordingKind,
    /// The runtime's version, if that is known.
    pub version: Option<Version>,
    /// Whether it writes files only because the launch has set it up.
    pub is_set_up: bool,
    /// The bytes between samples of its heap, if the user has chosen that.
    pub heap_interval: Option<u32>,
}

/// What memory mode sees of a runtime's own heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heap {
    /// Its [`Instance`] reports the objects, and the agent stays out of the process.
    Reported,
    /// Like `Reported`, if it may be signalled. Otherwise like `Unseen`.
    OnRequest(&'static str),
    /// The agent sees its objects too, through the tables of its allocator.
    Hooked,
    /// Only its use of `malloc` and `mmap`. The clause says what is missing.
    Unseen(&'static str),
}

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The two numbers with which a text such as `3.13t.so.1.0` begins.
    pub(crate) fn parse_prefix(text: &str) -> Option<Self> {
        let (major, rest) = text.split_once('.')?;
        let minor = rest.split(|it: char| !it.is_ascii_digit()).next()?;
        Some(Self(major.parse().ok()?, minor.parse().ok()?))
    }
}

/// An entry of a perf map or a jitdump.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    /// The address of its code.
    pub start: u64,
    /// The size of its code.
    pub size: u64,
    /// Its name, as the runtime wrote it.
    pub name: &'a str,
}

impl Symbol<'_> {
    pub(crate) fn code(self, name: String, module: &str) -> GeneratedCode {
        GeneratedCode::new(self.start, self.size, name, module.into())
    }
}
