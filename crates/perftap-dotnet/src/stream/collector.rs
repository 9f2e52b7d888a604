//! Makes collections of the collector's steps, each with the pauses that it caused.
//!
//! A blocking collection lies within one pause. A background one has a few short pauses, names its
//! survivors in the last of them, and may have blocking collections of the young run meanwhile.

use perftap_format::{Collection, Generation};
use rustc_hash::FxHashMap;

use super::events::Step;
use super::objects::Objects;
use crate::News;

#[derive(Default)]
pub(super) struct Collector {
    pub(super) objects: Objects,
    /// Since when each thread has been trying to stop the others.
    suspending: FxHashMap<u32, u64>,
    paused: Option<u64>,
    restarted: u64,
    blocking: Option<Collection>,
    background: Option<Collection>,
    has_background_survivors: bool,
    /// The collection whose sizes or pause are still due.
    ended: Option<Collection>,
}

impl Collector {
    pub(super) fn apply(&mut self, step: Step, time: u64, tid: u32, news: &mut Vec<News>) {
        match step {
            Step::Suspending { is_for_collector: true } => drop(self.suspending.insert(tid, time)),
            Step::Suspending { is_for_collector: false } => {}
            // A thread may have had to wait for the end of another's pause.
            Step::Suspended => {
                self.paused = self.suspending.remove(&tid).map(|since| since.max(self.restarted))
            }
            Step::Start { number, depth, reason, is_background } => {
                let start = self.paused.unwrap_or(time);
                let collection = Collection {
                    number,
                    generation: Generation::ALL[depth.min(2) as usize],
                    is_background,
                    reason: reason_for(reason).into(),
                    start,
                    end: start,
                    pauses: Vec::new(),
                    heap_bytes: 0,
                    survived_bytes: 0,
                };
                *if is_background { &mut self.background } else { &mut self.blocking } =
                    Some(collection);
            }
            Step::Survivors(runs) => {
                self.has_background_survivors |= self.blocking.is_none();
                let oldest = self.blocking.as_ref().map_or(Generation::Two, |it| it.generation);
                self.objects.spare(&runs, oldest);
            }
            Step::Region { generation, start, length } => {
                self.objects.add_region(generation, start, length)
            }
            Step::End { number } => {
                let blocking = self.blocking.take_if(|it| it.number == number);
                blocking.iter().for_each(|it| self.objects.sweep(it.generation, time, news));
                let ended = blocking.or_else(|| self.background.take_if(|it| it.number == number));
                self.tell(news);
                self.ended = ended.map(|it| Collection { end: time.max(it.end), ..it });
            }
            Step::Sizes { heap, survived } => {
                if let Some(it) = &mut self.ended {
                    (it.heap_bytes, it.survived_bytes) = (heap, survived);
                }
                if self.ended.as_ref().is_some_and(|it| it.is_background) {
                    self.tell(news);
                }
            }
            Step::Restarting => self.restart(time, news),
        }
    }

    /// Starts afresh after events were lost.
    pub(super) fn lose_track(&mut self, time: u64, news: &mut Vec<News>) {
        self.objects.forget(time, news);
        *self = Self { objects: std::mem::take(&mut self.objects), ..Self::default() };
    }

    fn restart(&mut self, time: u64, news: &mut Vec<News>) {
        if std::mem::take(&mut self.has_background_survivors) {
            self.objects.sweep(Generation::Two, time, news);
        }
        self.restarted = time;
        let cause = self.ended.as_mut().or(self.background.as_mut());
        if let Some((since, it)) = self.paused.take().zip(cause)
            && (it.start..=time).contains(&since)
        {
            it.pauses.push((since, time));
            it.end = it.end.max(time);
        }
        self.tell(news);
    }

    fn tell(&mut self, news: &mut Vec<News>) {
        news.extend(self.ended.take().map(News::Collected));
    }
}

fn reason_for(code: u32) -> &'static str {
    match code {
        0 => "allocation",
        4 => "large allocation",
        1 | 7 | 10 => "induced",
        2 | 9 | 11 | 13 => "low memory",
        5 | 6 => "out of space",
        _ => "other",
    }
}
