//! CPython.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[python]",
    stub_module: None,
    frame_type: "cpython",
    language: "Python",
    is_interpreter: true,
    own_modules: &["python"],
    own_module_prefixes: &["libpython3", "python3"],
    is_interpreter_function: |_| true,
    is_system_module: |module, _| is_library(&module.path),
    is_system_function: |_, source| source.starts_with("<frozen ") || is_library(source),
    has_native_host: false,
    parks_each_thread: false,
    without_lines: None,
    why_unnamed: None,
};

/// The standard library and installed packages.
fn is_library(path: &str) -> bool {
    ["/lib/python3", "/lib64/python3", "/site-packages/", "/dist-packages/"]
        .iter()
        .any(|it| path.contains(it))
}
