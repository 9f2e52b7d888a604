//! Managed runtimes, whose code is interpreted or compiled at run time and so is in no ELF file.
//!
//! Each has a folder, implements [`Runtime`], and is listed in [`RUNTIMES`]. A session has one
//! [`Tracker`], which detects the runtimes of its targets and passes their events on.

mod bytes;
pub mod dotnet;
mod frames;
mod go;
mod interpreter;
pub mod jit;
mod jvm;
mod late_events;
mod launch;
mod node;
mod php;
mod python;
mod registry;
mod ruby;
mod runtime;
mod tracker;

pub use frames::{Inspection, LoadedImage, RuntimeBinary};
pub use go::{Goroutines, HeapProfile};
pub use interpreter::Interpreter;
pub use jvm::{HeapDecoder, HeapMessage};
pub use launch::{Launch, LaunchSetup, RecordingKind};
pub use registry::{
    Detected, RUNTIMES, SymbolFormatter, are_native_libraries, by_name, is_native_library,
    launch_setup,
};
pub use runtime::{
    AttachOptions, Heap, Instance, InstanceContext, LaunchWatcher, MAX_EVENT_DELAY, Runtime,
    SessionContext, Symbol, Version,
};
pub use tracker::{Tracker, TrackerConfig};
