//! The colour of each frame of a flame graph or a call tree, by the kind of its code.

use perftap_report::model::{Code, FrameKind, LabelKind, Module, PseudoFrame};
use rustc_hash::FxHashMap;

/// Chooses among the colours that `page/theme.css` defines.
pub(super) struct Colors<'p> {
    modules: FxHashMap<&'p str, &'p Module>,
    /// If the tree has managed code, the executable is only its runtime.
    has_managed_code: bool,
}

impl<'p> Colors<'p> {
    /// `shown` are the names of the modules in the tree.
    pub(super) fn new<'a>(code: &'p Code, mut shown: impl Iterator<Item = &'a str>) -> Self {
        let modules: FxHashMap<_, _> = code.modules.iter().map(|it| (&*it.name, it)).collect();
        let has_managed_code = shown.any(|name| modules.get(name).is_some_and(|it| it.is_managed));
        Self { modules, has_managed_code }
    }

    pub(super) fn of(&self, function: &str, module: Option<&str>) -> &'static str {
        let Some(module) = module.and_then(|name| self.modules.get(name)) else {
            let in_kernel = function == PseudoFrame::KernelUnsampled.name();
            return if in_kernel { "kernel" } else { "unknown" };
        };
        match module.kind {
            FrameKind::Kernel => "kernel",
            FrameKind::Label(LabelKind::Wait) => "unknown",
            _ if module.is_managed || (!self.has_managed_code && is_executable(module)) => {
                "program"
            }
            _ => "library",
        }
    }
}

/// Whether a module is a file, and not a shared library.
fn is_executable(Module { name, .. }: &Module) -> bool {
    !name.starts_with('[') && !name.split('.').skip(1).any(|part| part == "so")
}
