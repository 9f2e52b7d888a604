//! Reads a file that a runtime is still writing.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::time::ClockId;

use super::process_fs::{ProcessFs, offset_of_clock};

const MAX_FILE: u64 = 1 << 30;
const BLOCK: u64 = 256 << 10;

/// This many of the last bytes read are compared to detect that the file was rewritten.
const FINGERPRINT_SIZE: u64 = 256;

/// A file's time may lag by a tick of the kernel's clock.
const TIME_SLACK: i64 = 20_000_000;

pub(super) struct Tail {
    pub(super) path: PathBuf,
    /// Why the file, or part of it, is not read.
    pub(super) problem: Option<String>,
    /// Whether it is rewritten each time, rather than appended to.
    pub(super) is_snapshot: bool,
    file: Option<File>,
    version: (u64, i64),
    offset: u64,
    fingerprint: Vec<u8>,
    /// An incomplete line or record.
    unfinished: Vec<u8>,
    has_failed: bool,
}

impl Tail {
    pub(super) fn new(path: PathBuf) -> Self {
        let (problem, is_snapshot, file, version, offset, fingerprint, unfinished, has_failed) =
            Default::default();
        Self {
            path,
            problem,
            is_snapshot,
            file,
            version,
            offset,
            fingerprint,
            unfinished,
            has_failed,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Passes new data to `parse`, with whether it begins at the start of the file. `parse` returns
    /// how many bytes it consumed.
    pub(super) fn read(
        &mut self,
        process_fs: &ProcessFs,
        parse: impl FnMut(&[u8], bool) -> Result<usize>,
    ) {
        if self.has_failed {
            return;
        }
        let is_unlinked = |file: &File| file.metadata().is_ok_and(|it| it.nlink() == 0);
        if self.file.as_ref().is_none_or(is_unlinked) {
            match process_fs.open(&self.path) {
                Ok(file) => {
                    *self = Self {
                        file: Some(file),
                        is_snapshot: self.is_snapshot,
                        ..Self::new(self.path.clone())
                    }
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => self.problem = Some(error.to_string()),
            }
        }
        let Some(file) = self.file.take() else { return };
        match self.read_on(&file, process_fs, parse) {
            Ok(()) => self.file = Some(file),
            Err(error) => {
                (self.problem, self.has_failed) = (Some(format!("{error:#}")), true);
                self.unfinished = Vec::new();
            }
        }
    }

    fn read_on(
        &mut self,
        file: &File,
        process_fs: &ProcessFs,
        mut parse: impl FnMut(&[u8], bool) -> Result<usize>,
    ) -> Result<()> {
        let metadata = file.metadata()?;
        let (length, written) = (metadata.len(), written(&metadata));
        let before = std::mem::replace(&mut self.version, (length, written));
        if before == self.version {
            return Ok(());
        }
        if before == (0, 0)
            && written - offset_of_clock(ClockId::Realtime) + TIME_SLACK < process_fs.started
        {
            // The current process may still rewrite it, or append to it.
            self.problem = Some(
                "it is older than the process, so an earlier process with the same pid left it"
                    .into(),
            );
            (self.offset, self.fingerprint) = (length, bytes_before(file, length));
            return Ok(());
        }
        ensure!(length <= MAX_FILE, "it is larger than the limit of 1 GiB");
        self.problem = None;
        if self.is_snapshot || bytes_before(file, self.offset) != self.fingerprint {
            (self.offset, self.unfinished) = (0, Vec::new());
        }
        while self.offset < length {
            let kept = self.unfinished.len();
            let is_start = self.offset == kept as u64;
            self.unfinished.resize(kept + (length - self.offset).min(BLOCK) as usize, 0);
            let count = file.read_at(&mut self.unfinished[kept..], self.offset)?;
            self.unfinished.truncate(kept + count);
            if count == 0 {
                break;
            }
            self.offset += count as u64;
            let used = parse(&self.unfinished, is_start)?;
            self.unfinished.drain(..used);
        }
        self.fingerprint = bytes_before(file, self.offset);
        Ok(())
    }
}

fn written(metadata: &Metadata) -> i64 {
    metadata.mtime().clamp(0, 1 << 33) * 1_000_000_000 + metadata.mtime_nsec()
}

fn bytes_before(file: &File, offset: u64) -> Vec<u8> {
    let mut bytes = vec![0; offset.min(FINGERPRINT_SIZE) as usize];
    let count = file.read_at(&mut bytes, offset.saturating_sub(FINGERPRINT_SIZE));
    bytes.truncate(count.unwrap_or(0));
    bytes
}
