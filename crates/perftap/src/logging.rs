//! The diagnostic log, which `PERFTAP_LOG` turns on. It goes to standard error.

use std::env;
use std::fmt::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use perftap_report::display::escape::printable;
use perftap_sys::log::write_line;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;

const VARIABLE: &str = "PERFTAP_LOG";

/// Below `PIPE_BUF`, so that the lines of several threads or processes do not mix.
const MAX_LINE_LENGTH: usize = 4000;

/// Starts the log if the variable is set. Otherwise each event costs one comparison.
pub fn init() -> Result<()> {
    let Some(value) = env::var_os(VARIABLE).filter(|it| !it.is_empty()) else { return Ok(()) };
    let value = value.to_string_lossy();
    let targets = parse(&value).with_context(|| {
        format!(
            "{VARIABLE}={value} is not valid; give a level (error, warn, info, debug or trace), or \
             a list such as `warn,perftap_capture=debug`"
        )
    })?;
    Ok(tracing::subscriber::set_global_default(StderrLog::default().with(targets))?)
}

/// Whether any event can be logged.
pub fn is_on() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

fn parse(value: &str) -> Result<Targets> {
    // A crate's name has hyphens, and its target underscores.
    let targets: Targets = value.replace('-', "_").parse().map_err(|error| anyhow!("{error}"))?;
    // The parser takes any other word, such as a misspelt level, for a target.
    for (target, _) in &targets {
        ensure!(target.starts_with("perftap"), "`{target}` is neither a level nor a perftap crate");
    }
    Ok(targets)
}

/// Writes a line for each event, and ignores spans. It takes no lock and starts no thread, since
/// perftap forks.
#[derive(Default)]
struct StderrLog {
    /// The lines since the last one that could be written.
    dropped: AtomicU64,
}

impl Subscriber for StderrLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event) {
        let dropped = self.dropped.swap(0, Relaxed);
        let mut text = format_line(event);
        if dropped > 0 {
            text.insert_str(0, &format!("({dropped} lines were dropped)\n"));
        }
        if write_line(text).is_err() {
            self.dropped.fetch_add(dropped + 1, Relaxed);
        }
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// The whole line is escaped, since any field may hold a name from a target.
fn format_line(event: &Event) -> String {
    let (now, metadata) = (jiff::Timestamp::now(), event.metadata());
    let mut line =
        format!("{now:.6} {} {} {}:", std::process::id(), metadata.level(), metadata.target());
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        // Writing to a string cannot fail.
        _ = match field.name() {
            "message" => write!(line, " {value:?}"),
            name => write!(line, " {name}={value:?}"),
        };
    });
    let line = printable(&line);
    format!("{}\n", &line[..line.floor_char_boundary(MAX_LINE_LENGTH)])
}
