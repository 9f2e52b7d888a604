//! What the runtimes that report their own events have in common. Those events arrive a few tenths of a
//! second late, and name threads by their ids in the process's own namespace.

use perftap_format::{Collection, Collections, ThreadId};
use perftap_proc as proc;
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashMap;

use crate::runtime::{InstanceContext, MAX_EVENT_DELAY};

/// A process's threads, with those that have just exited.
pub(crate) struct ThreadIdMap {
    /// Maps each thread's namespace-local tid to ours, if the process is in another pid namespace.
    tids: Option<FxHashMap<u32, u32>>,
    /// The threads that have ended, and when.
    ended: FxHashMap<u32, (ThreadId, u64)>,
}

impl ThreadIdMap {
    pub(crate) fn new(InstanceContext { pid, session, .. }: &mut InstanceContext) -> Self {
        let pairs = session.recorder().tids(*pid).into_iter().filter_map(with_inner_id);
        let tids = proc::inner_id(*pid).is_some_and(|it| it != *pid).then(|| pairs.collect());
        Self { tids, ended: FxHashMap::default() }
    }

    pub(crate) fn event(&mut self, event: &Event, process: &mut InstanceContext) {
        let (tid, time) = (event.tid, event.time);
        match event.kind {
            EventKind::Fork { .. } | EventKind::Named(_) => {
                self.ended.remove(&tid);
                self.tids.iter_mut().for_each(|tids| tids.extend(with_inner_id(tid)));
            }
            EventKind::Exit => {
                let thread = process.session.recorder().thread(process.pid, tid, time);
                self.ended.extend(thread.map(|id| (tid, (id, time))));
            }
            _ => {}
        }
    }

    pub(crate) fn tick(&mut self, now: u64) {
        self.ended.retain(|_, it| it.1 + MAX_EVENT_DELAY > now);
    }

    /// Forgets the ids of a segment that has ended.
    pub(crate) fn forget_ids(&mut self) {
        self.ended.clear();
    }

    /// `None` if the thread was not recorded at that time.
    pub(crate) fn find(
        &self,
        inner_tid: u32,
        time: u64,
        InstanceContext { pid, session, .. }: &mut InstanceContext,
    ) -> Option<ThreadId> {
        let (pid, tids) = (*pid, self.tids.as_ref());
        let tid = tids.map_or(inner_tid, |tids| tids.get(&inner_tid).copied().unwrap_or_default());
        session.was_enabled(time, pid, Some(tid)).then_some(())?;
        let recorder = session.recorder();
        let tid_if_alive = if recorder.has_thread(pid, tid) { tid } else { 0 };
        let thread = self.ended.get(&tid).map(|it| it.0);
        thread.or_else(|| recorder.thread(pid, tid_if_alive, time))
    }
}

fn with_inner_id(tid: u32) -> Option<(u32, u32)> {
    Some((proc::inner_id(tid)?, tid))
}

/// Writes collections whose times are on the monotonic clock, except those during a pause.
pub(crate) fn write_collections(
    mut list: Vec<Collection>,
    InstanceContext { pid, session, .. }: &mut InstanceContext,
) {
    list.retain(|it| session.was_enabled(it.start, *pid, None));
    let recorder = session.recorder();
    for it in &mut list {
        let pauses = it.pauses.iter_mut().flat_map(|(start, end)| [start, end]);
        pauses
            .chain([&mut it.start, &mut it.end])
            .for_each(|time| *time = recorder.relative(*time));
    }
    if !list.is_empty()
        && let Some(process) = recorder.process(*pid)
    {
        recorder.writer().add(Collections { process, list });
    }
}
