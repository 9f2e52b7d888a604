//! Lock contention and, separately, idle waits on condition variables and similar objects.

use perftap_format::{Resource, ResourceId, ThreadId};
use rustc_hash::FxHashMap;

use super::goroutines::goroutine_table;
use super::{BRIEF_ROWS, Detail, link_to_waiter, report, top};
use crate::analysis::concurrency::{DurationStats, ThreadWait, is_contention, ranked};
use crate::model::{FunctionKey, Profile, Wait, WaitReason};
use crate::report::{Hyperlink, Rows};
use crate::{Cell, Report, Selection, Table};

/// A lock or other synchronization object. One without an address is identified by the function
/// that waits for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SyncObject {
    idle: bool,
    reason: WaitReason,
    identity: Result<ResourceId, Option<FunctionKey>>,
}

impl SyncObject {
    fn of(wait: &Wait, idle: bool) -> Option<Self> {
        let identity = wait.object.ok_or(wait.stack.function);
        is_contention(wait).then_some(Self { idle, reason: wait.reason, identity })
    }

    fn name(&self, profile: &Profile) -> String {
        self.identity.map_or("[unknown]".into(), |id| profile.schedule.resource_name(id))
    }

    fn link_to_waiter(&self, function: Option<FunctionKey>) -> Option<Hyperlink<'static>> {
        Some(link_to_waiter(Some(function?), self.reason, self.identity.ok()))
    }
}

/// The function that waited, and the one that ended the wait.
type Pair = [Option<FunctionKey>; 2];

struct Row {
    object: SyncObject,
    stats: DurationStats,
    threads: u64,
    /// The pair with the most time.
    pair: Pair,
}

/// Each lock with its waits, who waited and who released it; then the idle waits likewise.
pub fn contention<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, schedule) = (selection.profile, &selection.profile.schedule);
    // For each object: how many threads waited, and the latest. Each thread's waits come together.
    let mut threads = FxHashMap::<SyncObject, (u64, Option<ThreadId>)>::default();
    let mut pairs = FxHashMap::<(SyncObject, Pair), DurationStats>::default();
    selection.for_each_wait(|ThreadWait { thread, id, stats, waker, is_idle, .. }| {
        let Some(object) = SyncObject::of(schedule.wait(id), is_idle) else { return };
        let (count, latest) = threads.entry(object).or_default();
        *count += u64::from(latest.replace(thread) != Some(thread));
        let releaser = waker.and_then(|waker| schedule.waker(waker).stack.function);
        pairs.entry((object, [schedule.wait(id).stack.function, releaser])).or_default().add(stats);
    });
    let mut pairs = ranked(pairs);
    let top_pairs: FxHashMap<_, _> = pairs.iter().rev().map(|it| it.0).collect();
    let row = |(object, stats)| Row {
        object,
        stats,
        threads: threads[&object].0,
        pair: top_pairs[&object],
    };
    let (mut idle, mut contended): (Vec<_>, Vec<_>) = ranked(pairs.iter().map(|it| (it.0.0, it.1)))
        .into_iter()
        .map(row)
        .partition(|row| row.object.idle);
    pairs.retain(|it| !it.0.0.idle);

    let contended_title = top(&mut contended, "Locks and barriers", detail, |row| row.stats.time);
    let pairs_title = top(&mut pairs, "Who waited, and who released", detail, |row| row.1.time);
    let idle_title = top(&mut idle, "Idle waits", detail, |row| row.stats.time);
    let pairs = Rows::new(pairs)
        .stats_columns(|row| row.1)
        .column("resource", "Object", |row| row.0.0.name(profile))
        .cell_links(|row| row.0.0.identity.ok().map(Hyperlink::waits_for))
        .optional_function(profile, ["function", "Waiter"], |row| row.0.1[0])
        .row_links(|row| row.0.0.link_to_waiter(row.0.1[0]))
        .optional_function(profile, ["waker_function", "Released by"], |row| row.0.1[1]);
    let tables = vec![
        object_table(profile, contended, "Released by").titled("rows", contended_title),
        pairs.table().titled("pairs", pairs_title),
        object_table(profile, idle, "Woken by").titled("idle", idle_title),
        goroutine_table(selection, detail, BRIEF_ROWS),
    ];
    report("contention", selection, tables)
}

fn object_table<'p>(profile: &'p Profile, rows: Vec<Row>, waker: &'static str) -> Table<'p> {
    let futex = |row: &Row| match profile.schedule.resources[row.object.identity.ok()?.index()].0 {
        Resource::Futex { process, address } => Some((process, address)),
        _ => None,
    };
    Rows::new(rows)
        .stats_columns(|row| row.stats)
        .column("threads", "Threads", |row| Cell::Count(row.threads))
        .column("kind", "Kind", |row| row.object.reason.name())
        .column("resource", "Object", |row| row.object.name(profile))
        .row_links(|row| match row.object.identity {
            Ok(resource) => Some(Hyperlink::waits_for(resource)),
            Err(function) => row.object.link_to_waiter(function),
        })
        .hidden("pid", move |row| Some(Cell::id(profile.processes[futex(row)?.0?.index()].pid)))
        .hidden("address", move |row| Some(Cell::Address(futex(row)?.1)))
        .optional_function(profile, ["function", "Top waiter"], |row| row.pair[0])
        .cell_links(|row| row.object.link_to_waiter(row.pair[0]))
        .optional_function(profile, ["waker_function", waker], |row| row.pair[1])
        .table()
}
