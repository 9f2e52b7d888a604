//! Reconciles the samples with the kernel's CPU time accounting, and finds the time that they
//! missed.
//!
//! Each process has a balance: the CPU time that it used while collection was enabled, minus the
//! weight of its samples. A balance that noise cannot explain becomes a gap in the recording. The
//! CPU clock of a process that is reaped between two readings is gone, but its total is added to
//! its parent's `cutime` and `cstime`.

#[cfg(test)]
mod tests;
mod usage;

use std::ops::Range;

use perftap_capture::LossFlags;
use perftap_format::GapCause;
use rustc_hash::FxHashMap;
use usage::Time;
pub(crate) use usage::Usage;

/// How far the CPU clock of a running thread may lag: a scheduler tick.
const CLOCK_LAG: u64 = 5_000_000;

/// The granularity of the time of reaped children: a tick each for user and system time.
const REAPED_STEP: u64 = 20_000_000;

/// How far the samples may exceed the CPU clocks. Any more is discarded, so that it cannot hide a
/// later gap.
const MAX_SAMPLE_SURPLUS: i64 = 100_000_000;

/// What the sampler can observe.
#[derive(Clone, Copy)]
pub(crate) struct SamplerCoverage {
    /// The CPU time that a sample stands for; `None` if the event is not the CPU.
    pub(crate) sample_time: Option<u64>,
    pub(crate) kernel: bool,
    /// Whether threads have no sampling event of their own, so that which ones a tick hits is
    /// random.
    pub(crate) is_system_wide: bool,
}

/// Whether a process's collection was enabled throughout a period.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    On,
    Off,
    /// On for some of its threads, or for some of the time. Its clock then says nothing about the
    /// samples.
    Partial,
}

/// One process's CPU time and gaps in one period.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct PeriodUsage {
    pub(crate) pid: u32,
    pub(crate) cpu_time: u64,
    pub(crate) system_time: u64,
    /// The CPU time to add to its samples of context switches.
    pub(crate) switch_time: u64,
    pub(crate) gaps: Vec<(GapCause, u64)>,
    /// The start of this period, or of an earlier one if most of the gaps accumulated since then.
    pub(crate) gaps_since: u64,
}

#[derive(Default)]
struct ProcessAccount {
    /// The order of opening: parents come before their children.
    number: u64,
    usage: Usage,
    /// Samples since `usage` was read.
    sampled: u64,
    balance: i64,
    /// How much of that this period's samples have taken.
    corrected: i64,
    /// System time that has not been attributed to a gap yet.
    system: u64,
    /// The part of its children's time that their own accounts have covered, until it shows in
    /// `usage`.
    children_covered: Time,
    children_newly_covered: u64,
    /// For how many more periods the time of reaped children includes some that was not to be
    /// sampled.
    children_unusable: u32,
    /// Whether threads or children started or exited since the last gap.
    churn: bool,
    /// How many did in this period.
    new_tasks: u64,
    /// The most that can be added to this period's samples of context switches.
    max_switch_time: u64,
}

#[derive(Default)]
pub(crate) struct CpuAccounting {
    accounts: FxHashMap<u32, ProcessAccount>,
    /// With `--all`, the time of reaped children includes what they used before the session.
    pub(crate) ignores_children: bool,
    opened: u64,
    /// The balance of closed accounts that had no parent account to merge into.
    closed_balance: i64,
    /// The losses since the last gap, or since the samples last matched the CPU time.
    loss: LossFlags,
    /// The start of the first period after that; `None` if it has not been reconciled yet.
    short_since: Option<u64>,
    total: Time,
}

pub(crate) type UsageReadings = Vec<(u32, Option<Usage>)>;

impl CpuAccounting {
    /// Opens an account that starts from `usage`. That of a new child is all zeros but for its
    /// parent.
    pub(crate) fn open(&mut self, pid: u32, usage: Usage) {
        self.opened += 1;
        self.churn(usage.parent);
        self.accounts.insert(
            pid,
            ProcessAccount { number: self.opened, usage, ..ProcessAccount::default() },
        );
    }

    /// Leaves out the CPU time that a process has used since its last reading.
    pub(crate) fn skip_to_now(&mut self, pid: u32) {
        let Some(account) = self.accounts.get_mut(&pid) else { return };
        // An exit is left for the next reading to find.
        if let Some(now) = Usage::read(pid, &account.usage).filter(|it| !it.has_exited) {
            account.usage.own = now.own;
        }
    }

    /// Closes the account of a detached process that keeps running.
    pub(crate) fn abandon(&mut self, pid: u32) {
        if let Some(account) = self.accounts.remove(&pid) {
            self.closed_balance += account.balance;
            self.ignore_children_of(account.usage.parent);
        }
    }

    /// Notes that a process has a child which is not sampled, and whose time it will inherit.
    pub(crate) fn ignore_children_of(&mut self, pid: u32) {
        self.accounts.entry(pid).and_modify(|account| account.children_unusable = u32::MAX);
    }

    pub(crate) fn usage(&self, pid: u32) -> Option<&Usage> {
        self.accounts.get(&pid).map(|account| &account.usage)
    }

    pub(crate) fn sampled(&mut self, pid: u32, cpu_time: u64) {
        self.accounts.entry(pid).and_modify(|account| account.sampled += cpu_time);
    }

    /// The weight for a process's next sample, which takes a part of its balance.
    ///
    /// A tick misses the time of wake-ups, and charges interrupts to whoever runs. On a machine that
    /// switches often, that moves several percent between programs, and nothing else measures it at a
    /// low rate. The steps are few, so that the weights compress well.
    pub(crate) fn corrected_weight(&mut self, pid: u32, weight: u64) -> u64 {
        let Some(account) = self.accounts.get_mut(&pid) else { return weight };
        let step = (weight / 16).max(1) as i64;
        let correction = ((account.balance - account.corrected) / 8 / step).clamp(-4, 4) * step;
        account.corrected += correction;
        weight.saturating_add_signed(correction)
    }

    pub(crate) fn sampled_switches(&mut self, pid: u32, max_cpu_time: u64) {
        self.accounts.entry(pid).and_modify(|account| account.max_switch_time += max_cpu_time);
    }

    pub(crate) fn churn(&mut self, pid: u32) {
        self.accounts.entry(pid).and_modify(ProcessAccount::churn);
    }

    pub(crate) fn note(&mut self, loss: LossFlags) {
        self.loss |= loss;
    }

    pub(crate) fn cpu_time(&self) -> u64 {
        self.total.total
    }

    pub(crate) fn user_share(&self) -> f64 {
        1.0 - self.total.system as f64 / self.total.total.max(1) as f64
    }

    /// Reads the clocks, parents first: a child that is still there is then not in its parent's
    /// figure.
    pub(crate) fn read(&self) -> UsageReadings {
        let mut accounts: Vec<_> = self.accounts.iter().collect();
        accounts.sort_unstable_by_key(|(_, account)| account.number);
        accounts.into_iter().map(|(&pid, it)| (pid, Usage::read(pid, &it.usage))).collect()
    }

    /// Ends a period. The readings must be taken before its last samples are read, so that samples
    /// still in the buffers are not mistaken for a gap.
    pub(crate) fn reconcile(
        &mut self,
        readings: UsageReadings,
        period: Range<u64>,
        sampler_coverage: SamplerCoverage,
        coverage: impl Fn(u32) -> Coverage,
    ) -> Vec<PeriodUsage> {
        let (mut period_usages, length) = (Vec::new(), period.end - period.start);
        let carried = self.net_balance();
        let short_since = *self.short_since.get_or_insert(period.start);
        for (pid, usage) in readings.into_iter().rev() {
            let used = match usage {
                Some(mut usage) => {
                    if self.ignores_children {
                        usage.reaped = Time::default();
                    }
                    self.accounts.get_mut(&pid).map(|it| it.add_usage(usage, coverage(pid)))
                }
                None => self.merge_into_parent(pid, coverage(pid)),
            };
            let Time { total, system } = used.unwrap_or_default();
            let system_time = system.min(total);
            self.total = self.total + Time { total, system: system_time };
            period_usages.push(PeriodUsage {
                pid,
                cpu_time: total,
                system_time,
                ..PeriodUsage::default()
            });
        }
        if let Some(sample_time) = sampler_coverage.sample_time {
            // Only a per-thread event misses the time before its first period expires.
            self.charge_switches(
                &mut period_usages,
                if sampler_coverage.is_system_wide { 0 } else { sample_time },
            );
            let busy_cpus =
                period_usages.iter().map(|it| it.cpu_time).sum::<u64>() / length.max(CLOCK_LAG);
            let noise = (CLOCK_LAG + sample_time).saturating_mul(busy_cpus + 1);
            // Three standard deviations, assuming that every time slice is shorter than the
            // sampling period.
            let sampling_error = 3.0 * (self.total.total as f64 * sample_time as f64).sqrt();
            let has_sampling_error =
                sampler_coverage.is_system_wide && !self.loss.overrun && !self.loss.sideband_lost;
            let noise =
                noise.saturating_add(if has_sampling_error { sampling_error as u64 } else { 0 });
            let has_built_up = 2 * carried > self.net_balance();
            let since = if has_built_up { short_since } else { period.start };
            period_usages.iter_mut().for_each(|period_usage| period_usage.gaps_since = since);
            self.find_gaps(&mut period_usages, noise, sampler_coverage.kernel);
        }
        period_usages.retain(|it| it.cpu_time > 0 || it.switch_time > 0 || !it.gaps.is_empty());
        period_usages
    }

    /// Gives the samples of context switches the shortfall that nothing else explains. Each new
    /// task explains up to `per_new_task`.
    fn charge_switches(&mut self, period_usages: &mut [PeriodUsage], per_new_task: u64) {
        let LossFlags { overrun, throttled, uncovered, sideband_lost } = self.loss;
        let has_other_cause = overrun || throttled || uncovered || sideband_lost;
        let mut shortfall = if has_other_cause { 0 } else { self.net_balance().max(0) as u64 };
        for period_usage in period_usages {
            let Some(account) = self.accounts.get_mut(&period_usage.pid) else { continue };
            let explained = std::mem::take(&mut account.new_tasks).saturating_mul(per_new_task);
            let own = (account.balance.max(0) as u64).saturating_sub(explained);
            let time = own.min(shortfall).min(std::mem::take(&mut account.max_switch_time));
            account.balance -= time as i64;
            shortfall -= time;
            period_usage.switch_time = time;
        }
    }

    fn net_balance(&self) -> i64 {
        self.closed_balance + self.accounts.values().map(|it| it.balance).sum::<i64>()
    }

    /// Closes the account of a process that has been reaped. Its last samples replace the final
    /// reading.
    fn merge_into_parent(&mut self, pid: u32, coverage: Coverage) -> Option<Time> {
        let account = self.accounts.remove(&pid)?;
        let last = Time { total: account.sampled, system: 0 };
        let Some(parent) = self.accounts.get_mut(&account.usage.parent) else {
            self.closed_balance += account.balance;
            return Some(last);
        };
        let covered = account.usage.own + account.usage.reaped + account.children_covered + last;
        parent.children_covered = parent.children_covered + covered;
        parent.children_newly_covered += covered.total;
        parent.balance += account.balance;
        parent.system += account.system;
        parent.churn();
        let unusable = if coverage == Coverage::On { account.children_unusable.min(2) } else { 2 };
        parent.children_unusable = parent.children_unusable.max(unusable);
        Some(last)
    }

    /// Only the sum over all processes shows a gap: by chance, one process gets samples for time
    /// that another used.
    fn find_gaps(
        &mut self,
        period_usages: &mut [PeriodUsage],
        noise: u64,
        kernel_is_sampled: bool,
    ) {
        let net = self.net_balance();
        self.closed_balance += (-MAX_SAMPLE_SURPLUS.max(noise as i64) - net).max(0);
        if net <= noise as i64 {
            if net <= 0 {
                (self.loss, self.short_since) = (LossFlags::default(), None);
            }
            return;
        }
        let loss = std::mem::take(&mut self.loss);
        self.short_since = None;
        let balance = |pid| self.accounts.get(&pid).map_or(0, |account| account.balance);
        period_usages.sort_by_key(|period_usage| std::cmp::Reverse(balance(period_usage.pid)));
        let mut unexplained = net;
        for period_usage in period_usages {
            let Some(account) = self.accounts.get_mut(&period_usage.pid) else { continue };
            let gap = account.balance.min(unexplained);
            if gap > 0 {
                unexplained -= gap;
                period_usage.gaps = account.attribute_gap(gap as u64, loss, kernel_is_sampled);
            }
        }
    }
}

impl ProcessAccount {
    fn churn(&mut self) {
        self.churn = true;
        self.new_tasks += 1;
    }

    fn add_usage(&mut self, now: Usage, coverage: Coverage) -> Time {
        let before = std::mem::replace(&mut self.usage, now);
        let reaped = now.reaped.saturating_sub(before.reaped);
        let mut children = reaped.saturating_sub(self.children_covered);
        // Time that has not appeared by the next period never will: some parents have the kernel
        // reap their children.
        let may_yet_show = std::mem::take(&mut self.children_newly_covered) + REAPED_STEP;
        let Time { total, system } = self.children_covered.saturating_sub(reaped);
        self.children_covered =
            Time { total: total.min(may_yet_show), system: system.min(may_yet_show) };
        if self.children_unusable > 0 {
            self.children_unusable -= 1;
            children = Time::default();
        }
        let sampled = std::mem::take(&mut self.sampled);
        self.corrected = 0;
        let used = match coverage {
            Coverage::On => now.own.saturating_sub(before.own) + children,
            Coverage::Off | Coverage::Partial => Time { total: sampled, system: 0 },
        };
        self.balance += used.total as i64 - sampled as i64;
        self.system += used.system;
        used
    }

    fn attribute_gap(
        &mut self,
        gap: u64,
        loss: LossFlags,
        kernel_is_sampled: bool,
    ) -> Vec<(GapCause, u64)> {
        let other_cause = match loss {
            LossFlags { overrun: true, .. } => Some(GapCause::Lost),
            LossFlags { throttled: true, .. } => Some(GapCause::Throttled),
            LossFlags { uncovered: true, .. } | LossFlags { sideband_lost: true, .. } => {
                Some(GapCause::Unsampled)
            }
            _ => self.churn.then_some(GapCause::Unsampled),
        };
        // The kernel's split into user and system time is rough, so it is used only where it is
        // needed.
        let in_kernel = match other_cause {
            _ if kernel_is_sampled => 0,
            None => gap,
            Some(_) => gap.min(self.system),
        };
        self.balance -= gap as i64;
        self.system = self.system.saturating_sub(in_kernel);
        self.churn = false;
        let parts = [
            (GapCause::Kernel, in_kernel),
            (other_cause.unwrap_or(GapCause::Unsampled), gap - in_kernel),
        ];
        parts.into_iter().filter(|&(_, weight)| weight > 0).collect()
    }
}
