//! Replays the calls that are in a scope.

use perftap_format::ThreadId;
use perftap_format::calls::CallVisitor;

use super::{Scope, Selection};
use crate::model::{Profile, Trace};

/// A query replays up to this many bytes of moves, in about 50 ms, before it resorts to their sums.
pub(crate) const MAX_QUICK_REPLAY: usize = 10 << 20;

impl Trace {
    /// The threads of a scope that have calls.
    pub(crate) fn threads_in(&self, scope: &Scope) -> impl Iterator<Item = ThreadId> {
        let threads = (0..self.threads.len() as u32).map(ThreadId);
        threads.filter(|&it| scope.has_thread(it) && !self.threads[it.index()].is_empty())
    }
}

impl Selection<'_> {
    pub(crate) fn is_quick_to_replay(&self) -> bool {
        let (trace, scope) = (&self.profile.trace, &self.scope);
        let blocks = trace.threads_in(scope).flat_map(|it| &trace.index.threads[it.index()].blocks);
        let selected = blocks.filter(|it| scope.overlaps(it.period.start, it.period.end));
        selected.map(|it| it.size).sum::<usize>() <= MAX_QUICK_REPLAY
    }
}

pub(crate) fn walk(
    profile: &Profile,
    thread: ThreadId,
    scope: &Scope,
    visitor: &mut impl CallVisitor,
) {
    let records = profile.trace.records_from(thread, scope.from);
    profile.trace.walk((thread, profile.end_of(thread)), records, scope.from..scope.to, visitor);
}
