//! What is particular to .NET's modules.

use perftap_format::{TYPE_PREFIX, TYPES_MODULE};

use super::{Code, FunctionKey, Module, starts};

/// How the names of the framework's assemblies begin. A self-contained program has them beside its own.
pub(super) const ASSEMBLIES: [&str; 2] = ["System.", "Microsoft."];
/// The same for the runtime's own libraries.
const LIBRARIES: [&str; 5] =
    ["libcoreclr.", "libclr", "libhostfxr.", "libhostpolicy.", "libSystem."];

impl Module {
    /// Whether it holds managed code.
    pub(crate) fn is_assembly(&self) -> bool {
        self.name.ends_with(".dll")
    }

    /// Whether it is a part of .NET itself.
    pub(super) fn is_of_dotnet(&self) -> bool {
        ["dotnet", "[.NET]"].contains(&&*self.name)
            || starts(&self.name, &ASSEMBLIES) && self.is_assembly()
            || starts(&self.name, &LIBRARIES) && self.name.ends_with(".so")
    }
}

impl Code {
    /// The type, if a function is only the label in which the stack of a managed object ends.
    pub(crate) fn class(&self, key: FunctionKey) -> Option<&str> {
        self.module_of(key).filter(|module| module.file.path == TYPES_MODULE)?;
        self.function(key).name.strip_prefix(TYPE_PREFIX)
    }
}
