//! Requests to the service for files that this user may not open.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, RwLock, Weak};

use serde::{Deserialize, Serialize};

/// A file to request from the service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FdRequest {
    /// `/proc/kallsyms`, with its addresses visible.
    KernelSymbols,
    /// A thread's `maps` file.
    Maps(u32),
    /// The file of an executable mapping.
    Code {
        /// A thread that has it mapped.
        tid: u32,
        /// An address in it.
        address: u64,
    },
    /// A perf map or a jitdump.
    Names {
        /// The process that writes it.
        pid: u32,
        /// The path, as that process sees it.
        path: OsString,
    },
    /// A connection to a .NET runtime, over which a message has been sent.
    Diagnostics {
        /// The process.
        pid: u32,
        /// The message.
        message: Vec<u8>,
    },
}

/// Opens files on behalf of this process.
pub trait Broker: Send + Sync {
    /// `None` if it refuses, or the file has gone.
    fn open(&self, request: FdRequest) -> Option<OwnedFd>;
}

/// A global, because the service's permissions apply to the whole process, like the user's own.
static BROKER: RwLock<Option<Weak<dyn Broker>>> = RwLock::new(None);

/// Routes file requests through this broker until it is dropped.
pub fn set_broker(broker: &Arc<impl Broker + 'static>) {
    if let Ok(mut current) = BROKER.write() {
        *current = Some(Arc::downgrade(broker) as _);
    }
}

/// Fails with `PermissionDenied` if there is no broker, and with `NotFound` if the broker returns
/// no file.
pub fn open(request: FdRequest) -> io::Result<File> {
    let broker = BROKER.read().ok().and_then(|it| it.as_ref()?.upgrade());
    let file = broker.ok_or(io::ErrorKind::PermissionDenied)?.open(request);
    Ok(file.ok_or(io::ErrorKind::NotFound)?.into())
}
