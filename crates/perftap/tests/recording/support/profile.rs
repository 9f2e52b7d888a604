//! A recording as the reading commands show it, with assertions against a workload's known results.

use std::ops::Range;

use serde_json::Value;

use super::steal::steal_time_between;
use super::{Finished, MS, is_within};

pub struct Profile {
    /// Each begins with its process.
    stacks: Vec<(Vec<String>, u64)>,
    pub summary: Value,
    /// The steal time during the recording, if the weights are times.
    pub steal_time: u64,
}

impl Profile {
    pub(super) fn new(folded: &str, summary: Value) -> Self {
        let stack = |line: &str| {
            let (frames, weight) = line.rsplit_once(' ').unwrap();
            (frames.split(';').map(String::from).collect(), weight.parse().unwrap())
        };
        let time = |key: &str| summary[key].as_str()?.parse().ok();
        let range = time("from_time").zip(time("to_time"));
        let range = range.filter(|_| summary["unit"] == "nanoseconds");
        let steal_time = range.map_or(0, |(from, to)| steal_time_between(from, to));
        let profile = Self { stacks: folded.lines().map(stack).collect(), summary, steal_time };
        assert_eq!(profile.summary["total"], profile.total());
        profile
    }

    pub fn total(&self) -> u64 {
        self.weight(|_| true)
    }

    pub fn weight(&self, predicate: impl Fn(&[String]) -> bool) -> u64 {
        self.stacks.iter().filter(|(frames, _)| predicate(frames)).map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that hold these frames, written `a;b`, one directly beneath the
    /// other.
    pub fn under(&self, path: &str) -> u64 {
        let path: Vec<&str> = path.split(';').collect();
        self.weight(|frames| frames.windows(path.len()).any(|window| window == path))
    }

    /// The weight of the stacks with a frame that has this in its name.
    pub fn weight_matching(&self, part: &str) -> u64 {
        self.weight(|frames| frames.iter().any(|frame| frame.contains(part)))
    }

    pub fn quality(&self, figure: &str) -> u64 {
        self.summary["quality"][figure].as_u64().unwrap()
    }

    pub fn is_partial(&self) -> bool {
        self.summary["quality"]["partial"].as_bool().unwrap()
    }

    pub fn notices(&self) -> String {
        self.summary["quality"]["notices"].to_string()
    }

    /// At least 99% of the stacks reach their root, and no sample is lost.
    #[track_caller]
    pub fn assert_complete_stacks(&self) {
        assert!(self.under("[truncated]") * 100 <= self.quality("sampled"), "{self}");
        assert_eq!((self.quality("lost"), self.is_partial()), (0, false), "{self}");
    }

    /// Each function's share of their sum is within 3 points of what the workload measured.
    #[track_caller]
    pub fn assert_split(&self, truth: &Finished, functions: &[&str]) {
        let all: u64 = functions.iter().map(|function| truth.figure(function)).sum();
        // The workload's clocks leave out its start, its end and its runtime's own threads.
        let total: u64 = functions.iter().map(|function| self.under(function)).sum();
        assert!(self.times_agree(total, all), "{total}, not {all}, in\n{self}");
        for function in functions {
            let (seen, truth) = (self.under(function), truth.figure(function));
            assert!(
                self.shares_agree((seen, total), (truth, all)),
                "{function}: {truth} of {all} in\n{self}"
            );
        }
    }

    /// Whether the stacks with this path hold the CPU time that the workload measured.
    pub fn has_time(&self, path: &str, truth: u64) -> bool {
        self.times_agree(self.under(path), truth)
    }

    #[track_caller]
    pub fn assert_time(&self, path: &str, truth: u64) {
        assert!(
            self.has_time(path, truth),
            "{path}: {}, not {truth}, in\n{self}",
            self.under(path)
        );
    }

    /// Like [`assert_near`], for a time that the workload measured.
    #[track_caller]
    pub fn assert_time_near(&self, seen: u64, truth: u64, percent: u64) {
        assert!(
            seen > 0 && is_within(seen.abs_diff(truth), truth * percent / 100, self.steal_time),
            "{seen} is not within {percent}% of {truth} in\n{self}"
        );
    }

    /// The same, for limits that are not symmetric.
    #[track_caller]
    pub fn assert_time_in(&self, seen: u64, range: Range<u64>) {
        let error = seen.abs_diff(seen.clamp(range.start, range.end));
        assert!(
            seen > 0 && is_within(error, 0, self.steal_time),
            "{seen} is not in {range:?} in\n{self}"
        );
    }

    fn times_agree(&self, seen: u64, truth: u64) -> bool {
        // The workload's clock includes its time in the kernel, which a plain user cannot sample.
        let error = truth.abs_diff(truth.clamp(seen, seen + self.quality("kernel_unsampled")));
        seen > 0 && is_within(error, truth / 12 + 10 * MS, self.steal_time)
    }

    fn shares_agree(&self, (seen, of): (u64, u64), (truth, all): (u64, u64)) -> bool {
        let expected = (u128::from(of) * u128::from(truth) / u128::from(all)) as u64;
        of > 0 && is_within(seen.abs_diff(expected), of * 3 / 100, self.steal_time)
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        for (frames, weight) in stacks.iter().take(20) {
            let mut frames = frames.clone();
            frames.dedup();
            writeln!(out, "{weight:>12} {}", frames.join(";"))?;
        }
        write!(out, "{:>12} in all; {}", self.total(), self.summary["quality"])
    }
}

/// Two shares, each given as (part, total), are within 3 percentage points.
#[track_caller]
pub fn assert_share(seen: (u64, u64), truth: (u64, u64), profile: &Profile) {
    assert!(profile.shares_agree(seen, truth), "{seen:?} is not the share {truth:?} in\n{profile}");
}

/// For counts, and for two figures of one clock. A time that the workload measured needs
/// [`Profile::assert_time_near`].
///
/// A `truth` of 0 fails, since two figures of an empty profile would otherwise agree.
#[track_caller]
pub fn assert_near(seen: u64, truth: u64, percent: u64, profile: &Profile) {
    assert!(
        truth > 0 && seen.abs_diff(truth) * 100 <= truth * percent,
        "{seen} is not within {percent}% of {truth} in\n{profile}"
    );
}
