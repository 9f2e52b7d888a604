//! Recordings with an index whose blocks are small enough for a test.

use perftap_format::index::IndexLimits;
use perftap_format::*;

use crate::recording::{MS, Recording};
use crate::simulation::bare;

const LIMITS: IndexLimits =
    IndexLimits { unindexed: 200, block: 400, per_sum: 1, window: 200, calls_size: 1 };
pub const LENGTH: u64 = 20_000;
/// As in a session, each chunk has this much time, and an open interval continues in the next.
const FLUSH_PERIOD: Nanos = 100 * MS;

/// The same recording, with an index of small blocks.
pub fn indexed(bytes: &[u8]) -> Vec<u8> {
    let (mut samples, mut intervals, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for record in Reader::new(bytes).unwrap() {
        match record.unwrap() {
            Record::Samples(rows) => samples.extend(rows),
            Record::Intervals(rows) => intervals.extend(rows),
            other => others.push(other),
        }
    }
    let end = others.pop().filter(|it| matches!(it, Record::End(_))).unwrap();
    let mut chunks =
        vec![(Vec::new(), Vec::new()); (end.latest_time() / FLUSH_PERIOD + 1) as usize];
    samples.into_iter().for_each(|it| chunks[(it.time / FLUSH_PERIOD) as usize].0.push(it));
    for mut rest in intervals {
        while let flush = (rest.start / FLUSH_PERIOD + 1) * FLUSH_PERIOD
            && flush < rest.end
            && !matches!(rest.state, State::Paused | State::Lost)
        {
            chunks[(rest.start / FLUSH_PERIOD) as usize].1.push(Interval { end: flush, ..rest });
            (rest.start, rest.onset) = (flush, Onset::Continued);
        }
        chunks[(rest.end.max(rest.start + 1) - 1) as usize / FLUSH_PERIOD as usize].1.push(rest);
    }
    let mut encoder = Encoder::with_limits(Vec::new(), LIMITS).unwrap();
    encoder.write(others);
    for (samples, mut intervals) in chunks {
        intervals.sort_by_key(|it| it.thread);
        encoder.write([Record::Samples(samples), Record::Intervals(intervals)]);
    }
    encoder.write([end]);
    encoder.finish().unwrap()
}

/// Six threads of two programs run, wait, are paused and get lost at random.
pub fn random_recording(mut it: Recording, has_waits: bool) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let processes = [it.process(10, "app"), it.process(20, "db")];
    let threads = [0, 1, 2, 3, 4, 5].map(|n| it.thread(processes[n % 2], 100 + n as u32, "worker"));
    let calls: [&[&str]; 4] = [
        &["main"],
        &["main", "parse"],
        &["main", "libc.so.6!write"],
        &["main", "libc.so.6!write", "[kernel]!copy"],
    ];
    let stacks = [&calls.map(|calls| it.stack(calls))[..], &[StackId::TRUNCATED]].concat();
    let categories = [
        WaitCategory::Synchronization,
        WaitCategory::Io,
        WaitCategory::Sleep,
        WaitCategory::Preempted,
    ];
    let waits =
        categories.map(|category| [0, 1].map(|n| it.writer.wait(bare(category, stacks[n]))));
    for thread in threads {
        let (mut start, mut onset) = (0, Onset::Earlier);
        while start < LENGTH * MS {
            let waker = Some(
                it.writer
                    .waker(Waker::Thread { thread: threads[random.usize(..6)], stack: stacks[1] }),
            );
            let (state, longest) = match random.u32(..2000) {
                0 | 3 => (State::Paused, 500 * MS),
                1 => (State::Lost, 50 * MS),
                2 => (State::Waiting { wait: waits[1][0], waker }, 3000 * MS),
                ..1000 => (State::Running { cpu: random.u32(..4) }, 8 * MS),
                _ => (
                    State::Waiting { wait: waits[random.usize(..4)][random.usize(..2)], waker },
                    4 * MS,
                ),
            };
            let end = (start + random.u64(..longest / 1000) * 1000).min(LENGTH * MS);
            if has_waits {
                it.writer.interval(Interval { start, end, thread, state, onset });
            }
            if has_waits && state == State::Paused && random.bool() {
                let (wait, time) = (waits[1][1], (end - start) / 2);
                let waits = vec![SummedWait { wait, waker, count: 100, time, longest: time / 9 }];
                it.writer.add(SummedWaits { thread, start, end, waits });
            }
            for time in
                (start..end).step_by(MS as usize).filter(|_| matches!(state, State::Running { .. }))
            {
                let (stack, weight) =
                    (stacks[random.usize(..stacks.len())], random.u64(MS / 2..2 * MS));
                it.writer.sample(Sample { time, thread, stack, weight, cpu: 0 });
            }
            let is_known = !matches!(state, State::Paused | State::Lost);
            (start, onset) = (end, if is_known { Onset::Seen } else { Onset::Earlier });
        }
    }
    it.gap(threads[0], 3000..3500, GapCause::Lost, 40 * MS);
    it.mark(7777, None, "half");
    indexed(&it.end(LENGTH))
}
