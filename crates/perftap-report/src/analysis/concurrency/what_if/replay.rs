//! Replays the graph for many changes at once.
//!
//! Each thread carries how much earlier it gets to its present point under each change. Its own steps add
//! to that. At the end of a wait it can be no further ahead than its waker, nor than if it had not waited.

use perftap_format::{Nanos, ThreadId};

use super::graph::{Action, Graph};
use super::groups::{Group, Groups};
use super::timelines::Timelines;

pub(super) const MAX_CHANGES: usize = 64;
/// A chain of wake-ups at one instant is followed this far.
const MAX_DEPTH: usize = 64;

/// A number for each change.
pub(super) type PerChange = [f64; MAX_CHANGES];

#[derive(Clone)]
struct Thread {
    saved: PerChange,
    /// Of the children that have exited: the least of each one's savings minus the time of its exit.
    exited: Option<Box<PerChange>>,
    /// Its first step that is not done, and how far it has come.
    step: usize,
    time: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Start,
    Exit,
    WakeUp,
}

pub(super) struct Replay<'a> {
    graph: &'a Graph,
    timelines: &'a Timelines,
    /// The share of each label's time that each change saves.
    savings: &'a [[f32; MAX_CHANGES]],
    threads: Vec<Thread>,
}

impl<'a> Replay<'a> {
    pub(super) fn run(
        graph: &'a Graph,
        timelines: &'a Timelines,
        groups: &Groups,
        savings: &'a [[f32; MAX_CHANGES]],
    ) -> Self {
        let thread = Thread { saved: [0.0; MAX_CHANGES], exited: None, step: 0, time: 0 };
        let threads = vec![thread; timelines.threads.len()];
        let mut replay = Self { graph, timelines, savings, threads };
        let mut events = Vec::new();
        for (thread, timeline) in timelines.iter() {
            let waits = graph.steps[thread.index()].iter();
            let waits = waits.filter(|it| matches!(it.action, Action::Follow { .. }));
            events.extend(waits.map(|it| (it.end, Event::WakeUp, thread)));
            if timeline.creator.is_some_and(|it| groups.are_connected(it, thread)) {
                let lifetime = timeline.lifetime();
                events.extend([
                    (lifetime.start, Event::Start, thread),
                    (lifetime.end, Event::Exit, thread),
                ]);
            }
        }
        events.sort_unstable();
        for (time, event, thread) in events {
            replay.handle(time, event, thread);
        }
        timelines.iter().for_each(|it| replay.advance(it.0, Nanos::MAX, 0));
        replay
    }

    /// The share of a group's time that each change saves.
    pub(super) fn gains(&self, group: &Group) -> PerChange {
        let mut least = [f64::MAX; MAX_CHANGES];
        for &thread in &group.workers {
            let slack = (group.period.end - self.timelines[thread].lifetime().end) as f64;
            limit(&mut least, &self.threads[thread.index()].saved, slack);
        }
        least.map(|it| it / group.observed)
    }

    fn handle(&mut self, time: Nanos, event: Event, thread: ThreadId) {
        match (event, self.timelines[thread].creator) {
            (Event::Start, Some(creator)) => {
                self.advance(creator, time, 0);
                self.threads[thread.index()].saved = self.threads[creator.index()].saved;
            }
            (Event::Exit, Some(creator)) => {
                self.advance(thread, time, 0);
                let saved = self.threads[thread.index()].saved;
                let exited = &mut self.threads[creator.index()].exited;
                limit(
                    exited.get_or_insert(Box::new([f64::MAX; MAX_CHANGES])),
                    &saved,
                    -(time as f64),
                );
            }
            _ => self.advance(thread, time, 0),
        }
    }

    fn advance(&mut self, id: ThreadId, until: Nanos, depth: usize) {
        let steps = &self.graph.steps[id.index()];
        while let Some(step) =
            steps.get(self.threads[id.index()].step).filter(|it| it.start < until)
        {
            let thread = &mut self.threads[id.index()];
            let end = step.end.min(until);
            let length = end.saturating_sub(step.start.max(thread.time)) as f64;
            (thread.time, thread.step) =
                (end.max(thread.time), thread.step + usize::from(end == step.end));
            match step.action {
                Action::Spend(label) => {
                    let shares = thread.saved.iter_mut().zip(&self.savings[label as usize]);
                    shares.for_each(|(saved, &share)| *saved += length * f64::from(share));
                }
                Action::Unfinished | Action::Spin => {
                    thread.saved.iter_mut().for_each(|it| *it += length)
                }
                Action::Follow { waker, is_barrier } if end == step.end => {
                    self.follow(id, waker, step.end - step.start, step.end, is_barrier, depth)
                }
                Action::Follow { .. } | Action::Unobserved => {}
            }
            if end < step.end {
                break;
            }
        }
    }

    fn follow(
        &mut self,
        id: ThreadId,
        waker: ThreadId,
        length: Nanos,
        end: Nanos,
        is_barrier: bool,
        depth: usize,
    ) {
        if depth < MAX_DEPTH {
            self.advance(waker, end, depth + 1);
        }
        let is_join = self.timelines[waker].is_ending(end);
        let mut saved = self.threads[waker.index()].saved;
        let thread = &mut self.threads[id.index()];
        limit(&mut saved, &thread.saved, length as f64);
        // It would also have waited for the children that it has joined without blocking.
        if let Some(exited) = thread.exited.as_ref().filter(|_| is_join) {
            limit(&mut saved, exited, end as f64);
        }
        thread.saved = saved;
        if is_barrier {
            self.threads[waker.index()].saved = saved;
        }
    }
}

fn limit(values: &mut PerChange, bounds: &PerChange, offset: f64) {
    values.iter_mut().zip(bounds).for_each(|(value, bound)| *value = value.min(bound + offset));
}
