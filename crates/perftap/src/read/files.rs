//! Finds and opens recordings, and writes outputs without overwriting a recording.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perftap_format::MAGIC;
use perftap_report::display::units::bytes;
use perftap_report::{Filter, IntervalUse, Profile, Selection};

use crate::progress::{self, ByteCounter};
use crate::terminal::say;

/// Where a command's result goes.
pub type Output<'a> = BufWriter<ByteCounter<'a, Box<dyn Write>>>;

pub(super) fn load_file(path: &Path, filter: &Filter, usage: IntervalUse) -> Result<Profile> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let (size, read) = (file.metadata()?.len(), AtomicU64::new(0));
    let text = |time: Duration| match read.load(Relaxed) {
        read if read == size => format!("reading, {} s", time.as_secs()),
        read => format!("reading, {} of {}", bytes(read), bytes(size)),
    };
    let load = || Profile::load_part(&file, ByteCounter(&file, &read), filter, usage);
    progress::showing(text, load).with_context(|| path.display().to_string())
}

/// The given file, or else the newest recording in the current folder.
pub fn given_or_newest(given: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = given {
        return Ok(path.into());
    }
    let entries = fs::read_dir(".").context("cannot list the current folder")?.flatten();
    let dated = |entry: fs::DirEntry| {
        Some((fs::metadata(entry.path()).ok()?.modified().ok()?, PathBuf::from(entry.file_name())))
    };
    let mut files: Vec<_> = entries.filter_map(dated).collect();
    files.sort();
    let (_, newest) = files.into_iter().rfind(|(_, path)| is_recording(path)).context(
        "no recording that this user may read is in this folder; name one, or make one with \
         `perftap record`",
    )?;
    say(format!("Reading {}, the newest recording here.", newest.display()));
    Ok(newest)
}

pub(super) fn is_recording(path: &Path) -> bool {
    magic(path) == Some(MAGIC)
}

/// The first bytes of a regular file. Opening anything else could block, or consume it.
fn magic(path: &Path) -> Option<[u8; 8]> {
    let mut magic = [0; 8];
    path.is_file().then(|| File::open(path)?.read_exact(&mut magic))?.ok()?;
    Some(magic)
}

/// Lets `write` fill a file, or standard output if there is none or it is `-`.
pub fn write(path: Option<&Path>, write: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
    let path = path.filter(|path| *path != Path::new("-"));
    let name = path.map_or("standard output".into(), |path| path.display().to_string());
    let sink: Box<dyn Write> = match path {
        Some(path) => {
            ensure!(
                magic(path).is_none_or(|magic| magic != MAGIC && magic != *b"PERFILE2"),
                "{name} is a recording, which is never overwritten; choose another output"
            );
            // Also open it for reading, so that this fails for a file whose magic could not be
            // checked above.
            let mut options = File::options();
            options.read(path.is_file()).write(true).create(true).truncate(true);
            Box::new(options.open(path).with_context(|| format!("cannot write {name}"))?)
        }
        None => Box::new(io::stdout().lock()),
    };
    let written = AtomicU64::new(0);
    let mut out = BufWriter::with_capacity(1 << 16, ByteCounter(sink, &written));
    let work = || write(&mut out).and_then(|()| out.flush());
    let text = |_| format!("writing, {}", bytes(written.load(Relaxed)));
    // Standard output may reach the terminal through a pager.
    let result = if path.is_some() { progress::showing(text, work) } else { work() };
    result.with_context(|| format!("cannot write {name}"))
}

/// Warns on standard error if the data is incomplete or empty.
pub fn print_quality_warnings(selection: &Selection) {
    selection.quality.sentences().iter().for_each(|it| say(format!("! {it}")));
    if selection.metric.is_traced() && selection.total == 0 {
        say("! There are no calls here.");
    } else if selection.samples == 0 && !selection.metric.is_traced() {
        say(if selection.metric.is_of_heap() {
            "! There are no such allocations here."
        } else if selection.metric.is_timed() {
            "! There are no such waits here."
        } else {
            "! There are no samples here."
        });
    }
}

/// Whether an error is `EPIPE`: the reader of the output has closed it.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
