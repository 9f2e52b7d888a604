//! Gives a trace its index: the file's, or else one that is built from all its calls.

use std::io;

use perftap_format::calls::{CallIndex, CallIndexer};
use perftap_format::{StackId, StackNode};

use crate::model::{CallCounter, StoredMoves, Trace};

pub(super) fn finish(
    trace: &mut Trace,
    stored: Option<CallIndex>,
    nodes: &[StackNode],
    all_leaf_stacks: &mut Vec<StackId>,
) -> io::Result<()> {
    trace.index = stored.map_or_else(|| build_index(trace, nodes), Ok)?;
    trace.index.renumber_stacks(|stack| trace.leaf_stacks.add(stack, all_leaf_stacks));
    trace.counters.iter_mut().for_each(CallCounter::sort);
    Ok(())
}

fn build_index(trace: &Trace, nodes: &[StackNode]) -> io::Result<CallIndex> {
    let mut indexer = CallIndexer::default();
    let mut reader = trace.file.as_ref().map(|it| it.reader());
    for record in trace.threads.iter().flatten() {
        indexer.add(&*StoredMoves::read(record, reader.as_mut())?, nodes);
    }
    Ok(indexer.finish())
}
