//! Recognizes .NET modules.

use perftap_format::{TYPE_PREFIX, TYPES_MODULE};

use super::{Code, FunctionKey, Module, starts_with_any};

/// Name prefixes of the framework's assemblies. A self-contained program ships them next to its
/// own.
pub(crate) const ASSEMBLIES: [&str; 2] = ["System.", "Microsoft."];
/// Name prefixes of the runtime's native libraries.
const LIBRARIES: [&str; 5] =
    ["libcoreclr.", "libclr", "libhostfxr.", "libhostpolicy.", "libSystem."];

impl Module {
    /// Whether it holds managed code.
    pub(crate) fn is_assembly(&self) -> bool {
        self.name.ends_with(".dll")
    }

    /// Whether it is a part of .NET itself.
    pub(crate) fn is_of_dotnet(&self) -> bool {
        ["dotnet", "[.NET]"].contains(&&*self.name)
            || starts_with_any(&self.name, &ASSEMBLIES) && self.is_assembly()
            || starts_with_any(&self.name, &LIBRARIES) && self.name.ends_with(".so")
    }
}

impl Code {
    /// The type name, if a function is the label that is the leaf frame of a managed allocation.
    pub(crate) fn class(&self, key: FunctionKey) -> Option<&str> {
        self.module_of(key).filter(|module| module.file.path == TYPES_MODULE)?;
        self.function(key).name.strip_prefix(TYPE_PREFIX)
    }
}
