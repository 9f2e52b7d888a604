//! HotSpot. It writes a perf map only on request, and no map names the methods that it interprets.

mod attach;
mod instance;
mod map_requests;
mod names;
mod vm_structs;

use std::path::Path;

use instance::{Jvm, asks_for_map};
use names::{INTERPRETER, JAVA, JVM};
use perftap_stacks::{GeneratedCode, Linkage};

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
        Heap::Unseen("The Java heap is unseen")
    }

    fn set_up_launch(&self, launch: &Launch, setup: &mut LaunchSetup) {
        // Before Java 16 there is no map, and an unknown option would keep the JVM from starting.
        let options = "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer \
                       -XX:+StartAttachListener -XX:+UnlockDiagnosticVMOptions \
                       -XX:+DumpPerfMapAtExit";
        if !asks_for_map(&setup.prepend("JAVA_TOOL_OPTIONS", options, launch)) {
            setup.writers.push(self.name());
        }
    }

    fn parse_own_symbol(&self, symbol: Symbol) -> Option<GeneratedCode> {
        Some(match names::parse(symbol.name) {
            Some(method) => symbol.code(method, JAVA),
            None if symbol.name == INTERPRETER => GeneratedCode {
                linkage: Linkage::Interpreter,
                ..symbol.code(INTERPRETER.into(), JVM)
            },
            None => symbol.code(symbol.name.into(), JVM),
        })
    }

    fn attach(&self, attach: AttachOptions, process: &mut InstanceContext) -> Box<dyn Instance> {
        Box::new(Jvm::new(attach, process))
    }
}
