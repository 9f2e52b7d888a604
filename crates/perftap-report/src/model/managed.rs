//! Distinguishes a managed program's own code from its runtime's.

use perftap_format::ModuleKind;

use super::{Code, FunctionKey, Module, dotnet, starts_with_any};

/// File name prefixes of the native code of interpreters and virtual machines.
const RUNTIMES: [&str; 8] = [
    "libjvm.so",
    "libjli.so",
    "libnode.so",
    "libpython3",
    "python3",
    "libcoreclr.so",
    "libclrjit.so",
    "libhost",
];
const LAUNCHERS: [&str; 6] = ["[jvm]", "java", "node", "nodejs", "python", "dotnet"];

const JAVA_PACKAGES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

impl Module {
    /// Whether it is the native code of an interpreter or a virtual machine.
    pub(crate) fn is_runtime(&self) -> bool {
        LAUNCHERS.contains(&&*self.name) || starts_with_any(&self.name, &RUNTIMES)
    }

    fn is_managed(&self) -> bool {
        self.file.kind == ModuleKind::Anonymous
            && !["[anonymous]", "[unknown]", "[jit]"].contains(&&*self.name)
    }
}

impl Code {
    /// For each function, whether it belongs to a managed runtime. If the recording has no managed
    /// code, an interpreter is treated as an ordinary program.
    pub(crate) fn runtime_functions(&self) -> Vec<bool> {
        let has_managed_code = self.modules.iter().any(Module::is_managed);
        let is_runtime = |module: &Module| has_managed_code && module.is_runtime();
        let runtimes: Vec<_> = self.modules.iter().map(is_runtime).collect();
        self.functions
            .iter()
            .map(|function| function.module.is_some_and(|it| runtimes[it.index()]))
            .collect()
    }

    /// Whether a function belongs to the library that comes with a managed runtime.
    pub(crate) fn is_managed_library(&self, key: FunctionKey, module: &Module) -> bool {
        let function = self.function(key);
        let source = function.source.map_or("", |line| self.path(line));
        let is_pythons = |path: &str| path.contains("/lib/python3") && !path.contains("-packages/");
        match &*module.name {
            "[jvm]" | "libjava.so" | "libnio.so" | "libnet.so" => true,
            "[java]" => starts_with_any(&function.name, &JAVA_PACKAGES),
            "[javascript]" => source.starts_with("node:"),
            "[python]" => source.starts_with("<frozen ") || is_pythons(source),
            name if module.is_managed() => starts_with_any(name, &dotnet::ASSEMBLIES),
            _ => is_pythons(&module.file.path),
        }
    }
}
