//! The certificate authorities that an HTTPS server's certificate is checked against.
//!
//! They are read from PEM files without OpenSSL, so a static build finds them too.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use ureq::tls::{Certificate, RootCerts};

pub(super) struct CertificateStore {
    file: Option<PathBuf>,
    folders: Vec<PathBuf>,
    /// Read at the first download, since most runs make none.
    roots: OnceLock<RootCerts>,
}

impl CertificateStore {
    /// The system's store, unless `SSL_CERT_FILE` or `SSL_CERT_DIR` replaces it.
    pub fn new(variable: &dyn Fn(&str) -> Option<OsString>) -> Self {
        let folders = variable("SSL_CERT_DIR").unwrap_or_default();
        let folders = std::env::split_paths(&folders).filter(|it| !it.as_os_str().is_empty());
        let file = variable("SSL_CERT_FILE").map(PathBuf::from);
        Self { file, folders: folders.collect(), roots: OnceLock::new() }
    }

    pub fn roots(&self) -> RootCerts {
        self.roots.get_or_init(|| self.load()).clone()
    }

    /// A file that cannot be read adds nothing, and the others still count.
    fn load(&self) -> RootCerts {
        let mut found = match (&self.file, &self.folders[..]) {
            (None, []) => load_native_certs().certs,
            (file, _) => load_certs_from_paths(file.as_deref(), None).certs,
        };
        found
            .extend(self.folders.iter().flat_map(|it| load_certs_from_paths(None, Some(it)).certs));
        found.iter().map(|der| Certificate::from_der(der).to_owned()).into()
    }
}
