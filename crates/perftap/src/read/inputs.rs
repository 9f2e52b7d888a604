//! Reads files and folders as one profile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use perftap_format::Joined;
use perftap_format::history::{self, SegmentName};
use perftap_report::display::{dates, units};
use perftap_report::{ClockTime, Filter, IntervalUse, Profile};

use super::{files, folders};

/// A file or a folder that the user has named.
enum Input {
    Recording(PathBuf),
    History(PathBuf, Vec<SegmentName>),
}

/// Reads what `filter` needs of them. Its times of day become exact ones, since they could mean another
/// day in the part that is read.
pub fn load(paths: &[PathBuf], filter: &mut Filter, usage: IntervalUse) -> Result<Profile> {
    match paths {
        [] => files::load_file(&files::given_or_newest(None)?, filter, usage),
        [path] if !path.is_dir() => files::load_file(path, filter, usage),
        _ => {
            let recordings = Joined::new(lists(paths, filter)?);
            let text = |time: Duration| format!("reading, {} s", time.as_secs());
            Ok(crate::progress::showing(text, || Profile::join(recordings))?)
        }
    }
}

/// Reads a recording, or all of a folder.
pub fn load_whole(path: &Path) -> Result<Profile> {
    load(&[path.into()], &mut Filter::default(), IntervalUse::All)
}

/// What [`Joined`] has to read of them.
pub fn lists(paths: &[PathBuf], filter: &mut Filter) -> Result<Vec<Vec<PathBuf>>> {
    let mut inputs = inputs(paths)?;
    narrow(&mut inputs, filter)?;
    let files = |input| match input {
        Input::Recording(path) => vec![path],
        Input::History(folder, names) => {
            names.iter().map(|it| folder.join(it.to_string())).collect()
        }
    };
    Ok(inputs.into_iter().map(files).collect())
}

/// Segments that are named one by one, as by a shell's `*`, are joined like those of a folder.
fn inputs(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let (mut recordings, mut histories) =
        (Vec::new(), BTreeMap::<PathBuf, BTreeSet<SegmentName>>::new());
    for given in paths {
        let cannot_open = || format!("cannot open {}", given.display());
        let path = given.canonicalize().with_context(cannot_open)?;
        for file in if path.is_dir() {
            folders::files(&path).with_context(cannot_open)?
        } else {
            vec![path]
        } {
            match file
                .file_name()
                .and_then(|it| SegmentName::parse(it.to_str()?))
                .zip(file.parent())
            {
                Some((name, folder)) => {
                    _ = histories.entry(folder.into()).or_default().insert(name)
                }
                None => recordings.push(file),
            }
        }
    }
    recordings.sort();
    recordings.dedup();
    // The file of a trigger repeats a part of its history.
    let is_trigger =
        |it: &Path| it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"trigger-"));
    recordings
        .retain(|it| !(is_trigger(it) && it.parent().is_some_and(|it| histories.contains_key(it))));
    let histories =
        histories.into_iter().map(|(folder, names)| Input::History(folder, Vec::from_iter(names)));
    Ok(histories.chain(recordings.into_iter().map(Input::Recording)).collect())
}

/// The length in a time such as `-5m`.
pub(super) fn before_end(text: &str) -> Option<u64> {
    units::parse_duration(text.trim().strip_prefix('-')?)
}

/// Drops the segments that the time range does not need. A mark, or a time since the start, needs all.
fn narrow(inputs: &mut [Input], filter: &mut Filter) -> Result<()> {
    let Some(recorded) = period_of(inputs) else { return Ok(()) };
    let histories = inputs.iter_mut().filter_map(|it| match it {
        Input::History(_, names) => Some(names),
        Input::Recording(_) => None,
    });
    if let Some(length) = filter.from.as_deref().and_then(before_end) {
        if filter.to.as_deref().is_none_or(|it| before_end(it).is_some()) {
            histories.for_each(|names| *names = history::last(names, length).to_vec());
        }
        return Ok(());
    }
    let parse = |text: &Option<String>| text.as_deref().map(ClockTime::parse);
    let (from, to, zone) = (parse(&filter.from), parse(&filter.to), TimeZone::system());
    if matches!(from, Some(None)) || matches!(to, Some(None)) {
        return Ok(());
    }
    let from = from.flatten().map(|it| it.nearest(recorded.clone(), &zone));
    let to = to.flatten().map(|it| match from {
        Some(from) => it.first_after(from, &zone),
        None => it.nearest(recorded.clone(), &zone),
    });
    let (period, mut count) = (from.unwrap_or(0)..to.unwrap_or(u64::MAX), 0);
    for names in histories {
        *names = history::overlapping(names, period.clone());
        count += names.len();
    }
    ensure!(
        count > 0,
        "nothing was recorded at that time; the history is of {}",
        dates::period(recorded.start, recorded.end)
    );
    (filter.from, filter.to) = (from.map(dates::rfc_3339), to.map(dates::rfc_3339));
    Ok(())
}

/// The time that they cover, if all are histories.
fn period_of(inputs: &[Input]) -> Option<std::ops::Range<u64>> {
    let (mut start, mut end) = (u64::MAX, 0);
    for input in inputs {
        let Input::History(folder, names) = input else { return None };
        let last = names.iter().max_by_key(|it| it.period().start)?;
        let modified = fs::metadata(folder.join(last.to_string())).and_then(|it| it.modified());
        let modified = modified.ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        let modified = modified.map_or(u64::MAX, |it| it.as_nanos() as u64);
        start = start.min(names.iter().map(|it| it.period().start).min()?);
        end = end.max(modified.clamp(last.period().start, last.period().end));
    }
    Some(start..end)
}
