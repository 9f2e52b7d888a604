//! Configures glibc's NSS lookups of users and hosts.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Restricts a statically linked glibc to its built-in NSS services. Any other that `nsswitch.conf`
/// names is a plug-in, which would load a second glibc into the process.
pub fn disable_nss_plugins() {
    let files = [c"passwd", c"group", c"initgroups", c"services"].map(|it| (it, c"files"));
    for (database, services) in files.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both are strings that end in a NUL and are never freed.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
