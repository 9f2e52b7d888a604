//! Files that this account may not open, but that the service opens for it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, RwLock, Weak};

use serde::{Deserialize, Serialize};

/// A file, by what it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Secret {
    /// The kernel's symbols, with their addresses.
    KernelSymbols,
    /// The list of a thread's mappings.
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
        /// Where, as that sees it.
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

/// Who is asked.
pub trait Broker: Send + Sync {
    /// `None` if it refuses, or the file has gone.
    fn open(&self, secret: Secret) -> Option<OwnedFd>;
}

/// Like the account's own rights, the service's hold for the whole process.
static BROKER: RwLock<Option<Weak<dyn Broker>>> = RwLock::new(None);

/// Has this broker asked, for as long as it exists.
pub fn set_broker(broker: &Arc<impl Broker + 'static>) {
    if let Ok(mut current) = BROKER.write() {
        *current = Some(Arc::downgrade(broker) as _);
    }
}

/// Without a broker the file is denied, and one that the broker does not give is not found.
pub fn open(secret: Secret) -> io::Result<File> {
    let broker = BROKER.read().ok().and_then(|it| it.as_ref()?.upgrade());
    let lent = broker.ok_or(io::ErrorKind::PermissionDenied)?.open(secret);
    Ok(lent.ok_or(io::ErrorKind::NotFound)?.into())
}
