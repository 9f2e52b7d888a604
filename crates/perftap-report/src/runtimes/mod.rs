//! How to recognize the modules and functions of each language runtime in a recording.

mod dotnet;
mod heaps;
mod java;
mod javascript;
mod php;
mod python;
mod ruby;

pub(crate) use heaps::HeapSource;
use perftap_format::Module;

use crate::names::starts_with_any;

/// Every runtime.
pub(crate) static ALL: [Runtime; 6] = [
    dotnet::RUNTIME,
    java::RUNTIME,
    javascript::RUNTIME,
    python::RUNTIME,
    ruby::RUNTIME,
    php::RUNTIME,
];

/// What reports know about a runtime. A module's name is the last part of its path.
pub(crate) struct Runtime {
    /// Whether the module of that name holds managed code: functions in the runtime's language.
    pub(crate) is_managed_module: fn(&str) -> bool,
    /// The module that the recorder makes of the runtime's other generated code, such as stubs.
    pub(crate) stub_module: Option<&'static str>,
    /// The value of OpenTelemetry's `profile.frame.type` for its frames.
    pub(crate) frame_type: &'static str,
    /// The language of its managed functions, as the browser's legend names it.
    pub(crate) language: &'static str,
    /// Whether its managed functions are interpreted, rather than compiled at run time.
    pub(crate) is_interpreter: bool,
    /// The names of the modules that implement it.
    pub(crate) own_modules: &'static [&'static str],
    /// Name prefixes of more such modules, whose names may go on with a version.
    pub(crate) own_module_prefixes: &'static [&'static str],
    /// Whether a function of those modules is charged to the managed function that it runs for.
    pub(crate) is_interpreter_function: fn(&str) -> bool,
    /// Whether a module, given with its name, comes with the runtime as a whole.
    pub(crate) is_system_module: fn(&Module, &str) -> bool,
    /// Whether a managed function, given by its name and source path, is a library's.
    pub(crate) is_system_function: fn(&str, &str) -> bool,
    /// Whether all frames above the first managed one are start-up code.
    pub(crate) has_native_host: bool,
    /// Whether a thread that waits for a lock does so on a futex of its own.
    pub(crate) parks_each_thread: bool,
    /// Why a managed function may have no source lines, if the usual reason does not apply.
    pub(crate) without_lines: Option<&'static str>,
    /// Why a managed module's functions may have no names, if the usual advice does not apply.
    pub(crate) why_unnamed: Option<&'static str>,
}

impl Runtime {
    /// Whether the module of that name holds this runtime's managed code or its stubs.
    pub(crate) fn runs(&self, name: &str) -> bool {
        (self.is_managed_module)(name) || self.stub_module == Some(name)
    }

    /// Whether the module of that name is the interpreter or the virtual machine itself.
    pub(crate) fn is_implemented_by(&self, name: &str) -> bool {
        self.own_modules.contains(&name) || starts_with_any(name, self.own_module_prefixes)
    }
}
