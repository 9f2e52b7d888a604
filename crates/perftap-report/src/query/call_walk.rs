//! Replays the calls that are in a scope.

use perftap_format::ThreadId;
use perftap_format::calls::CallVisitor;

use super::Scope;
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

pub(crate) fn walk(
    profile: &Profile,
    thread: ThreadId,
    scope: &Scope,
    visitor: &mut impl CallVisitor,
) {
    let records = profile.trace.records_from(thread, scope.from);
    profile.trace.walk((thread, profile.end_of(thread)), records, scope.from..scope.to, visitor);
}
