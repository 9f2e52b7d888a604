//! The file from which the bulk of a large recording is read when a query needs it.

use std::fs::File;
use std::num::NonZeroUsize;
use std::sync::{OnceLock, mpsc};
use std::{io, thread};

use perftap_format::{Definitions, RecordReader};

/// Each holds a few megabytes of rows, and one thread visits what all of them decode.
const MAX_THREADS: usize = 16;

pub(crate) struct RecordFile {
    file: File,
    defined: Definitions,
    /// Why a query has missed records.
    failure: OnceLock<String>,
}

impl RecordFile {
    pub(crate) fn new(file: File, defined: Definitions) -> Self {
        Self { file, defined, failure: OnceLock::new() }
    }

    pub(crate) fn reader(&self) -> RecordReader<'_> {
        RecordReader::new(&self.file, &self.defined)
    }

    pub(crate) fn note_failure(&self, error: &io::Error) {
        self.failure.get_or_init(|| error.to_string());
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        let error = |why| io::Error::other(format!("cannot read the recording again: {why}"));
        self.failure.get().map_or(Ok(()), |why| Err(error(why)))
    }

    /// Reads something for each item, on every CPU, and visits the results in order.
    pub(crate) fn read_each<Item: Sync, Output: Send>(
        &self,
        items: &[Item],
        read: impl Fn(&mut RecordReader, &Item) -> io::Result<Output> + Sync,
        mut visit: impl FnMut(&Item, Output),
    ) -> io::Result<()> {
        let cpus = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = if items.len() > 1 { cpus().min(items.len()).min(MAX_THREADS) } else { 0 };
        thread::scope(|scope| {
            let start = |first: usize| {
                let ((sender, results), read) = (mpsc::sync_channel(1), &read);
                let work = move || {
                    let (mut reader, mut own) =
                        (self.reader(), items[first..].iter().step_by(threads));
                    own.all(|item| sender.send(read(&mut reader, item)).is_ok())
                };
                thread::Builder::new().spawn_scoped(scope, work).ok().map(|_| results)
            };
            let workers = Vec::from_iter((0..threads).map(start));
            for (index, item) in items.iter().enumerate() {
                let worker = index.checked_rem(threads).and_then(|it| workers[it].as_ref());
                let result = worker.and_then(|it| it.recv().ok());
                visit(item, result.unwrap_or_else(|| read(&mut self.reader(), item))?);
            }
            Ok(())
        })
    }
}
