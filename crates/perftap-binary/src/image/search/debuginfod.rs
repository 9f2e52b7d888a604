//! A debuginfod client: downloads files by build id from the user's servers, and caches them.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use perftap_sys::log::LogError;
use tempfile::NamedTempFile;
use tracing::warn;

use super::certificates::CertificateStore;
use super::files::{hex, open};
use crate::Image;

const RESPONSE_TIMEOUT_SECS: u64 = 30;
const DOWNLOAD_TIMEOUT_SECS: u64 = 600;
const MAX_FILE_SIZE: u64 = 4 << 30;

#[derive(Clone, Copy)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

pub(super) struct Debuginfod {
    servers: Vec<Server>,
    cache: Option<PathBuf>,
    certificates: CertificateStore,
    response_timeout: Duration,
    download_timeout: Duration,
    max_file_size: u64,
}

struct Server {
    url: String,
    /// Set after a failure to respond, so that the timeout is not paid again for every library.
    is_down: AtomicBool,
}

impl Artifact {
    fn name(self) -> &'static str {
        match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        }
    }
}

impl Debuginfod {
    pub fn new(variable: &dyn Fn(&str) -> Option<OsString>) -> Debuginfod {
        let text = |name| variable(name)?.into_string().ok();
        let limit = |name, default| {
            let value = text(name).and_then(|text| text.trim().parse().ok());
            value.filter(|value| *value > 0).unwrap_or(default)
        };
        let seconds = |name, default| Duration::from_secs(u64::min(limit(name, default), 86_400));
        let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let urls = text("DEBUGINFOD_URLS").unwrap_or_default();
        let servers = urls.split_whitespace().filter(|url| url.contains("://")).map(|url| Server {
            url: url.trim_end_matches('/').to_owned(),
            is_down: AtomicBool::new(false),
        });
        Debuginfod {
            servers: servers.collect(),
            cache: cache.map(|cache| cache.join("perftap/debuginfod")),
            certificates: CertificateStore::new(variable),
            response_timeout: seconds("DEBUGINFOD_TIMEOUT", RESPONSE_TIMEOUT_SECS),
            download_timeout: seconds("DEBUGINFOD_MAXTIME", DOWNLOAD_TIMEOUT_SECS),
            max_file_size: limit("DEBUGINFOD_MAXSIZE", MAX_FILE_SIZE),
        }
    }

    /// The cached result of an earlier download.
    pub fn cached(&self, build_id: &[u8], artifact: Artifact) -> Option<Image> {
        let cache = self.cache.as_deref().filter(|_| !self.servers.is_empty())?;
        let path = cache.join(format!("{}.{}", hex(build_id), artifact.name()));
        let image = make_private_dir(cache).then(|| open(None, &path))?;
        image.filter(|it| !build_id.is_empty() && it.build_id() == build_id)
    }

    pub fn fetch(&self, build_id: &[u8], artifact: Artifact) -> Option<Image> {
        if self.servers.is_empty() || build_id.is_empty() {
            return None;
        }
        if let Some(image) = self.cached(build_id, artifact) {
            return Some(image);
        }
        let (id, kind) = (hex(build_id), artifact.name());
        let is_right = |image: &Image| image.build_id() == build_id;
        let cache = self.cache.as_deref().filter(|cache| make_private_dir(cache));
        let kept = cache.map(|cache| cache.join(format!("{id}.{kind}")));
        let mut servers =
            self.servers.iter().filter(|server| !server.is_down.load(Ordering::Relaxed));
        servers.find_map(|server| {
            let mut file = cache.map_or_else(NamedTempFile::new, NamedTempFile::new_in).ok()?;
            self.download(server, &format!("buildid/{id}/{kind}"), file.as_file_mut())?;
            let image = Image::map(file.as_file()).ok().filter(is_right)?;
            if let Some(path) = &kept {
                // The mapping stays valid even if the file cannot be cached.
                file.persist(path).ok_or_log(|error| warn!("cannot cache a download: {error}"));
            }
            Some(image)
        })
    }

    fn download(&self, server: &Server, path: &str, file: &mut File) -> Option<()> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(self.certificates.roots());
        let mut config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("perftap/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(self.response_timeout))
            .timeout_connect(Some(self.response_timeout))
            .timeout_recv_response(Some(self.response_timeout))
            .timeout_recv_body(Some(self.download_timeout))
            .timeout_global(Some(self.download_timeout));
        let uri: ureq::http::Uri = format!("{}/{path}", server.url).parse().ok()?;
        let host = uri.host().unwrap_or_default();
        if matches!(host, "localhost" | "127.0.0.1" | "[::1]") {
            config = config.proxy(None);
        }
        match config.build().new_agent().get(uri.clone()).call() {
            Ok(response) => {
                let body = response.into_body().into_reader();
                let size =
                    io::copy(&mut body.take(self.max_file_size.saturating_add(1)), file).ok()?;
                (size <= self.max_file_size).then_some(())
            }
            Err(ureq::Error::StatusCode(_)) => None,
            Err(error) => {
                // The rest of the URL may hold a password.
                warn!(host, "a debuginfod server is not asked again: {error}");
                server.is_down.store(true, Ordering::Relaxed);
                None
            }
        }
    }
}

/// Under sudo the environment may name another user's home, in which root must not write.
fn make_private_dir(folder: &Path) -> bool {
    let nearest = folder.ancestors().find_map(|path| path.symlink_metadata().ok());
    nearest.is_some_and(|nearest| nearest.uid() == rustix::process::geteuid().as_raw())
        && DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
}
