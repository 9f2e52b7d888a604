//! Node.js.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[javascript]",
    stub_module: None,
    is_interpreter: false,
    own_modules: &["node", "nodejs"],
    own_module_prefixes: &["libnode.so"],
    is_system_module: |_, _| false,
    is_system_function: |_, source| source.starts_with("node:"),
    has_native_host: false,
    without_lines: None,
    why_unnamed: None,
};
