//! The options of a running JVM.

use perftap_stacks::{Mapping, RemoteMemory};

use super::attach::has_thread;
use super::vm_structs::{TableSymbols, VmStructs};
use crate::frames::LoadedImage;
use crate::jit::ProcessFs;

/// The environment variables from which it takes options.
pub(super) const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

pub(super) struct VmInfo {
    /// Whether compiled code has debug information between its safepoints too.
    pub(super) has_exact_lines: bool,
    pub(super) keeps_frame_pointers: bool,
    /// Why SIGQUIT might not start its attach listener.
    pub(super) attach_blocker: Option<&'static str>,
    /// `None` if its memory cannot be read.
    pub(super) structs: Option<VmStructs>,
}

impl VmInfo {
    /// `None` until the JVM has parsed its options. `library` is the code of `libjvm.so`.
    pub(super) fn read(
        library: &Mapping,
        process_fs: &ProcessFs,
        memory: &RemoteMemory,
    ) -> Option<Self> {
        has_thread(process_fs, "VM Thread").then_some(())?;
        let symbols = LoadedImage::of(library).ok().and_then(|it| TableSymbols::of(&it));
        let structs = symbols.and_then(|it| VmStructs::read(memory, &it));
        let options = process_fs.options(&VARIABLES)?;
        let has_option_files =
            [" @", "-XX:Flags=", "-XX:VMOptionsFile="].iter().any(|it| options.contains(it));
        let flag = |name: &str| {
            let given =
                || options.rfind(&format!("-XX:+{name}")) > options.rfind(&format!("-XX:-{name}"));
            let known = structs.as_ref().and_then(|it| it.flag(memory, name));
            known.or_else(|| Some(given()).filter(|&is_on| is_on || !has_option_files))
        };
        let keeps_frame_pointers = flag("PreserveFramePointer") == Some(true);
        let attach_blocker = match flag("DisableAttachMechanism") {
            Some(true) => Some("it runs with -XX:+DisableAttachMechanism"),
            None => Some("its options are in a file, which may disable attaching"),
            Some(false) => None,
        };
        let has_exact_lines = flag("DebugNonSafepoints") == Some(true);
        Some(Self { has_exact_lines, keeps_frame_pointers, attach_blocker, structs })
    }

    /// Whether it is ready for an attach: it starts this thread after the one that handles signals.
    pub(super) fn has_started(&self, process_fs: &ProcessFs) -> bool {
        has_thread(process_fs, "Service Thread")
    }
}
