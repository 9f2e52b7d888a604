//! Helpers for reading `/proc` files.

use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;

/// Whether an error from one of a process's files means that it has exited.
pub fn is_exit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || Errno::from_io_error(error) == Some(Errno::SRCH)
}

/// Turns the error that an exit causes into `None`.
pub(crate) fn unless_exited<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_exit(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// A file's text, with any invalid UTF-8 replaced.
pub(crate) fn read_lossy(path: impl AsRef<Path>) -> io::Result<String> {
    let text = String::from_utf8(fs::read(path)?);
    Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The entries of a directory whose names are numbers.
pub(crate) fn numbered_entries(folder: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|it| it.parse::<u32>().ok()));
    }
    Ok(numbers)
}
