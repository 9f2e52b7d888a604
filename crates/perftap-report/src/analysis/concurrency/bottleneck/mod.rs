//! A program's bottleneck: the top row of the [replay](super::WhatIf), in words.

mod cores;
mod idle;
mod parallelism;
mod sentences;
mod siblings;
mod tasks;

use self::parallelism::{Imbalance, WorkerKind};
use super::what_if::{CostKind, Gain, WhatIf};
use crate::Selection;
use crate::display::units::percent;
use crate::model::{FunctionKey, ThreadActivity, WaitReason};

/// The kinds of bottleneck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BottleneckKind {
    /// The code that runs.
    Cpu,
    /// A lock.
    Lock,
    /// Files, pipes or sockets.
    Io,
    /// A sleep that holds up work.
    Sleep,
    /// Page faults and memory mapping.
    Paging,
    /// A container's CPU quota.
    Quota,
    /// More threads want to run than there are free CPUs.
    Cores,
    /// One thread works while the others wait for it to hand out work.
    SerialPhase,
    /// Load imbalance: threads work in parallel, and some take longer.
    UnevenWork,
    /// No bottleneck: the threads mostly wait for work.
    Idle,
    /// The recording does not tell.
    Unknown,
}

/// What limits a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bottleneck {
    /// The kind of bottleneck.
    pub kind: BottleneckKind,
    /// The program's own function to look at, if one stands out.
    pub function: Option<FunctionKey>,
    /// The finding and its evidence, as a human-readable sentence.
    pub sentence: String,
}

const PREFIX: &str = "The bottleneck is ";
const UNKNOWN: &str = "The bottleneck cannot be told: ";

/// A smaller gain, in percent, explains too little.
const MIN_GAIN: f64 = 5.0;
/// A function stands out if it has this share of the gain from halving all CPU time.
const MIN_FUNCTION_SHARE: f64 = 0.2;
/// The gains, in percent, from halving the waits for a core at which they are named instead of the code,
/// and before an imbalance.
const CORE_GAINS: [f64; 2] = [12.5, 25.0];
/// Waits at barriers are an imbalance if they take this percentage of the threads' active time.
const MIN_BARRIER_PERCENT: f64 = 20.0;
/// With more than this percentage of the threads' time lost, there is no verdict.
const MAX_LOST_PERCENT: f64 = 50.0;

type Finding = (BottleneckKind, String);

/// The bottleneck of the selected time range and threads; `None` if they have no data.
pub fn bottleneck(selection: &Selection) -> Option<Bottleneck> {
    Bottleneck::of(selection, &WhatIf::of(selection))
}

impl BottleneckKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Lock => "lock",
            Self::Io => "io",
            Self::Sleep => "sleep",
            Self::Paging => "paging",
            Self::Quota => "quota",
            Self::Cores => "cores",
            Self::SerialPhase => "serial",
            Self::UnevenWork => "uneven",
            Self::Idle => "idle",
            Self::Unknown => "unknown",
        }
    }
}

impl Bottleneck {
    pub(crate) fn of(selection: &Selection, what_if: &WhatIf) -> Option<Self> {
        let times = selection.times();
        let known = times.total() - times[ThreadActivity::Paused];
        let lost = percent(times[ThreadActivity::Lost], known);
        if known == times[ThreadActivity::Lost] {
            return None;
        }
        let flat = what_if.gain_of(CostKind::Cpu) * MIN_FUNCTION_SHARE;
        let top = what_if.rows.first().filter(|it| it.percent >= flat);
        let verdict = Verdict { selection, what_if, top };
        let mut function = top.filter(|it| it.is_own).map(|it| it.function);
        let (kind, sentence) = match lost > MAX_LOST_PERCENT {
            true => {
                unknown(format!("{lost:.0}% of the threads' time was lost. Record fewer processes"))
            }
            false if selection.detailed_periods().is_empty() => unknown(
                "only the sums of short waits were recorded in this time. Choose a longer time, or record \
                 with --all-switches".into(),
            ),
            false => verdict.find(&mut function),
        };
        let has_function = !matches!(kind, BottleneckKind::Idle | BottleneckKind::Unknown);
        Some(Self { kind, function: function.filter(|_| has_function), sentence })
    }
}

fn unknown(why: String) -> Finding {
    (BottleneckKind::Unknown, format!("{UNKNOWN}{why}."))
}

struct Verdict<'a, 'p> {
    selection: &'a Selection<'p>,
    what_if: &'a WhatIf,
    /// The top row, if it stands out.
    top: Option<&'a Gain>,
}

impl Verdict<'_, '_> {
    fn find(&self, function: &mut Option<FunctionKey>) -> Finding {
        let (what_if, top_gain) = (self.what_if, self.top.map_or(0.0, |it| it.percent));
        if let Some(finding) = cores::quota(self.selection, what_if.usage) {
            return self.with_gain(finding);
        }
        if let Some(finding) = self.of_goroutines(function) {
            return finding;
        }
        let work_gain = top_gain.max(what_if.gain_of(CostKind::Cpu));
        let unknown_gain = what_if.gain_of(CostKind::Unknown);
        if let Some(finding) = self.without_wakers(function) {
            return finding;
        } else if unknown_gain > work_gain / 2.0 {
            return unknown(
                "the threads are often blocked, and the recording does not say whether for work, a \
                 lock or I/O. The eBPF collector records that"
                    .into(),
            );
        } else if let Some(finding) = self.idle(work_gain) {
            return finding;
        }
        let core_gain = what_if.gain_of(CostKind::Core);
        let shortage = cores::shortage(what_if.usage).filter(|_| core_gain >= CORE_GAINS[0]);
        if work_gain < MIN_GAIN && shortage.is_none() {
            return unknown(format!(
                "halving no function, nor all CPU time, would save {MIN_GAIN}% of the time. \
                 `--view critical-path` shows what the threads wait for"
            ));
        } else if let Some(top) = self.top.filter(|it| it.kind != CostKind::Cpu) {
            if top.kind == CostKind::Sleep && what_if.is_self_paced && !what_if.is_whole_run {
                return unknown(format!(
                    "the busiest thread mostly sleeps in {}, and nothing is seen to wait for it. \
                     If it has more to do, halving that sleep would save {top_gain:.0}% of the time",
                    self.place(top)
                ));
            }
            let shortage = shortage.filter(|_| core_gain > top_gain);
            let finding = shortage.unwrap_or_else(|| self.waiting(top));
            let is_unreleased = top.kind == CostKind::Lock && top.under_lock.is_none();
            return if is_unreleased { finding } else { self.with_gain(finding) };
        }
        let tasks = match self.is_go() {
            true => WorkerKind::Goroutines { is_awaited: self.is_awaited_by_creator() },
            false => WorkerKind::Threads,
        };
        let imbalance =
            |function| parallelism::imbalance(self.selection, &what_if.main_group, function, tasks);
        let imbalance = match self.top {
            Some(_) if shortage.is_some() && core_gain >= CORE_GAINS[1] => imbalance(None),
            Some(top) => imbalance(Some(top.function)),
            None => None,
        };
        let finding = self.cores_or_imbalance(shortage, imbalance.as_ref());
        self.with_gain(finding.or_else(|| self.barrier()).unwrap_or_else(|| self.cpu()))
    }

    /// Switch records alone still show when threads run at the same time.
    fn without_wakers(&self, function: &mut Option<FunctionKey>) -> Option<Finding> {
        if self.selection.profile.schedule.has_wakers() {
            return None;
        }
        let threads = Vec::from_iter(self.selection.lanes().map(|it| it.0));
        let imbalance = parallelism::imbalance(self.selection, &threads, None, WorkerKind::Threads);
        *function = imbalance.as_ref().map(|it| it.function).or(*function);
        let is_short = self.what_if.gain_of(CostKind::Core) >= CORE_GAINS[0];
        let shortage = cores::shortage(self.what_if.usage).filter(|_| is_short);
        self.cores_or_imbalance(shortage, imbalance.as_ref())
    }

    /// Threads that are starved of CPU gain little from a better balance.
    fn cores_or_imbalance(
        &self,
        shortage: Option<Finding>,
        imbalance: Option<&Imbalance>,
    ) -> Option<Finding> {
        let Some(Imbalance { kind, thread, alone_percent, function }) = imbalance else {
            return shortage;
        };
        let text = format!(
            "{}: for about {alone_percent:.0}% of the time only {} works, in {}.",
            if *kind == BottleneckKind::SerialPhase { "a serial phase" } else { "uneven work" },
            thread.map_or("one thread".into(), |it| format!(
                "thread {}",
                self.selection.profile.thread_label(it)
            )),
            self.name(*function)
        );
        Some(match shortage.filter(|_| self.what_if.gain_of(CostKind::Core) >= CORE_GAINS[1]) {
            Some((kind, first)) => (kind, format!("{first} Next comes {text}")),
            None => (*kind, format!("{PREFIX}{text}")),
        })
    }

    /// A different thread may be the last to reach a barrier each time, so that none is often alone.
    fn barrier(&self) -> Option<Finding> {
        let is_member = |thread| self.what_if.main_group.binary_search(&thread).is_ok();
        let barriers = self.selection.waits_by(|it, wait| {
            (wait.reason == WaitReason::Barrier && is_member(it.thread)).then_some(wait.resource)
        });
        let (time, times) =
            (barriers.iter().map(|it| it.1.time).sum::<u64>(), self.selection.times());
        let time = (time as f64 / self.selection.read_share()) as u64;
        let share =
            percent(time, time + times[ThreadActivity::Running] + times[ThreadActivity::Preempted]);
        let name = barriers.first()?.0.map(|it| self.selection.profile.schedule.resource_name(it));
        let name = name.map_or("a barrier".into(), |it| format!("the barrier `{it}`"));
        (share >= MIN_BARRIER_PERCENT).then(|| {
            let sentence = format!(
                "{PREFIX}uneven work: waiting at {name} takes {share:.1}% of the threads' time."
            );
            (BottleneckKind::UnevenWork, sentence)
        })
    }
}
