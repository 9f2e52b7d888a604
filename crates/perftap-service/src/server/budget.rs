//! Bounds the kernel memory that the ring buffers of all connections pin.
//!
//! Each connection is a process of its own. It keeps a locked, sparse file as long as its rings, so
//! its share lapses however it ends.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, ensure};

const FOLDER: &str = "/run/perftap/pinned";

/// All connections together get one part in this many of the machine's memory.
const PARTS_OF_MEMORY: u64 = 16;

/// A share of the budget. Dropping it gives that back.
pub(super) struct Reservation {
    _lock: File,
}

/// One account may take half of the budget. A connection that is alone always gets its rings.
pub(super) fn reserve(uid: u32, bytes: usize) -> Result<Reservation> {
    let failure = || format!("cannot use {FOLDER}");
    DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).with_context(failure)?;
    let folder = File::open(FOLDER).with_context(failure)?;
    folder.lock().with_context(failure)?;
    let (prefix, bytes) = (format!("{uid}."), bytes as u64);
    let (of_all, of_account) = reserved(&prefix).with_context(failure)?;
    let budget = total_memory().context("cannot read /proc/meminfo")? / PARTS_OF_MEMORY;
    ensure!(
        of_account == 0 || of_account + bytes <= budget / 2,
        "this account's sessions have their share of its memory for buffers; stop one first"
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

/// The bytes of all reservations, and of those whose names have a prefix. Lapsed ones are removed.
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

fn total_memory() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
