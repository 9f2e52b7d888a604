//! Checks the samples against the kernel's own account of CPU time, and finds what they missed.
//!
//! Each process is debited with the CPU time that it used while its collection was on, and credited
//! with its samples. A balance that noise cannot explain becomes a gap in the recording. A process that
//! ends between two readings takes its clock with it, but its parent inherits the total when it reaps it.

#[cfg(test)]
mod tests;
mod usage;

use std::ops::Range;

use perftap_collect::Trouble;
use perftap_format::GapCause;
use rustc_hash::FxHashMap;
use usage::Time;
pub(crate) use usage::Usage;

/// How old the clock of a running thread may be: a scheduler tick.
const CLOCK_LAG: u64 = 5_000_000;

/// The steps in which the kernel gives the time of reaped children: a tick each for user and system.
const REAPED_STEP: u64 = 20_000_000;

/// How far the samples may run ahead of the clocks before the lead is forgotten, so that it cannot
/// hide a later gap.
const LONGEST_LEAD: i64 = 100_000_000;

/// What the samples can see.
#[derive(Clone, Copy)]
pub(crate) struct Sight {
    /// The CPU time that a sample stands for; `None` if the event is not the CPU.
    pub(crate) sample_time: Option<u64>,
    pub(crate) kernel: bool,
    /// Whether it is chance which threads the ticks fall on, since no thread has an event of its own.
    pub(crate) is_by_chance: bool,
}

/// How a process's collection stood throughout a period.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Coverage {
    On,
    Off,
    /// On for some of its threads, or for some of the time. Its clock then says nothing about the samples.
    Partial,
}

/// One process's part in one period.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Statement {
    pub(crate) pid: u32,
    pub(crate) cpu_time: u64,
    pub(crate) system_time: u64,
    /// The CPU time to add to its samples of context switches.
    pub(crate) switch_time: u64,
    pub(crate) gaps: Vec<(GapCause, u64)>,
    /// The start of this period, or of an earlier one if most of them has built up since then.
    pub(crate) gaps_since: u64,
}

#[derive(Default)]
struct Account {
    /// Parents are opened before their children.
    number: u64,
    usage: Usage,
    /// Samples since `usage` was read.
    sampled: u64,
    balance: i64,
    /// Time in the kernel that no gap has been put down to yet.
    system: u64,
    /// The part of its children's time that their own accounts have covered, until it shows in `usage`.
    children_covered: Time,
    children_newly_covered: u64,
    /// For how many more periods the time of reaped children includes some that was not to be sampled.
    children_unusable: u32,
    /// Whether threads or children came or went since the last gap.
    churn: bool,
    /// How many did in this period.
    new_tasks: u64,
    /// The most that can be added to this period's samples of context switches.
    max_switch_time: u64,
}

#[derive(Default)]
pub(crate) struct Ledger {
    accounts: FxHashMap<u32, Account>,
    opened: u64,
    /// The balance of accounts that were closed without an heir.
    closed_balance: i64,
    /// Since the last gap, or since the samples last added up.
    trouble: Trouble,
    /// The start of the period after that, unless it is yet to come.
    short_since: Option<u64>,
    total: Time,
}

pub(crate) type Readings = Vec<(u32, Option<Usage>)>;

impl Ledger {
    /// Opens an account that starts from `usage`. That of a new child is all zeros but for its parent.
    pub(crate) fn open(&mut self, pid: u32, usage: Usage) {
        self.opened += 1;
        self.churn(usage.parent);
        self.accounts.insert(pid, Account { number: self.opened, usage, ..Account::default() });
    }

    /// Closes the account of a process that runs on unobserved.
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

    pub(crate) fn sampled_switches(&mut self, pid: u32, max_cpu_time: u64) {
        self.accounts.entry(pid).and_modify(|account| account.max_switch_time += max_cpu_time);
    }

    pub(crate) fn churn(&mut self, pid: u32) {
        self.accounts.entry(pid).and_modify(Account::churn);
    }

    pub(crate) fn note(&mut self, trouble: Trouble) {
        self.trouble |= trouble;
    }

    pub(crate) fn user_share(&self) -> f64 {
        1.0 - self.total.system as f64 / self.total.total.max(1) as f64
    }

    /// Reads the clocks, parents first: a child that is still there is then not in its parent's figure.
    pub(crate) fn read(&self) -> Readings {
        let mut accounts: Vec<_> = self.accounts.iter().collect();
        accounts.sort_unstable_by_key(|(_, account)| account.number);
        accounts.into_iter().map(|(&pid, it)| (pid, Usage::read(pid, &it.usage))).collect()
    }

    /// Closes a period. The readings must precede its last samples, so that samples which
    /// are still on their way are not taken for a gap.
    pub(crate) fn settle(
        &mut self,
        readings: Readings,
        period: Range<u64>,
        sight: Sight,
        coverage: impl Fn(u32) -> Coverage,
    ) -> Vec<Statement> {
        let (mut statements, length) = (Vec::new(), period.end - period.start);
        let carried = self.net_balance();
        let short_since = *self.short_since.get_or_insert(period.start);
        for (pid, usage) in readings.into_iter().rev() {
            let used = match usage {
                Some(usage) => self.accounts.get_mut(&pid).map(|it| it.debit(usage, coverage(pid))),
                None => self.bequeath(pid, coverage(pid)),
            };
            let Time { total, system } = used.unwrap_or_default();
            let system_time = system.min(total);
            self.total = self.total + Time { total, system: system_time };
            statements.push(Statement {
                pid,
                cpu_time: total,
                system_time,
                ..Statement::default()
            });
        }
        if let Some(sample_time) = sight.sample_time {
            // Only a thread's own event has a first period to run out.
            self.charge_switches(&mut statements, if sight.is_by_chance { 0 } else { sample_time });
            let busy_cpus =
                statements.iter().map(|it| it.cpu_time).sum::<u64>() / length.max(CLOCK_LAG);
            let noise = (CLOCK_LAG + sample_time).saturating_mul(busy_cpus + 1);
            // Three standard deviations, had every thread run for less than a period at a time.
            let by_chance = 3.0 * (self.total.total as f64 * sample_time as f64).sqrt();
            let is_chance = sight.is_by_chance && !self.trouble.overrun && !self.trouble.lost_track;
            let noise = noise.saturating_add(if is_chance { by_chance as u64 } else { 0 });
            let has_built_up = 2 * carried > self.net_balance();
            let since = if has_built_up { short_since } else { period.start };
            statements.iter_mut().for_each(|statement| statement.gaps_since = since);
            self.find_gaps(&mut statements, noise, sight.kernel);
        }
        statements.retain(|it| it.cpu_time > 0 || it.switch_time > 0 || !it.gaps.is_empty());
        statements
    }

    /// Gives the samples of context switches the shortfall that nothing else explains. Each new task
    /// explains up to `per_new_task`.
    fn charge_switches(&mut self, statements: &mut [Statement], per_new_task: u64) {
        let Trouble { overrun, throttled, uncovered, lost_track } = self.trouble;
        let has_other_cause = overrun || throttled || uncovered || lost_track;
        let mut shortfall = if has_other_cause { 0 } else { self.net_balance().max(0) as u64 };
        for statement in statements {
            let Some(account) = self.accounts.get_mut(&statement.pid) else { continue };
            let explained = std::mem::take(&mut account.new_tasks).saturating_mul(per_new_task);
            let own = (account.balance.max(0) as u64).saturating_sub(explained);
            let time = own.min(shortfall).min(std::mem::take(&mut account.max_switch_time));
            account.balance -= time as i64;
            shortfall -= time;
            statement.switch_time = time;
        }
    }

    fn net_balance(&self) -> i64 {
        self.closed_balance + self.accounts.values().map(|it| it.balance).sum::<i64>()
    }

    /// Closes the account of a process that has been reaped. Its last samples stand in for a last reading.
    fn bequeath(&mut self, pid: u32, coverage: Coverage) -> Option<Time> {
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

    /// Only the sum over all processes can tell a gap: by chance, one gets samples that another earned.
    fn find_gaps(&mut self, statements: &mut [Statement], noise: u64, kernel_is_sampled: bool) {
        let net = self.net_balance();
        self.closed_balance += (-LONGEST_LEAD.max(noise as i64) - net).max(0);
        if net <= noise as i64 {
            if net <= 0 {
                (self.trouble, self.short_since) = (Trouble::default(), None);
            }
            return;
        }
        let trouble = std::mem::take(&mut self.trouble);
        self.short_since = None;
        let balance = |pid| self.accounts.get(&pid).map_or(0, |account| account.balance);
        statements.sort_by_key(|statement| std::cmp::Reverse(balance(statement.pid)));
        let mut unexplained = net;
        for statement in statements {
            let Some(account) = self.accounts.get_mut(&statement.pid) else { continue };
            let gap = account.balance.min(unexplained);
            if gap > 0 {
                unexplained -= gap;
                statement.gaps = account.explain(gap as u64, trouble, kernel_is_sampled);
            }
        }
    }
}

impl Account {
    fn churn(&mut self) {
        self.churn = true;
        self.new_tasks += 1;
    }

    fn debit(&mut self, now: Usage, coverage: Coverage) -> Time {
        let before = std::mem::replace(&mut self.usage, now);
        let reaped = now.reaped.less(before.reaped);
        let mut children = reaped.less(self.children_covered);
        // What does not show by the next period never will: some parents have the kernel reap for them.
        let may_yet_show = std::mem::take(&mut self.children_newly_covered) + REAPED_STEP;
        let Time { total, system } = self.children_covered.less(reaped);
        self.children_covered =
            Time { total: total.min(may_yet_show), system: system.min(may_yet_show) };
        if self.children_unusable > 0 {
            self.children_unusable -= 1;
            children = Time::default();
        }
        let sampled = std::mem::take(&mut self.sampled);
        let used = match coverage {
            Coverage::On => now.own.less(before.own) + children,
            Coverage::Off | Coverage::Partial => Time { total: sampled, system: 0 },
        };
        self.balance += used.total as i64 - sampled as i64;
        self.system += used.system;
        used
    }

    fn explain(
        &mut self,
        gap: u64,
        trouble: Trouble,
        kernel_is_sampled: bool,
    ) -> Vec<(GapCause, u64)> {
        let other_cause = match trouble {
            Trouble { overrun: true, .. } => Some(GapCause::Lost),
            Trouble { throttled: true, .. } => Some(GapCause::Throttled),
            Trouble { uncovered: true, .. } | Trouble { lost_track: true, .. } => {
                Some(GapCause::Unsampled)
            }
            _ => self.churn.then_some(GapCause::Unsampled),
        };
        // The kernel's split into user and system time is rough, so it is used only where it is needed.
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
