//! Names what keeps a program from going faster.

use perftap_format::{Nanos, ThreadId};

use super::{Tally, Usage, Waited, ranked, slice_edges, utilization};
use crate::Selection;
use crate::model::{Activity, FunctionKey, Purpose, StackReader, Times};
use crate::render::short_name;
use crate::render::units::{count, duration, percent, share};

/// The sorts of bottleneck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A container's CPU quota.
    Quota,
    /// A lock.
    Lock,
    /// One thread works while the others wait for it to hand out work.
    SerialPhase,
    /// Threads work together, and some take longer.
    UnevenWork,
    /// More threads want to run than there are cores.
    TooManyThreads,
    /// Other programs take the cores.
    OtherProcesses,
    /// Files, pipes or sockets.
    Io,
    /// Page faults and memory mapping.
    Paging,
    /// Waits that the recording does not explain.
    Unknown,
    /// The code itself: the threads hardly wait.
    Cpu,
    /// Nothing: the threads have little to do.
    Idle,
}

/// What limits a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bottleneck {
    /// Its sort.
    pub limit: Limit,
    /// The finding and its evidence, for a person.
    pub sentence: String,
}

/// A cause is named once it takes this percentage of the time.
const NOTABLE: f64 = 20.0;
/// The same for a quota, and the activity, in percent of one thread, below which a program is idle.
const SLIGHT: f64 = 10.0;
/// Once waiting for a core takes this percentage of the time, it comes before uneven work.
const STARVED: f64 = 50.0;
/// At this many moments, the threads that want a core are counted.
const MOMENTS: usize = 1000;

const OPENING: &str = "The bottleneck is ";

/// The bottleneck of the chosen time and threads; `None` if nothing of them was recorded.
pub fn bottleneck(selection: &Selection) -> Option<Bottleneck> {
    Bottleneck::among(selection, &selection.waits())
}

impl Bottleneck {
    pub(crate) fn among(selection: &Selection, waits: &[Waited]) -> Option<Self> {
        let (times, range) = (selection.times(), selection.range());
        let seen = |times: Times| times.total() - times[Activity::Paused] - times[Activity::Lost];
        let longest = selection
            .lanes()
            .map(|(_, lane)| seen(lane.times(&range)))
            .max()
            .filter(|&it| it > 0)?;
        let active = times[Activity::Running]
            + waits.iter().filter(|it| !it.idle).map(|it| it.tally.time).sum::<Nanos>();
        let case = Case { selection, waits, times, active, usage: utilization(selection, 1)[0] };
        let causes = [Purpose::Lock, Purpose::Transfer, Purpose::Paging, Purpose::Core];
        let worst = causes.into_iter().max_by_key(|&purpose| case.time(purpose))?;
        let notable = |purpose| percent(case.time(purpose), active) >= NOTABLE;
        let (limit, sentence) = case
            .idle(longest)
            .or_else(|| case.quota())
            .or_else(|| (worst != Purpose::Core && notable(worst)).then(|| case.waiting(worst)))
            .or_else(|| case.lone_thread().map(|it| case.after_crowding(it)))
            .or_else(|| notable(Purpose::Core).then(|| case.crowded()))
            .or_else(|| {
                [Purpose::Barrier, Purpose::Unknown]
                    .into_iter()
                    .find(|&it| notable(it))
                    .map(|it| case.waiting(it))
            })
            .unwrap_or_else(|| case.computing());
        Some(Self { limit, sentence })
    }
}

/// The evidence.
struct Case<'a, 'p> {
    selection: &'a Selection<'p>,
    waits: &'a [Waited<'p>],
    times: Times,
    /// The threads' time, less their idle waits.
    active: Nanos,
    usage: Usage,
}

type Finding = (Limit, String);

impl Case<'_, '_> {
    fn busy(&self, purpose: Purpose) -> impl Iterator<Item = &Waited<'_>> {
        self.waits.iter().filter(move |it| !it.idle && it.wait.purpose == purpose)
    }

    fn time(&self, purpose: Purpose) -> Nanos {
        self.busy(purpose).map(|it| it.tally.time).sum()
    }

    fn name(&self, function: FunctionKey) -> String {
        format!("`{}`", short_name(self.selection.code().function(function).display_name()))
    }

    /// The function with the most time, after some words; nothing if it is unknown.
    fn mostly(
        &self,
        words: &str,
        parts: impl IntoIterator<Item = (Option<FunctionKey>, Tally)>,
    ) -> String {
        let top = ranked(parts).first().and_then(|it| it.0);
        top.map_or(String::new(), |function| format!("{words} {}", self.name(function)))
    }

    fn idle(&self, longest: Nanos) -> Option<Finding> {
        (percent(self.active, longest) < SLIGHT).then(|| {
            let idle =
                self.waits.iter().filter(|it| it.idle).map(|it| (it.wait.place.function, it.tally));
            let (active, longest) = (duration(self.active), duration(longest));
            let place = self.mostly(", and otherwise waited idly, mostly in", idle);
            (
                Limit::Idle,
                format!("No bottleneck: the threads had work for {active} in {longest}{place}."),
            )
        })
    }

    fn quota(&self) -> Option<Finding> {
        let Usage { throttled, runnable, target, .. } = self.usage;
        let periods = self.selection.profile.schedule.throttling.iter();
        let worst = periods
            .filter(|it| self.selection.scope.overlaps(it.start, it.end))
            .max_by_key(|it| it.throttled)?;
        (throttled.min(runnable) * 100.0 >= SLIGHT * (target + runnable)).then(|| {
            let quota = match worst.millicores {
                0 => String::new(),
                millicores => format!(" to {} cores", f64::from(millicores) / 1000.0),
            };
            let time = duration((throttled * self.usage.collected as f64) as u64);
            let waited = share(self.times[Activity::Preempted], self.active);
            let sentence = format!(
                "{OPENING}a CPU quota: cgroup {} is limited{quota} and was throttled for {time}; \
                 waiting for a core takes {waited} of the threads' active time.",
                worst.cgroup
            );
            (Limit::Quota, sentence)
        })
    }

    fn waiting(&self, purpose: Purpose) -> Finding {
        let schedule = &self.selection.profile.schedule;
        let resources = ranked(self.busy(purpose).map(|it| (it.wait.resource, it.tally)));
        let (resource, tally) = resources.first().copied().unwrap_or_default();
        let waits = self.busy(purpose).filter(|it| it.wait.resource == resource);
        let place = self.mostly(", mostly in", waits.map(|it| (it.wait.place.function, it.tally)));
        let object =
            resource.map_or(String::new(), |id| format!(" for `{}`", schedule.resource_name(id)));
        let mut evidence = format!(
            "waiting{object} takes {} of the threads' active time ({} in {} wait{}){place}",
            share(tally.time, self.active),
            duration(tally.time),
            count(tally.count),
            if tally.count == 1 { "" } else { "s" },
        );
        if purpose == Purpose::Lock {
            let releasers = self.selection.waits_by(|_, interval, wait, _| {
                let waker = interval
                    .waker
                    .filter(|_| wait.purpose == purpose && wait.resource == resource)?;
                Some(schedule.waker(waker).place.function)
            });
            evidence += &self.mostly("; it is released by", releasers);
        }
        if tally.time < self.time(purpose) / 10 * 9 {
            evidence +=
                &format!("; all such waits take {}", share(self.time(purpose), self.active));
        }
        let (limit, what) = match purpose {
            Purpose::Lock => (Limit::Lock, "a lock"),
            Purpose::Barrier => (Limit::UnevenWork, "uneven work before a barrier"),
            Purpose::Transfer => (Limit::Io, "I/O"),
            Purpose::Paging => (Limit::Paging, "paging"),
            _ => {
                let doubt = "the recording does not say whether for work, a lock or I/O";
                return (
                    Limit::Unknown,
                    format!("The bottleneck cannot be told: {evidence}, and {doubt}."),
                );
            }
        };
        (limit, format!("{OPENING}{what}: {evidence}."))
    }

    /// One thread often works alone. If it also works beside the others it is one of them, and slower.
    fn lone_thread(&self) -> Option<Finding> {
        let (selection, range) = (self.selection, self.selection.range());
        // Irregular steps, so that a program's rhythm cannot fall in with them.
        let jitter = |index: usize| (index as f64 * (5f64.sqrt() - 1.0) / 2.0).fract();
        let edges = slice_edges(&range, MOMENTS);
        let moments = edges
            .windows(2)
            .enumerate()
            .map(|(index, it)| it[0] + ((it[1] - it[0]) as f64 * jitter(index)) as u64);
        let mut moments: Vec<_> = moments.map(|time| (time, false, Vec::new())).collect();
        for (thread, lane) in selection.lanes() {
            for (time, seen, working) in &mut moments {
                let activity = lane.at(*time).map_or(Activity::Lost, |it| it.activity);
                *seen |= activity < Activity::Paused;
                working.extend(activity.wants_core().then_some(thread));
            }
        }
        let teams: Vec<_> = moments.into_iter().filter(|it| it.1).map(|it| it.2).collect();
        let alone = teams.iter().filter(|team| team.len() == 1).map(|team| (team[0], Tally::of(1)));
        let &(thread, alone) = ranked(alone).first()?;
        let others = teams.iter().filter(|team| team.iter().any(|&it| it != thread));
        let (beside, others) =
            (others.clone().filter(|team| team.contains(&thread)).count(), others.count());
        let own = selection.profile.schedule.lane(thread).times(&range)[Activity::Running];
        let (alone, rest) =
            (percent(alone.count, teams.len() as u64), self.times[Activity::Running] - own);
        if alone < NOTABLE || rest < own / 50 {
            return None;
        }
        let (limit, what) = match beside * 2 > others {
            true => (Limit::UnevenWork, "uneven work"),
            false => (Limit::SerialPhase, "a serial phase"),
        };
        let (name, work) = (selection.profile.thread_label(thread), self.work(|it| it == thread));
        Some((
            limit,
            format!(
                "{OPENING}{what}: for about {alone:.0}% of the time only thread {name} works{work}."
            ),
        ))
    }

    /// Where some threads' CPU samples fell: the hottest function with its callers, and a close second.
    fn work(&self, of: impl Fn(ThreadId) -> bool) -> String {
        let (selection, mut tips) = (self.selection, Vec::new());
        selection.profile.samples.for_each(|time, thread, tip, weight| {
            if of(thread) && selection.scope.has_time(time) && selection.node_of(tip).is_some() {
                tips.push((tip, Tally::of(weight)));
            }
        });
        let mut reader = StackReader::new(selection.profile);
        let stacks: Vec<_> = ranked(tips)
            .into_iter()
            .filter_map(|(tip, tally)| Some((reader.own_calls(tip).next()?, tip, tally)))
            .collect();
        let functions = ranked(stacks.iter().map(|it| (it.0, it.2)));
        let Some(&(top, tip, _)) = stacks.iter().find(|it| it.0 == functions[0].0) else {
            return String::new();
        };
        let callers: Vec<_> =
            reader.own_calls(tip).filter(|&it| it != top).take(2).map(|it| self.name(it)).collect();
        let mut words = format!(", mostly in {}", self.name(top));
        if !callers.is_empty() {
            words += &format!(" (called from {})", callers.join(", from "));
        }
        if let Some(second) = functions.get(1).filter(|it| it.1.time >= functions[0].1.time / 5) {
            words += &format!(" and in {}", self.name(second.0));
        }
        words
    }

    /// Threads that are starved of cores gain little from sharing their work better.
    fn after_crowding(&self, (limit, sentence): Finding) -> Finding {
        if percent(self.time(Purpose::Core), self.active) < STARVED {
            return (limit, sentence);
        }
        let (limit, first) = self.crowded();
        (limit, format!("{first} Next comes {}", sentence.trim_start_matches(OPENING)))
    }

    fn crowded(&self) -> Finding {
        let Usage { target, runnable, others, idle, .. } = self.usage;
        let waited = share(self.times[Activity::Preempted], self.active);
        let evidence = format!("waiting for a core takes {waited} of the threads' active time");
        let cores = others.zip(idle).map(|(others, idle)| target + others + idle);
        let (wanted, others) = (target + runnable, others.unwrap_or(0.0));
        let fits = cores.is_some_and(|cores| wanted <= cores * 1.05);
        let crowd = format!("too many threads for the cores: on average {wanted:.1} want to run");
        match cores {
            Some(cores) if others > target || (fits && others >= runnable / 2.0) => {
                let usage = format!("they use {others:.1} of the {cores:.0} cores");
                let also = if fits { String::new() } else { format!(" There are also {crowd}.") };
                let sentence = format!("{OPENING}other processes: {usage}, and {evidence}.{also}");
                (Limit::OtherProcesses, sentence)
            }
            _ => (
                Limit::TooManyThreads,
                format!("{OPENING}{crowd} and {target:.1} do, so {evidence}."),
            ),
        }
    }

    fn computing(&self) -> Finding {
        let running = share(self.times[Activity::Running], self.active);
        let work = self.work(|thread| self.selection.scope.has_thread(thread));
        let sentence = format!(
            "No wait is a bottleneck: the threads run for {running} of their active time, on {:.1} cores{work}.",
            self.usage.target
        );
        (Limit::Cpu, sentence)
    }
}
