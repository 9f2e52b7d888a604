//! The time, processes and threads that a filter picks.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use perftap_format::calls::CallTime;
use perftap_format::{Nanos, ProcessId, ResourceId, ThreadId};

use super::{ClockTime, Filter};
use crate::display::{dates, units};
use crate::model::{Profile, Wait};

/// The part of a filter that does not depend on stacks, resolved against a profile.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) from: Nanos,
    /// The end, exclusive.
    pub(crate) to: Nanos,
    /// Whether every thread of the selected processes is in it.
    pub(crate) whole_processes: bool,
    /// The total time of traced calls within the scope, set when a metric of calls is first summed.
    pub(crate) traced_time: OnceLock<CallTime>,
    /// The only object whose waits are in it.
    pub(crate) object: Option<ResourceId>,
    processes: Vec<bool>,
    threads: Vec<bool>,
}

impl Scope {
    pub(super) fn new(profile: &Profile, filter: &Filter) -> Result<Self> {
        let from = filter.from.as_ref().map_or(Ok(0), |text| resolve_time(profile, text, None))?;
        if let Some(text) = filter.from.as_ref().filter(|it| ClockTime::parse(it).is_some()) {
            ensure!(from <= profile.duration, outside(profile, text));
        }
        let to = filter
            .to
            .as_ref()
            .map_or(Ok(Nanos::MAX), |it| resolve_time(profile, it, Some(from)))?;
        ensure!(
            from <= profile.duration,
            "the time range begins at {}, but the recording is only {} long",
            units::duration(from),
            units::duration(profile.duration)
        );
        ensure!(
            from <= to,
            "the time range ends at {}, before it begins at {}",
            units::duration(to),
            units::duration(from)
        );
        let processes = profile.processes.iter().map(|it| (it.pid, it.name.as_str()));
        let mut processes = pick(processes, &filter.processes, "process", "processes")?;
        for (key, value) in &filter.labels {
            ensure!(
                profile.processes.iter().any(|it| it.value_of(key) == Some(value)),
                "no process here has the label `{key}={value}`; `perftap report --view labels` lists \
                 them"
            );
            let is_wanted = |own: &str| filter.labels.iter().any(|it| it.0 == *key && it.1 == own);
            for (picked, process) in processes.iter_mut().zip(&profile.processes) {
                *picked &= process.value_of(key).is_some_and(is_wanted);
            }
        }
        let threads = profile.threads.iter().map(|it| (it.tid, it.name.as_str()));
        let mut threads = pick(threads, &filter.threads, "thread", "threads")?;
        for (picked, thread) in threads.iter_mut().zip(&profile.threads) {
            *picked &= processes[thread.process.index()];
        }
        let (whole_processes, traced_time) = (filter.threads.is_empty(), OnceLock::new());
        Ok(Self {
            from,
            to,
            whole_processes,
            traced_time,
            object: filter.object,
            processes,
            threads,
        })
    }

    /// Its part in a period.
    pub(crate) fn narrowed(&self, period: Range<Nanos>) -> Self {
        let [from, to] = [period.start, period.end].map(|it| it.clamp(self.from, self.to));
        Self { from, to, traced_time: OnceLock::new(), ..self.clone() }
    }

    #[inline]
    pub(crate) fn has_time(&self, time: Nanos) -> bool {
        self.from <= time && time < self.to
    }

    /// Whether any of a period lies in the scope.
    pub(crate) fn overlaps(&self, start: Nanos, end: Nanos) -> bool {
        self.has_time(start) || (start < self.from && self.from < end)
    }

    /// Whether a period lies partly in the scope and partly outside.
    pub(crate) fn cuts(&self, start: Nanos, end: Nanos) -> bool {
        self.overlaps(start, end) && (start < self.from || self.to < end)
    }

    pub(crate) fn has_process(&self, process: ProcessId) -> bool {
        self.processes[process.index()]
    }

    #[inline]
    pub(crate) fn has_thread(&self, thread: ThreadId) -> bool {
        self.threads[thread.0 as usize]
    }

    #[inline]
    pub(crate) fn has_wait(&self, wait: &Wait) -> bool {
        self.object.is_none() || self.object == wait.object
    }

    pub(crate) fn has_all_time(&self) -> bool {
        (self.from, self.to) == (0, Nanos::MAX)
    }

    pub(crate) fn has_all_threads(&self) -> bool {
        !self.threads.contains(&false)
    }

    /// The scope's part of a weight that is spread over a period. Adjacent parts add up exactly.
    pub(crate) fn clip(&self, start: Nanos, end: Nanos, weight: u64) -> u64 {
        if start == end {
            return if self.has_time(start) { weight } else { 0 };
        }
        perftap_format::calls::share_within(self.from..self.to, start..end, weight)
    }
}

/// Selects tasks by name, by ID, or as `ID#N`, the Nth that had that ID. If `wanted` is empty, selects all.
fn pick<'a>(
    tasks: impl Iterator<Item = (u32, &'a str)> + Clone,
    wanted: &[String],
    kind: &str,
    view: &str,
) -> Result<Vec<bool>> {
    let mut picked = vec![wanted.is_empty(); tasks.clone().count()];
    for query in wanted {
        let having = |text: &str, is_name: bool| {
            let number = text.parse().ok();
            let tasks = tasks.clone().enumerate();
            let found = tasks.filter(|(_, it)| is_name && it.1 == text || Some(it.0) == number);
            Vec::from_iter(found.map(|it| it.0))
        };
        let nth = || {
            let (id, number) = query.split_once('#')?;
            having(id, false).get(number.parse::<usize>().ok()?.checked_sub(1)?).copied()
        };
        let mut found = having(query, true);
        found.extend(found.is_empty().then(nth).flatten());
        ensure!(
            !found.is_empty(),
            "the recording has no {kind} `{query}`; `perftap report --view {view}` lists them"
        );
        found.into_iter().for_each(|it| picked[it] = true);
    }
    Ok(picked)
}

/// Resolves a time, mark or span to a timestamp. When resolving the end of a range, `after` is its
/// start.
fn resolve_time(profile: &Profile, text: &str, after: Option<Nanos>) -> Result<Nanos> {
    let times_of = |name: &str| {
        let marks = profile.marks.iter().filter(|mark| mark.text == name).map(|mark| mark.time);
        let spans = profile.spans.iter().filter(|span| span.text == name);
        let edges = spans.map(|span| if after.is_some() { span.end } else { span.start });
        let mut times: Vec<_> = marks.chain(edges).collect();
        if times.is_empty() {
            let id = name.parse().ok();
            let numbered = profile.marks.iter().filter(|mark| id.is_some() && mark.id == id);
            times.extend(numbered.map(|mark| mark.time));
        }
        times.sort_unstable();
        times
    };
    let times = times_of(text);
    let next = times.iter().find(|&&time| after.is_none_or(|after| time > after));
    let nth = || {
        let (name, number) = text.rsplit_once('#')?;
        times_of(name).get(number.parse::<usize>().ok()?.checked_sub(1)?).copied()
    };
    let before_end = || {
        let length = units::parse_duration(text.trim().strip_prefix('-')?)?;
        Some(profile.duration.saturating_sub(length))
    };
    let mark = next.or(times.last()).copied().or_else(nth);
    match (mark.or_else(before_end).or_else(|| units::parse_duration(text)), ClockTime::parse(text))
    {
        (Some(time), _) => Ok(time),
        (None, Some(time)) => resolve_clock_time(profile, &time, after)
            .with_context(|| format!("the recording has no date, so `{text}` is not in it"))
            .and_then(|it| {
                Some(it).filter(|&it| after.is_none() || it > 0).context(outside(profile, text))
            }),
        (None, None) => bail!(
            "`{text}` is neither a time, such as 1.5s, -5m or 03:00, nor a mark of this recording; \
             `perftap report --view marks` lists them"
        ),
    }
}

fn resolve_clock_time(profile: &Profile, time: &ClockTime, after: Option<Nanos>) -> Option<Nanos> {
    let (clocks, zone) = (&profile.wall_clocks, TimeZone::system());
    let recorded = clocks.unix_time(0)?..clocks.unix_time(profile.duration)?;
    match after {
        None => clocks.first_at(time.nearest(recorded, &zone)),
        Some(0) => clocks.last_before(time.nearest(recorded, &zone)),
        Some(from) => clocks.last_before(time.first_after(clocks.unix_time(from)?, &zone)),
    }
}

fn outside(profile: &Profile, text: &str) -> String {
    let [start, end] =
        [0, profile.duration].map(|it| profile.wall_clocks.unix_time(it).unwrap_or(0));
    format!("`{text}` is outside the recording, which is of {}", dates::period(start, end))
}
