//! Bounds the kernel memory that the ring buffers of all connections pin.
//!
//! Each connection is a separate process. It holds a lock on a sparse file whose length is the size
//! of its rings, so its reservation is released however it exits.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, ensure};
use perftap_proc::counters::MemInfo;

const FOLDER: &str = "/run/perftap/pinned";

/// All connections together may pin the machine's memory divided by this.
const MEMORY_DIVISOR: u64 = 16;

/// A share of the budget. Dropping it gives that back.
pub(super) struct Reservation {
    _lock: File,
}

/// One user may take half of the budget. A sole connection always gets its rings.
pub(super) fn reserve(uid: u32, bytes: usize) -> Result<Reservation> {
    let failure = || format!("cannot use {FOLDER}");
    DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).with_context(failure)?;
    let folder = File::open(FOLDER).with_context(failure)?;
    folder.lock().with_context(failure)?;
    let (prefix, bytes) = (format!("{uid}."), bytes as u64);
    let (of_all, of_user) = reserved(&prefix).with_context(failure)?;
    let budget = MemInfo::read().total.context("cannot read /proc/meminfo")? / MEMORY_DIVISOR;
    ensure!(
        of_user == 0 || of_user + bytes <= budget / 2,
        "this user's sessions have used their share of its memory for buffers; stop one first"
    );
    ensure!(
        of_all == 0 || of_all + bytes <= budget,
        "its {} MiB for buffers are in use; try again when another session has ended",
        budget >> 20
    );
    let file = File::create(format!("{FOLDER}/{prefix}{}", std::process::id()))?;
    file.lock().and_then(|()| file.set_len(bytes)).with_context(failure)?;
    Ok(Reservation { _lock: file })
}

/// The bytes of all reservations, and of those whose names start with `prefix`. Removes stale ones.
fn reserved(prefix: &str) -> io::Result<(u64, u64)> {
    let (mut of_all, mut with_prefix) = (0, 0);
    for entry in fs::read_dir(FOLDER)? {
        let entry = entry?;
        let file = File::open(entry.path())?;
        if file.try_lock().is_ok() {
            fs::remove_file(entry.path())?;
            continue;
        }
        let bytes = file.metadata()?.len();
        of_all += bytes;
        with_prefix +=
            if entry.file_name().to_string_lossy().starts_with(prefix) { bytes } else { 0 };
    }
    Ok((of_all, with_prefix))
}
