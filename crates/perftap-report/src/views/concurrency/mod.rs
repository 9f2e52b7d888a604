//! The views of concurrency mode.

mod blocking;
mod contention;
mod cores;
mod files;
mod goroutines;
mod path;
mod spans;
mod states;
mod summary;
mod wakers;
mod what_if;

pub use blocking::blocking;
pub use contention::contention;
pub use cores::{cores, utilization};
pub use files::files;
pub use path::critical_path;
use perftap_format::{Nanos, ResourceId, ThreadId};
pub use spans::spans;
pub(super) use states::state_table;
pub(super) use summary::summary;
pub use wakers::wakers;
pub use what_if::what_if;

use super::Detail;
use crate::analysis::concurrency::{DurationStats, WaitSummary, ranked};
use crate::display::units;
use crate::model::{FunctionKey, Profile, ThreadActivity, Times, Wait, WaitReason};
use crate::report::{Hyperlink, IgnoredFilters, Page, Part, Rows};
use crate::{Cell, Layout, Metric, Report, Selection, Table};

/// The maximum number of rows of a ranking in brief output.
const BRIEF_ROWS: usize = 20;

/// A report that says why it is empty, if it is.
fn report<'p>(view: &'static str, selection: &Selection<'p>, tables: Vec<Table<'p>>) -> Report<'p> {
    let mut report = Report::new(view, selection, tables);
    if !selection.profile.holds.waits {
        report.advice.push("This view needs a recording made with --mode concurrency.".into());
    } else if report.tables.iter().all(|table| table.rows == 0) {
        report.advice.push("The recording has nothing for this view here.".into());
    }
    report
}

/// Shortens a ranking to the rows that are wanted, and says so in its title.
fn top<T>(rows: &mut Vec<T>, title: &str, detail: Detail, time: impl Fn(&T) -> Nanos) -> String {
    let (all, total) = (rows.len(), rows.iter().map(&time).fold(0, u64::saturating_add));
    rows.retain(|row| units::percent(time(row), total) >= detail.min_percent);
    rows.truncate(if detail.brief { BRIEF_ROWS } else { usize::MAX });
    match rows.len() < all {
        true => format!(
            "{title} ({} of {}; --format csv lists all)",
            rows.len(),
            units::count(all as u64)
        ),
        false => title.into(),
    }
}

/// A duration cell, left blank in brief output if it is zero.
fn length(time: Nanos, detail: Detail) -> Cell<'static> {
    if time == 0 && detail.brief { Cell::Empty } else { Cell::Duration(time) }
}

impl<'a, T: 'a> Rows<'a, T> {
    /// The total, count and longest time of some waits.
    fn stats_columns(self, stats: impl Fn(&T) -> DurationStats + Copy + 'a) -> Self {
        self.column("time_ns", "Time", move |row| Cell::Duration(stats(row).time))
            .column("waits", "Waits", move |row| Cell::Count(stats(row).count))
            .column("longest_ns", "Longest", move |row| Cell::Duration(stats(row).longest))
    }

    /// A column for each activity. Text leaves out those that no row has.
    fn times(mut self, detail: Detail, times: impl Fn(&T) -> Times + Copy + 'a) -> Self {
        const HEADINGS: [&str; ThreadActivity::ALL.len()] =
            ["Running", "Sync", "I/O", "Sleep", "Paging", "Blocked", "Preempted", "Paused", "Lost"];
        for (activity, heading) in ThreadActivity::ALL.into_iter().zip(HEADINGS) {
            let key = format!("{}_ns", activity.name());
            self = self.column(key, heading, move |row| length(times(row)[activity], detail));
        }
        self
    }

    /// A thread's ids and name.
    fn thread(self, profile: &'a Profile, id: impl Fn(&T) -> ThreadId + Copy + 'a) -> Self {
        self.hidden("pid", move |row| Cell::id(profile.process_of(id(row)).pid))
            .column("tid", "TID", move |row| Cell::id(profile.threads[id(row).index()].tid))
            .hidden("process", move |row| &*profile.process_of(id(row)).name)
            .column("name", "Thread", move |row| &*profile.threads[id(row).index()].name)
            .row_links(move |row| {
                Some(
                    Hyperlink::stacks_of(Part::Thread(id(row)))
                        .by(Metric::Wall)
                        .ignoring(IgnoredFilters::OfStacks),
                )
            })
    }

    /// A function that may be unknown.
    fn optional_function(
        self,
        profile: &'a Profile,
        [key, heading]: [&'a str; 2],
        function: impl Fn(&T) -> Option<FunctionKey> + Copy + 'a,
    ) -> Self {
        self.laid_out(Layout::Function, key, heading, move |row| {
            function(row).map(|it| &*profile.code.function(it).name)
        })
        .qualified(&profile.code, function)
        // A thread is in a function that wakes another whether it runs or waits.
        .cell_links(move |row| {
            Some(
                Hyperlink::function(function(row)?)
                    .by(Metric::Wall)
                    .ignoring(IgnoredFilters::OfStacksAndTasks),
            )
        })
    }
}

/// The function that waits, or else all stacks, with the cost of such waits.
fn link_to_waiter(
    function: Option<FunctionKey>,
    reason: WaitReason,
    object: Option<ResourceId>,
) -> Hyperlink<'static> {
    let metric = match reason {
        WaitReason::Cpu => Metric::Preempted,
        WaitReason::Paging => Metric::Paging,
        _ => Metric::Blocked,
    };
    function
        .map_or(Hyperlink::to(Page::Stacks), Hyperlink::function)
        .by(metric)
        .of(object.map(Part::Object))
}

/// The key by which waits are grouped for display.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct WaitKey<'p> {
    reason: WaitReason,
    system_call: Option<&'p str>,
    resource: Option<ResourceId>,
    function: Option<FunctionKey>,
}

impl<'p> WaitKey<'p> {
    /// The location of a preemption is not informative, so all preemptions share one key.
    fn of(wait: &'p Wait) -> Self {
        let known = wait.reason != WaitReason::Cpu;
        Self {
            reason: wait.reason,
            system_call: wait.system_call.as_deref(),
            resource: wait.object.filter(|_| known),
            function: wait.stack.function.filter(|_| known),
        }
    }

    /// Ranks either the idle or the non-idle waits. Idle waits ignore the object, since idle
    /// threads often have one each.
    fn ranked(waits: &[WaitSummary<'p>], idle: bool) -> Vec<(Self, DurationStats)> {
        let kind =
            |wait: &'p Wait| Self { resource: wait.object.filter(|_| !idle), ..Self::of(wait) };
        ranked(waits.iter().filter(|it| it.idle == idle).map(|it| (kind(it.wait), it.stats)))
    }

    fn table(profile: &'p Profile, rows: Vec<(Self, DurationStats)>, whole: Nanos) -> Table<'p> {
        Rows::new(rows)
            .column("percent", "Share", move |row| Cell::percent(row.1.time, whole))
            .stats_columns(|row| row.1)
            .column("kind", "Kind", |row| row.0.reason.name())
            .column("system_call", "Call", |row| row.0.system_call)
            .column("resource", "Object", |row| {
                row.0.resource.map(|id| profile.schedule.resource_name(id))
            })
            .cell_links(|row| row.0.resource.map(Hyperlink::waits_for))
            .optional_function(profile, ["function", "Function"], |row| row.0.function)
            .row_links(|row| Some(link_to_waiter(row.0.function, row.0.reason, row.0.resource)))
            .table()
    }
}
