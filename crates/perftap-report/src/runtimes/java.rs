//! The JVM.

use super::Runtime;
use crate::names::starts_with_any;

/// The JVM's interpreter and stubs, which it generates when it starts.
const STUBS: &str = "[jvm]";
const SYSTEM_MODULES: [&str; 4] = [STUBS, "libjava.so", "libnio.so", "libnet.so"];
/// A class does not tell which jar it came from, so libraries are known by their packages.
#[rustfmt::skip]
const SYSTEM_PACKAGES: [&str; 18] = [
    "java.", "javax.", "jakarta.", "jdk.", "sun.", "com.sun.", "kotlin.", "kotlinx.", "scala.",
    "clojure.", "groovy.", "com.fasterxml.", "com.google.common.", "io.netty.", "org.apache.",
    "org.eclipse.jetty.", "org.hibernate.", "org.springframework.",
];

/// In the name of a class that the JVM generates to call a lambda or a method reference.
const LAMBDA_CLASS: &str = "$$Lambda";

pub(super) const RUNTIME: Runtime = Runtime {
    is_managed_module: |name| name == "[java]",
    stub_module: Some(STUBS),
    frame_type: "jvm",
    language: "Java",
    is_interpreter: false,
    own_modules: &[STUBS, "java"],
    own_module_prefixes: &["libjvm.so", "libjli.so"],
    is_interpreter_function: |_| false,
    is_system_module: |_, name| SYSTEM_MODULES.contains(&name),
    is_system_function: |name, _| {
        starts_with_any(name, &SYSTEM_PACKAGES) || name.contains(LAMBDA_CLASS)
    },
    has_native_host: false,
    parks_each_thread: true,
    without_lines: None,
    why_unnamed: None,
};
