//! Advice that the data supports.

use perftap_format::{Nanos, ProcessId};
use rustc_hash::FxHashMap;

use super::{remedies, spikes};
use crate::display::units;
use crate::model::{FunctionKey, PseudoFrame};
use crate::query::Cost;
use crate::{Metric, Profile, Selection};

/// Below this many samples, a share of 50% is uncertain by more than 5 percentage points.
const FEW_SAMPLES: u64 = 400;
/// Below this many, it is uncertain by more than 20.
const TOO_FEW_SAMPLES: u64 = 25;
/// Below this percentage of one CPU, the targets mostly wait.
const IDLE_PERCENT: f64 = 25.0;
/// Shorter runs are mostly start-up, and say little about waiting.
const SHORT_RUN: Nanos = 200_000_000;
const UNNAMED_PERCENT: f64 = 5.0;
const WAITING_PERCENT: f64 = 25.0;

/// `functions` holds the cost of every function of the selection.
pub(crate) fn about(selection: &Selection, functions: &[(FunctionKey, Cost)]) -> Vec<String> {
    let unnamed = unnamed(selection, functions);
    let is_empty = selection.total == 0 && selection.samples == 0;
    let advice = if selection.metric.is_traced() {
        let none = match selection.quality.total {
            0 => {
                "No traced function was called here. Tiny and inlined ones are not traced, nor \
                 are a library's unless --include names it."
            }
            _ => "No call passes the filters.",
        };
        vec![
            is_empty.then(|| none.into()),
            long_tail(selection),
            waiting_calls(selection, functions),
            unnamed,
        ]
    } else if selection.metric == Metric::Exceptions {
        Vec::new()
    } else if selection.metric.is_of_heap() {
        let none =
            "Nothing was recorded here: little was allocated, or the allocator has no symbols.";
        let is_empty = selection.quality.total == 0 && selection.metric == Metric::Bytes;
        let option = (!selection.profile.holds.managed_heap).then_some("--interval");
        let few = few_samples(selection, option).filter(|_| selection.profile.heap.interval > 1);
        vec![few, is_empty.then(|| none.into()), unnamed]
    } else {
        let none = match selection.quality.sampled {
            0 => {
                "No samples were taken in this time: the targets were idle, or collection was off."
            }
            _ => "No sample passes the filters.",
        };
        let none = (selection.samples == 0).then(|| none.into());
        let few = few_samples(selection, rate_options(selection.profile));
        vec![
            none,
            few,
            spikes::advice(selection),
            waiting(selection),
            kernel(selection, functions),
            unnamed,
        ]
    };
    advice.into_iter().flatten().collect()
}

/// The options that make a profile's samples more frequent, if any can.
fn rate_options(profile: &Profile) -> Option<&'static str> {
    match Metric::sampled(profile) {
        _ if profile.setup.as_ref().is_some_and(|it| it.collector == "perf.data") => {
            Some("`perf record -F`")
        }
        Metric::Cpu => Some("--rate, --interval"),
        _ => profile.setup.as_ref().filter(|it| it.interval != 1).map(|_| "--interval"),
    }
}

/// `options` are those that make samples more frequent.
fn few_samples(selection: &Selection, options: Option<&str>) -> Option<String> {
    let doubt = match selection.samples {
        _ if selection.profile.is_aggregated() => return None,
        1..TOO_FEW_SAMPLES => "the shares mean little".into(),
        samples @ TOO_FEW_SAMPLES..FEW_SAMPLES => {
            format!("a share may be off by {:.0} points", 100.0 / (samples as f64).sqrt())
        }
        _ => return None,
    };
    let more = options.map_or(String::new(), |it| format!(", or sample more often ({it})"));
    // Recording for longer would not add samples to a fixed time range.
    let is_whole = selection.period() == (0, selection.profile.duration);
    let longer = if is_whole { "Record for longer" } else { "Choose a longer time" };
    Some(format!("With so few samples, {doubt}. {longer}{more}."))
}

fn long_tail(selection: &Selection) -> Option<String> {
    let tail = selection.long_tail()?;
    Some(format!(
        "`{}` has a long tail: the median of its {} calls takes {}, and the slowest {}. --view \
         slow-calls says why.",
        crate::display::short_name(selection.code().function(tail.function).display_name()),
        units::count(tail.calls),
        units::duration(tail.median),
        units::duration(tail.longest)
    ))
}

/// A server's elapsed time is mostly spent waiting for requests, which is easily mistaken for work.
fn waiting_calls(selection: &Selection, functions: &[(FunctionKey, Cost)]) -> Option<String> {
    let code = selection.code();
    let calls = functions.iter().filter(|row| code.only_waits(row.0));
    let (longest, time) = (calls.clone().next()?.0, calls.map(|row| row.1.own).sum());
    (selection.metric == Metric::Elapsed
        && time >= selection.cost_at_percent(WAITING_PERCENT).max(1))
    .then(|| {
        format!(
            "{} of the elapsed time is waiting, mostly in `{}`. --metric application counts only \
             the time on a core.",
            units::share(time, selection.total),
            code.function(longest).display_name()
        )
    })
}

fn waiting(selection: &Selection) -> Option<String> {
    let (profile, (from, to)) = (selection.profile, selection.period());
    let cpu = match selection.quality.kernel_cpu_ns {
        _ if selection.metric == Metric::Cpu => selection.quality.total,
        cpu => cpu?,
    };
    // The kernel's CPU time readings cover only the time in which a process was attached and
    // collection was enabled.
    let readings = profile.cpu_times.iter().filter(|it| selection.scope.has_process(it.process));
    let mut periods: Vec<_> = readings.map(|it| (it.start, it.end)).collect();
    if periods.is_empty() && profile.pauses_and_resumes.is_empty() {
        let processes = (0..).map(ProcessId).zip(&profile.processes);
        let chosen = processes.filter(|(id, _)| selection.scope.has_process(*id));
        periods.extend(chosen.map(|(_, it)| (it.start, it.end.unwrap_or(to))));
    }
    periods.sort_unstable();
    let (mut watched, mut reached) = (0, from);
    for (start, end) in periods {
        watched += end.min(to).saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    let is_ptrace = profile.setup.as_ref().is_some_and(|setup| setup.collector == "ptrace");
    let condition =
        if is_ptrace { " It needs perf events, and does not work with ptrace." } else { "" };
    (watched >= SHORT_RUN
        && !profile.holds.waits
        && units::percent(cpu, watched) < IDLE_PERCENT)
    .then(|| {
        format!(
            "The targets mostly waited: they ran for {} of {}. Sampling shows only the running; \
             concurrency mode (--mode concurrency) is for the waits, those for a core \
             too.{condition}",
            units::duration(cpu),
            units::duration(watched)
        )
    })
}

fn kernel(selection: &Selection, functions: &[(FunctionKey, Cost)]) -> Option<String> {
    let in_kernel = functions.iter().filter(|row| selection.code().in_kernel(row.0));
    let cost: u64 = in_kernel.clone().map(|row| row.1.own).sum();
    if selection.metric != Metric::Cpu || cost <= selection.total / 2 {
        return None;
    }
    let unseen = in_kernel.clone().any(|row| row.0 == PseudoFrame::KernelUnsampled.function());
    Some(format!(
        "{} of the CPU time is spent in the kernel. {}",
        units::share(cost, selection.total),
        match unseen {
            true => "Record as root, or with CAP_PERFMON, to see where and for whom.",
            false =>
                "--just-my-code charges it to the calls that cause it; recording with \
                      --event page-faults, or as root with --event syscalls, counts them.",
        }
    ))
}

fn unnamed(selection: &Selection, functions: &[(FunctionKey, Cost)]) -> Option<String> {
    let code = selection.code();
    let mut by_module = FxHashMap::<_, u64>::default();
    for (key, cost) in functions {
        let function = code.function(*key);
        if let Some(module) = function.module.filter(|_| !function.named) {
            *by_module.entry(module).or_default() += cost.own;
        }
    }
    let (module, cost) = by_module.into_iter().max_by_key(|&(module, cost)| (cost, module))?;
    let module = &code.modules[module.index()];
    let remedy = remedies::for_names(module);
    (units::percent(cost, selection.total) >= UNNAMED_PERCENT).then(|| {
        let share = units::share(cost, selection.total);
        format!("{share} is in functions of {} that have no names. {remedy}", module.name)
    })
}
