//! Words for the user. They go to standard error: standard output belongs to the target.

use std::io::{self, Write};
use std::path::Path;

use perftap_report::render::escape::printable;

/// Says one line, with any control characters in it made visible. A closed stream is no error.
pub fn say(line: impl AsRef<str>) {
    writeln!(io::stderr(), "{}", printable(line.as_ref())).ok();
}

/// Reports an error with its causes.
pub fn complain(error: &anyhow::Error) {
    format!("perftap: {error:#}").lines().for_each(say);
}

/// A path as one word of a shell command, and short if it lies under the current folder.
pub fn shell_word(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let text = path.strip_prefix(here).unwrap_or(path).to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    quoted(&text)
}

/// A text as one word of a shell command.
pub fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.into(), String::from)
}

/// Things in a row, such as `a, b`.
pub fn list<T: ToString>(things: &[T]) -> String {
    things.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
