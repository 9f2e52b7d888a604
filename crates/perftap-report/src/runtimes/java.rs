//! The JVM.

use super::Runtime;
use crate::names::starts_with_any;

/// The JVM's interpreter and stubs, which it generates when it starts.
const STUBS: &str = "[jvm]";
const SYSTEM_MODULES: [&str; 4] = [STUBS, "libjava.so", "libnio.so", "libnet.so"];
const SYSTEM_PACKAGES: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[java]",
    stub_module: Some(STUBS),
    is_interpreter: false,
    own_modules: &[STUBS, "java"],
    own_module_prefixes: &["libjvm.so", "libjli.so"],
    is_system_module: |_, name| SYSTEM_MODULES.contains(&name),
    is_system_function: |name, _| starts_with_any(name, &SYSTEM_PACKAGES),
    has_native_host: false,
    without_lines: Some("Java methods"),
    why_unnamed: None,
};
