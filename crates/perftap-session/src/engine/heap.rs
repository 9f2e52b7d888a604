//! Memory mode: writes the heap's steps, in step with the events and switches around them.

use std::collections::{BTreeMap, VecDeque};

use perftap_agent::trace::Yield;
use perftap_collect::proc;
use perftap_stacks::{Event, EventKind, HeapBook, HeapStep};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Session;

/// With this many steps in one harvest, the session does not rest before the next.
const BUSY: usize = 2000;
/// How often resident sizes are read.
const WEIGHING_PERIOD: u64 = 100_000_000;
/// An allocator may need twice what it hands out, and a process this much more for stacks and data.
const ALLOWANCE: u64 = 32 << 20;

#[derive(Default)]
pub(super) struct Heaps {
    book: HeapBook,
    waiting: VecDeque<std::vec::IntoIter<HeapStep>>,
    weighed: u64,
    /// For each process, its anonymous resident bytes when first seen, and the most since.
    resident: FxHashMap<u32, (u64, u64)>,
    /// The processes whose heap is told by their runtime.
    managed: FxHashSet<u32>,
}

impl Heaps {
    /// Takes the heap's part of a yield, and returns whether steps are coming quickly.
    pub(super) fn take_from(&mut self, found: &mut Yield) -> bool {
        found.steps.drain(..).for_each(|steps| self.book.count_dropped(steps.dropped));
        let mut skipped = BTreeMap::<_, Vec<_>>::new();
        for it in found.skipped.drain(..) {
            skipped.entry(it.module).or_default().push(format!("{} ({})", it.function, it.reason));
        }
        found.notices.extend(skipped.into_iter().map(|(module, functions)| {
            let functions = functions.join(", ");
            format!("Calls of these functions of {module} are unseen: {functions}.")
        }));
        let count: usize = found.heap.iter().map(Vec::len).sum();
        self.waiting.extend(found.heap.drain(..).map(Vec::into_iter));
        count > BUSY
    }
}

impl Session {
    /// Writes the steps that an event must come after.
    pub(super) fn heap_event(&mut self, &Event { time, pid, tid, ref kind }: &Event) {
        self.write_heap(time);
        let Some(heaps) = self.sources.heaps() else { return };
        match kind {
            EventKind::Exit if self.recorder.tids(pid) != [tid] => heaps.book.end_thread(),
            EventKind::Exit => self.end_heap(pid, time),
            EventKind::Exec(_) => {
                self.end_heap(pid, time);
                self.sources.heaps().map(|it| it.resident.insert(pid, (0, 0)));
            }
            _ => {}
        }
    }

    /// Writes every step up to a time.
    pub(super) fn write_heap(&mut self, until: u64) {
        let Some(Heaps { book, waiting, managed, .. }) = self.sources.heaps() else { return };
        while let Some(steps) = waiting.front_mut() {
            let due = steps.as_slice().partition_point(|step| step.time <= until);
            for step in steps.take(due).filter(|step| !managed.contains(&step.pid)) {
                let is_on = self.switches.is_on(step.pid, step.tid);
                self.samples += u64::from(book.apply(step, is_on, &mut self.recorder));
            }
            if steps.len() > 0 {
                break;
            }
            waiting.pop_front();
        }
    }

    pub(super) fn flush_heap(&mut self) {
        self.sources.heaps().into_iter().for_each(|it| it.book.write(self.recorder.writer()));
    }

    /// Reads how much memory the processes have, to hold it against what they were seen to allocate.
    pub(super) fn weigh_heaps(&mut self) {
        let Some(heaps) = self.sources.heaps() else { return };
        if self.now - heaps.weighed < WEIGHING_PERIOD {
            return;
        }
        heaps.weighed = self.now;
        let members = self.members.iter().filter(|(pid, _)| !heaps.managed.contains(pid));
        for (&pid, _) in members.filter(|(_, member)| !member.is_launching) {
            let field = proc::status_field(pid, "RssAnon").unwrap_or_default();
            let Ok(size) = field.trim_end_matches("kB").trim().parse::<u64>() else { continue };
            let (first, most) = heaps.resident.entry(pid).or_insert((size << 10, 0));
            *most = (size << 10).max(*most);
            // What it allocates during a pause is meant to go unseen.
            if !self.switches.is_process_on(pid) {
                *first = *most;
            }
        }
    }

    /// Keeps the agent out of a .NET process, or takes it out if it came in with the exec. It could not
    /// walk managed frames, and would count the collector's own mappings on top of the objects in them.
    pub(super) fn leave_heap_to_runtime(&mut self, pid: u32, time: u64) {
        if self.sources.heaps().is_some_and(|it| !it.managed.contains(&pid)) {
            self.sources.tracing.iter().for_each(|it| it.tracer.detach(pid));
            self.end_heap(pid, time);
            self.sources.heaps().map(|it| it.managed.insert(pid));
        }
    }

    /// Closes the books on a process.
    pub(super) fn end_heap(&mut self, pid: u32, time: u64) {
        self.write_heap(time);
        let Some(heaps) = self.sources.heaps() else { return };
        heaps.managed.remove(&pid);
        let grown = heaps.resident.remove(&pid).map_or(0, |it| it.1.saturating_sub(it.0));
        let seen = heaps.book.peak(pid);
        heaps.book.end_process(pid, self.recorder.relative(time), self.recorder.writer());
        heaps.book.write(self.recorder.writer());
        if grown > seen.saturating_mul(2).saturating_add(ALLOWANCE) {
            self.notice(format!(
                "About {} MiB of the memory of {} is unseen: its resident size grew by {} MiB, and its \
                 recorded blocks account for about {} MiB. It may have an allocator without symbols, or be \
                 filling memory that it had before.",
                (grown - seen) >> 20,
                self.named(pid),
                grown >> 20,
                seen >> 20
            ));
        }
    }
}
