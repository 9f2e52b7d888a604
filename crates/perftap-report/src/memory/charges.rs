//! The metrics of memory mode. Each looks at the blocks that were allocated within the scope.

use perftap_format::Nanos;

use super::{Fate, Heap, Life, Turn};
use crate::Metric;
use crate::query::{Charge, Scope};

impl Heap {
    /// Visits the lives that began in the scope, with their fates as of its end.
    #[inline]
    pub(crate) fn lives(&self, scope: &Scope, mut visit: impl FnMut(&Life, Fate)) {
        self.replay(|life, turn| match turn {
            Turn::Ended(fate, time, _) if scope.has_life(life) => {
                visit(life, if time >= scope.to { Fate::Alive } else { fate })
            }
            _ => {}
        });
    }

    /// The number of the change after which the most bytes were alive, its time, and those bytes.
    pub(crate) fn peak(&self, scope: &Scope) -> (u64, Nanos, u64) {
        let (mut live, mut peak) = (0, (0, 0, 0));
        self.replay(|life, turn| match turn {
            _ if !scope.has_life(life) => {}
            Turn::Born => {
                live += life.bytes;
                if live > peak.2 {
                    peak = (life.birth, life.born, live);
                }
            }
            Turn::Ended(..) => live -= life.bytes,
        });
        peak
    }
}

impl Scope {
    #[inline]
    fn has_life(&self, life: &Life) -> bool {
        self.has_time(life.born) && self.has_thread(life.thread)
    }
}

pub(crate) fn charges(heap: &Heap, metric: Metric, scope: &Scope, mut visit: impl FnMut(Charge)) {
    let mut charge = |&Life { born, thread, tip, .. }: &Life, weight| {
        visit(Charge { time: born, length: 0, thread, node: tip, weight, count: 1, sampled: true })
    };
    let peak = (metric == Metric::PeakBytes).then(|| heap.peak(scope).0);
    heap.replay(|life, turn| match (turn, metric) {
        _ if !scope.has_life(life) => {}
        (Turn::Born, Metric::Bytes) => charge(life, life.bytes),
        (Turn::Born, Metric::Allocations) => charge(life, life.count),
        (Turn::Ended(fate, time, _), Metric::LiveBytes)
            if fate == Fate::Alive || time >= scope.to =>
        {
            charge(life, life.bytes)
        }
        (Turn::Ended(_, _, end), _) if peak.is_some_and(|it| (life.birth..end).contains(&it)) => {
            charge(life, life.bytes)
        }
        _ => {}
    });
}
