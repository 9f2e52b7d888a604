//! CRuby.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[ruby]",
    stub_module: None,
    frame_type: "ruby",
    language: "Ruby",
    is_interpreter: true,
    own_modules: &["ruby"],
    own_module_prefixes: &["libruby", "ruby3", "ruby4"],
    is_interpreter_function: |_| true,
    is_system_module: |module, _| is_library(&module.path),
    is_system_function: |_, source| source.starts_with("<internal:") || is_library(source),
    has_native_host: false,
    parks_each_thread: false,
    without_lines: None,
    why_unnamed: None,
};

/// The standard library and installed gems.
fn is_library(path: &str) -> bool {
    path.contains("/lib/ruby/") || path.contains("/gems/")
}
