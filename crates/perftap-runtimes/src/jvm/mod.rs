//! HotSpot. Its frames are read through VMStructs. Where its memory cannot be read, a perf map names
//! compiled methods, and it writes one only on request.

mod attach;
mod code_cache;
mod compressed;
mod frames;
mod heap;
mod instance;
mod layout;
mod map_requests;
mod methods;
mod names;
mod unwind;
mod vm_info;
mod vm_structs;

use std::path::Path;

use frames::JavaFrames;
pub use heap::{HeapDecoder, HeapMessage};
use instance::{Jvm, asks_for_map};
use layout::{KNOWN_RELEASES, Layout};
use names::{JAVA, JVM};
use perftap_stacks::{GeneratedCode, RemoteMemory, RuntimeUnwinder};
use unwind::HotSpotUnwinder;
use vm_structs::{TableSymbols, VmStructs};

use crate::frames::{Inspection, LoadedImage, RuntimeBinary, unknown_version};
use crate::launch::{Launch, LaunchSetup};
use crate::runtime::{AttachOptions, Heap, Instance, InstanceContext, Runtime, Symbol};

pub(crate) struct HotSpot;

impl Runtime for HotSpot {
    fn name(&self) -> &'static str {
        "JVM"
    }

    fn is_own_file(&self, file_name: &str) -> bool {
        file_name == "libjvm.so"
    }

    fn is_launcher(&self, program: &Path) -> bool {
        program.ends_with("java")
    }

    fn heap(&self) -> Heap {
        Heap::OnRequest("The Java heap is unseen without --runtime-attach")
    }

    fn functions(&self) -> Option<&'static str> {
        Some("Java methods")
    }

    fn inspect(&self, loaded: LoadedImage) -> Option<Inspection> {
        Some(Ok(Box::new(TableSymbols::of(&loaded)?)))
    }

    fn set_up_launch(&self, launch: &Launch, setup: &mut LaunchSetup) {
        // Before Java 16 there is no map, and an unknown option would keep the JVM from starting.
        let options = "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer \
                       -XX:+StartAttachListener -XX:+UnlockDiagnosticVMOptions \
                       -XX:+DebugNonSafepoints -XX:+DumpPerfMapAtExit";
        if !asks_for_map(&setup.prepend("JAVA_TOOL_OPTIONS", options, launch)) {
            setup.writers.push(self.name());
        }
    }

    fn parse_own_symbol(&self, symbol: Symbol) -> Option<GeneratedCode> {
        Some(match names::parse(symbol.name) {
            Some(method) => symbol.code(method, JAVA),
            None => symbol.code(symbol.name.into(), JVM),
        })
    }

    fn attach(&self, attach: AttachOptions, process: &mut InstanceContext) -> Box<dyn Instance> {
        Box::new(Jvm::new(attach, process))
    }
}

impl RuntimeBinary for TableSymbols {
    fn unwinder(&self, memory: RemoteMemory) -> Option<Result<Box<dyn RuntimeUnwinder>, String>> {
        let structs = VmStructs::read(&memory, self)?;
        let release = layout::release(&structs, &memory)?;
        if !KNOWN_RELEASES.contains(&release) {
            let known = format!("{} to {}", KNOWN_RELEASES.start(), KNOWN_RELEASES.end());
            return Some(Err(unknown_version(&format!("Java {release}"), &known)));
        }
        let layout = Layout::read(&structs, &memory)?;
        Some(Ok(Box::new(HotSpotUnwinder::new(JavaFrames::new(memory, layout)))))
    }
}
