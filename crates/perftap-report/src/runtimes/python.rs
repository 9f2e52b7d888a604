//! CPython.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[python]",
    stub_module: None,
    is_interpreter: true,
    own_modules: &["python"],
    own_module_prefixes: &["libpython3", "python3"],
    is_system_module: |module, _| is_standard_library(&module.path),
    is_system_function: |_, source| source.starts_with("<frozen ") || is_standard_library(source),
    has_native_host: false,
    without_lines: Some("Python functions"),
    why_unnamed: None,
};

fn is_standard_library(path: &str) -> bool {
    path.contains("/lib/python3") && !path.contains("-packages/")
}
