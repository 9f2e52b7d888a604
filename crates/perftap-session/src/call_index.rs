//! Appends an index to a finished trace. A reader that finds none builds its own, each time.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{Result, ensure};
use perftap_sys::signals::Signals;

use crate::output::Output;

/// A reader indexes fewer calls than this in a few hundredths of a second.
pub(crate) const MIN_CALLS: u64 = 1 << 20;

/// `show` gets the share of the file that has been read, in percent. A signal cancels the work.
pub(crate) fn append(
    output: &Output,
    max_size: u64,
    signals: &Signals,
    show: impl FnMut(u64),
) -> Result<()> {
    ensure!(output.stable_path().is_file(), "it is not a regular file");
    let file = File::open(output.stable_path())?;
    let size = file.metadata()?.len();
    let input = WatchedInput { file: &file, size, read: 0, signals, show };
    let index = perftap_format::encode_call_index(&file, input)?;
    let more = index.len() as u64;
    ensure!(
        size + more <= max_size && !output.is_disk_nearly_full(more),
        "there is no room for it"
    );
    let mut output = output.file()?;
    // A part of it would make the recording look cut.
    Ok(output.write_all(&index).or_else(|error| output.set_len(size).and(Err(error)))?)
}

struct WatchedInput<'a, F> {
    file: &'a File,
    size: u64,
    read: u64,
    signals: &'a Signals,
    show: F,
}

impl<F: FnMut(u64)> Read for WatchedInput<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.signals.interrupt().is_some() {
            return Err(io::Error::other("a signal has cancelled it"));
        }
        (self.show)(self.read * 100 / self.size.max(1));
        self.file.read(buffer).inspect(|&it| self.read += it as u64)
    }
}
