//! Builds each thread's lane from intervals, or from the sums that the file's index has of them.

use perftap_format as format;
use perftap_format::calls::share_within;
use perftap_format::index::IntervalIndex;
use perftap_format::{Nanos, Onset, State, SummedWaits};

use crate::model::{Interval, Lane, Profile, ThreadActivity, Times};

#[derive(Default)]
pub(super) struct LaneBuilder {
    lanes: Vec<Lane>,
    /// Each thread's latest interval, which the next may continue. It may be empty.
    open: Vec<Interval>,
    /// Each wait's activity, stored separately for cache locality.
    pub(super) activities: Vec<ThreadActivity>,
}

impl LaneBuilder {
    pub(super) fn add_thread(&mut self, start: Nanos) {
        self.lanes.push(Lane::default());
        self.open.push(Interval::lost(start, start));
    }

    pub(super) fn add_intervals(&mut self, rows: &[format::Interval]) {
        for rows in rows.chunk_by(|a, b| a.thread == b.thread) {
            let thread = rows[0].thread.index();
            let (lane, mut open) = (&mut self.lanes[thread], self.open[thread]);
            for row in rows {
                let next = interval(row, &self.activities, open.end);
                if row.onset == Onset::Continued
                    && next.start == open.end
                    && open.activity < ThreadActivity::Paused
                    && next.activity < ThreadActivity::Paused
                {
                    open =
                        Interval { start: open.start, began_earlier: open.began_earlier, ..next };
                } else {
                    close(lane, std::mem::replace(&mut open, next), next.start);
                }
            }
            self.open[thread] = open;
        }
    }

    /// Adds a block by its sums.
    pub(super) fn add_index(&mut self, index: &IntervalIndex) {
        let mut added = 0;
        for sums in &index.times {
            let row = sums.after_row as usize;
            self.add_intervals(&index.rows[std::mem::replace(&mut added, row + 1)..=row]);
            let (mut times, thread) = (Times::default(), index.rows[row].thread.index());
            times[ThreadActivity::Running] = sums.running;
            sums.waiting.iter().for_each(|&(category, _, time)| times[category.into()] += time);
            let start = self.open[thread].end;
            if start == index.rows[row].end {
                let end = start + times.total();
                let open = std::mem::replace(&mut self.open[thread], Interval::lost(end, end));
                close(&mut self.lanes[thread], open, start);
                self.lanes[thread].push_summed(start, times, sums.last_cpu);
            }
        }
        self.add_intervals(&index.rows[added..]);
    }

    /// Also sorts the sums of short waits, and keeps those that fit a pause.
    pub(super) fn finish(mut self, profile: &Profile, summed: &mut Vec<SummedWaits>) -> Vec<Lane> {
        for ((thread, lane), last) in
            (0..).map(format::ThreadId).zip(&mut self.lanes).zip(self.open)
        {
            let is_followed = profile.holds.waits && profile.threads[thread.index()].tid != 0;
            close(lane, last, if is_followed { profile.end_of(thread) } else { 0 });
        }
        summed.sort_by_key(|it| (it.thread, it.start));
        let (mut all, mut kept) = (std::mem::take(summed), Vec::new());
        for sums in all.chunk_by_mut(|a, b| a.thread == b.thread) {
            let (lane, starts) = (
                &mut self.lanes[sums[0].thread.index()],
                Vec::from_iter(sums.iter().map(|it| it.start)),
            );
            lane.fill_pauses(starts.iter().copied(), |pause| {
                let sums = &mut sums[starts.binary_search(&pause.start).ok()?];
                (sums.end == pause.end).then(|| {
                    let times = fit(sums, &self.activities);
                    kept.push(SummedWaits { waits: std::mem::take(&mut sums.waits), ..*sums });
                    times
                })
            });
        }
        *summed = kept;
        self.lanes
    }
}

/// The times of some sums, which are scaled down if they exceed their period.
fn fit(sums: &mut SummedWaits, activities: &[ThreadActivity]) -> Times {
    let (length, waited) = (sums.end - sums.start, sums.waits.iter().map(|it| it.time).sum());
    let mut times = Times::default();
    for it in &mut sums.waits {
        it.time = share_within(0..length, 0..length.max(waited), it.time);
        times[activities[it.wait.index()]] += it.time;
    }
    times[ThreadActivity::Running] = length - times.total();
    times
}

/// The part of a row that is not before `earliest`.
#[inline]
fn interval(row: &format::Interval, activities: &[ThreadActivity], earliest: Nanos) -> Interval {
    let (activity, detail, waker) = match row.state {
        State::Running { cpu } => (ThreadActivity::Running, cpu, None),
        State::Waiting { wait, waker } => (activities[wait.0 as usize], wait.0, waker),
        State::Paused => (ThreadActivity::Paused, 0, None),
        State::Lost => (ThreadActivity::Lost, 0, None),
    };
    let (start, end) = (row.start.max(earliest), row.end.max(earliest));
    Interval { start, end, activity, waker, began_earlier: row.onset != Onset::Seen, detail }
}

/// Adds an interval to its lane, and the time from its end to `next` as lost.
#[inline(always)]
fn close(lane: &mut Lane, interval: Interval, next: Nanos) {
    if interval.start < interval.end {
        lane.push(interval);
    }
    if interval.end < next {
        lane.push(Interval::lost(interval.end, next));
    }
}
