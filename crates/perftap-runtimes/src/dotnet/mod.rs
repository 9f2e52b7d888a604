//! .NET. Its runtime reports methods, exceptions, sampled allocations and collections through its
//! diagnostics socket.
//!
//! `diagnostics` keeps an EventPipe session open in a process, and a [`Decoder`] turns the
//! session's bytes into [`RuntimeEvent`]s.

mod diagnostics;
mod event;
mod instance;
mod osr;
mod pdb;
mod stream;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use diagnostics::{EventPipeClient, EventSet, SocketWatcher};
pub use diagnostics::{Relay, send};
pub use event::{Allocation, IlMap, IlOffsets, Method, RuntimeEvent, Throw};
use instance::DotNetProcess;
pub use pdb::{Pdb, PdbId};
use perftap_proc::Access;
use perftap_stacks::GeneratedCode;
use perftap_sys::log::LogError;
pub use stream::{DecodeError, Decoder, decode};
use tracing::debug;

use crate::launch::RecordingKind;
use crate::runtime::{
    AttachOptions, Heap, Instance, InstanceContext, LaunchWatcher, Runtime, Symbol, Version,
};

/// The variable that holds the option given to VSPerfCLREnv.
pub const CHOICE: &str = "PERFTAP_CLR";

const TRACE_RECIPE: &str = "launch it with `perftap record --mode trace -- COMMAND`, or start it after \
     `eval \"$(perftap env)\"` while `perftap start --mode trace` runs";

/// Whether a program starts a .NET runtime.
pub fn is_host(program: &Path) -> bool {
    program.canonicalize().is_ok_and(|it| DotNet.is_launcher(&it))
}

pub(crate) struct DotNet;

impl Runtime for DotNet {
    fn name(&self) -> &'static str {
        ".NET"
    }

    /// A single-file program has no runtime library, but it maps its generated code twice.
    fn is_own_file(&self, file_name: &str) -> bool {
        matches!(file_name, "libcoreclr.so" | "memfd:doublemapper")
    }

    fn version(&self, path: &Path) -> Option<Version> {
        Version::parse_prefix(path.parent()?.file_name()?.to_str()?)
    }

    fn is_launcher(&self, program: &Path) -> bool {
        program.ends_with("dotnet")
            || program.with_added_extension("runtimeconfig.json").exists()
            || is_single_file_host(program)
    }

    fn heap(&self) -> Heap {
        Heap::Reported
    }

    fn trace_recipe(&self) -> Option<&'static str> {
        Some(TRACE_RECIPE)
    }

    fn has_heap_in_trace(&self, pid: u32) -> bool {
        perftap_proc::env_var(pid, CHOICE)
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"tracegc"))
    }

    /// CoreCLR writes `instance void [Assembly] A.B::C(int32)[Tier]`.
    fn parse_own_symbol(&self, symbol: Symbol) -> Option<GeneratedCode> {
        let (before, after) = symbol.name.split_once("::")?;
        let (assembly, class) = before.rsplit_once(" [")?.1.split_once("] ")?;
        let method = after.split('(').next()?;
        Some(symbol.code(format!("{class}.{method}"), &format!("{assembly}.dll")))
    }

    fn attach(&self, attach: AttachOptions, process: &mut InstanceContext) -> Box<dyn Instance> {
        let access = process.files.process_fs().access.clone();
        let client = EventPipeClient::open(process.pid, access, event_set(attach.purpose));
        Box::new(DotNetProcess::new(client, process))
    }

    /// Where this fails, runtimes are still found by their mappings, a moment later.
    fn watch_launches(
        &self,
        purpose: RecordingKind,
        access: &Access,
    ) -> Option<Box<dyn LaunchWatcher>> {
        Some(Box::new(Sockets(SocketWatcher::new(event_set(purpose), access.clone()).ok()?)))
    }
}

struct Sockets(SocketWatcher);

impl LaunchWatcher for Sockets {
    fn watch(&self, pid: u32) {
        self.0.watch(pid).ok_or_log(|error| debug!(pid, "cannot watch for .NET sockets: {error}"));
    }

    fn found_before(&self, time: u64) -> Vec<u32> {
        self.0.connected_before(time)
    }

    fn claim(&self, process: &mut InstanceContext) -> Option<Box<dyn Instance>> {
        Some(Box::new(DotNetProcess::new(self.0.claim(process.pid)?, process)))
    }

    fn release(&self, pid: u32) {
        self.0.release(pid);
    }

    fn forget(&self, pid: u32) {
        self.0.forget(pid);
    }
}

fn event_set(purpose: RecordingKind) -> EventSet {
    match purpose {
        RecordingKind::Stacks => EventSet::Names,
        RecordingKind::Memory => EventSet::Heap,
    }
}

/// A single-file program starts with the host, which has this symbol among its first strings.
fn is_single_file_host(program: &Path) -> bool {
    let mut start = Vec::new();
    let read = |file: File| file.take(2 << 20).read_to_end(&mut start);
    program.is_file()
        && File::open(program).and_then(read).is_ok()
        && start.split(|&byte| byte == 0).any(|text| text == b"hostfxr_main_bundle_startupinfo")
}
