//! Messages for the user. They go to standard error: standard output belongs to the target.

use std::io::{self, Write};
use std::path::Path;

use perftap_report::display::escape::printable;

/// Prints one line, with control characters escaped. A closed stream is ignored.
pub fn say(line: impl AsRef<str>) {
    writeln!(io::stderr(), "{}", printable(line.as_ref())).ok();
}

/// Reports an error with its causes.
pub fn print_error(error: &anyhow::Error) {
    format!("perftap: {error:#}").lines().for_each(say);
}

/// Quotes a path for the shell. It is made relative if it is under the current folder.
pub fn shell_word(path: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let text = path.strip_prefix(here).unwrap_or(path).to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    quoted(&text)
}

/// Quotes a text for the shell.
pub fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.into(), String::from)
}

/// Joins items with commas: `a, b`.
pub fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
