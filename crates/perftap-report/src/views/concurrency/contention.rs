//! Fights over locks, and apart from them the idle waits on condition variables and their kin.

use perftap_format::{Resource, ResourceId, ThreadId};
use rustc_hash::FxHashMap;

use super::{Detail, report, top};
use crate::concurrency::{Tally, ranked};
use crate::model::{Activity, FunctionKey, Profile, Purpose, Wait};
use crate::table::Rows;
use crate::{Cell, Report, Selection, Table};

/// Whether a wait is for another thread. A lock may be built on a sleep or a poll.
pub(crate) fn is_contention(wait: &Wait) -> bool {
    wait.activity == Activity::Synchronization || wait.purpose == Purpose::Lock
}

/// A lock or the like. One without an address is known by the function that waits for it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Object {
    idle: bool,
    purpose: Purpose,
    identity: Result<ResourceId, Option<FunctionKey>>,
}

impl Object {
    fn of(wait: &Wait, idle: bool) -> Option<Self> {
        let identity = wait.resource.ok_or(wait.place.function);
        is_contention(wait).then_some(Self { idle, purpose: wait.purpose, identity })
    }

    fn name(&self, profile: &Profile) -> String {
        self.identity.map_or("[unknown]".into(), |id| profile.schedule.resource_name(id))
    }
}

/// The function that waited, and the one that ended the wait.
type Pair = [Option<FunctionKey>; 2];

struct Row {
    object: Object,
    tally: Tally,
    threads: u64,
    /// The pair with the most time.
    pair: Pair,
}

/// Each lock with its waits, who waited and who released it; then the idle waits likewise.
pub fn contention<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let (profile, schedule) = (selection.profile, &selection.profile.schedule);
    // For each object: how many threads waited, and the latest. Each thread's waits come together.
    let mut threads = FxHashMap::<Object, (u64, Option<ThreadId>)>::default();
    let mut pairs = FxHashMap::<(Object, Pair), Tally>::default();
    selection.for_each_wait(|thread, interval, id, idle| {
        let Some(object) = Object::of(schedule.wait(id), idle) else { return };
        let (count, latest) = threads.entry(object).or_default();
        *count += u64::from(latest.replace(thread) != Some(thread));
        let releaser = interval.waker.and_then(|waker| schedule.waker(waker).place.function);
        pairs
            .entry((object, [schedule.wait(id).place.function, releaser]))
            .or_default()
            .add(Tally::of(interval.length()));
    });
    let mut pairs = ranked(pairs);
    let top_pairs: FxHashMap<_, _> = pairs.iter().rev().map(|it| it.0).collect();
    let row = |(object, tally)| Row {
        object,
        tally,
        threads: threads[&object].0,
        pair: top_pairs[&object],
    };
    let (mut idle, mut fights): (Vec<_>, Vec<_>) = ranked(pairs.iter().map(|it| (it.0.0, it.1)))
        .into_iter()
        .map(row)
        .partition(|row| row.object.idle);
    pairs.retain(|it| !it.0.0.idle);

    let fights_title = top(&mut fights, "Locks and barriers", detail, |row| row.tally.time);
    let pairs_title = top(&mut pairs, "Who waited, and who released", detail, |row| row.1.time);
    let idle_title = top(&mut idle, "Idle waits", detail, |row| row.tally.time);
    let pairs = Rows::new(pairs)
        .tally(|row| row.1)
        .column("resource", "Object", |row| row.0.0.name(profile))
        .place(profile, ["function", "Waiter"], |row| row.0.1[0])
        .place(profile, ["waker_function", "Released by"], |row| row.0.1[1]);
    let tables = vec![
        object_table(profile, fights, "Released by").titled("rows", fights_title),
        pairs.table().titled("pairs", pairs_title),
        object_table(profile, idle, "Woken by").titled("idle", idle_title),
    ];
    report("contention", selection, tables)
}

fn object_table<'p>(profile: &'p Profile, rows: Vec<Row>, waker: &'static str) -> Table<'p> {
    let futex = |row: &Row| match profile.schedule.resources[row.object.identity.ok()?.index()].0 {
        Resource::Futex { process, address } => Some((process, address)),
        _ => None,
    };
    Rows::new(rows)
        .tally(|row| row.tally)
        .column("threads", "Threads", |row| Cell::Count(row.threads))
        .column("kind", "Kind", |row| row.object.purpose.name())
        .column("resource", "Object", |row| row.object.name(profile))
        .hidden("pid", move |row| Some(Cell::id(profile.processes[futex(row)?.0?.index()].pid)))
        .hidden("address", move |row| Some(Cell::Address(futex(row)?.1)))
        .place(profile, ["function", "Top waiter"], |row| row.pair[0])
        .place(profile, ["waker_function", waker], |row| row.pair[1])
        .table()
}
