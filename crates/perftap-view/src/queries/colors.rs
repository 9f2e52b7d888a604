//! The colour of each frame of a flame graph or a call tree, by its language or the kind of its code.

use perftap_report::model::{Code, FrameKind, FunctionKey, LabelKind, Module};

/// A colour that `page/theme.css` defines, and its label in a legend.
pub(super) type Color = (String, &'static str);

const LIBRARY: &str = "Runtime or library";

pub(super) struct Colors<'p> {
    code: &'p Code,
    /// For each function, whether it is a part of an interpreter or a virtual machine.
    is_runtime: Vec<bool>,
}

impl<'p> Colors<'p> {
    pub(super) fn new(code: &'p Code) -> Self {
        Self { code, is_runtime: code.runtime_functions() }
    }

    pub(super) fn of(&self, function: Option<FunctionKey>) -> Color {
        let named = |color: &str, label| (color.to_owned(), label);
        let (kind, module) = (
            function.map(|it| self.code.kind(it)),
            function.and_then(|it| self.code.module_of(it)),
        );
        match (kind, module, function.and_then(|it| self.code.language(it))) {
            (Some(FrameKind::Kernel), ..) => named("kernel", "Kernel"),
            (Some(FrameKind::Label(LabelKind::Wait)), ..) | (_, None, _) => {
                named("unknown", "No function")
            }
            (.., Some(language)) => {
                (format!("language-{}", language.trim_start_matches('.').to_lowercase()), language)
            }
            _ if function.is_some_and(|it| self.is_runtime[it as usize]) => {
                named("library", LIBRARY)
            }
            (_, Some(module), _) if module.is_managed || is_executable(module) => {
                named("program", "Program")
            }
            _ => named("library", LIBRARY),
        }
    }
}

/// Whether a module is a file, and not a shared library.
fn is_executable(Module { name, .. }: &Module) -> bool {
    !name.starts_with('[') && !name.split('.').skip(1).any(|part| part == "so")
}
