//! PHP.

use super::Runtime;

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[php]",
    stub_module: None,
    frame_type: "php",
    language: "PHP",
    is_interpreter: true,
    own_modules: &["php", "php-fpm", "php-cgi", "opcache.so"],
    own_module_prefixes: &["php8", "php-fpm8", "php-cgi8", "libphp"],
    is_interpreter_function: |_| true,
    is_system_module: |_, _| false,
    // A built-in function has no file, and Composer installs into `vendor`.
    is_system_function: |_, source| {
        source.is_empty() || source.contains("/vendor/") || source.starts_with("/usr/share/php/")
    },
    has_native_host: false,
    parks_each_thread: false,
    without_lines: None,
    why_unnamed: None,
};
