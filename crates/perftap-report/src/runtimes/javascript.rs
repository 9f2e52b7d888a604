//! Node.js.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[javascript]",
    stub_module: None,
    frame_type: "v8js",
    language: "JavaScript",
    is_interpreter: false,
    own_modules: &["node", "nodejs"],
    own_module_prefixes: &["libnode.so"],
    // Node's file also holds OpenSSL, zlib and the garbage collector, which are worth seeing.
    is_interpreter_function: |name| name.starts_with("Builtins_"),
    is_system_module: |module, _| module.path.contains("/node_modules/"),
    is_system_function: |_, source| {
        source.starts_with("node:") || source.contains("/node_modules/")
    },
    has_native_host: false,
    parks_each_thread: false,
    without_lines: None,
    why_unnamed: None,
};
