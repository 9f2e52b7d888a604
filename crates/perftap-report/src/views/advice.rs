//! Advice that the data supports.

use perftap_format::{ModuleKind, Nanos, ProcessId};
use rustc_hash::FxHashMap;

use crate::model::{Entry, FunctionKey};
use crate::query::Cost;
use crate::render::units;
use crate::{Metric, Selection};

pub(super) const NO_LINES: &str = "The recording has no source lines for this code. Build it with \
    -g, or add its debug files with `perftap symbolize FILE --symbol-path DIR`.";

/// Below this many samples, a share of a half is uncertain by more than 5 points.
const FEW_SAMPLES: u64 = 400;
/// Below this percentage of one CPU, the targets mostly wait.
const IDLE_PERCENT: f64 = 25.0;
/// Shorter runs are mostly start-up, and say little about waiting.
const SHORT_RUN: Nanos = 200_000_000;
const UNNAMED_PERCENT: f64 = 5.0;

/// `functions` holds the cost of every function of the selection.
pub(crate) fn about(selection: &Selection, functions: &[(FunctionKey, Cost)]) -> Vec<String> {
    if selection.metric.is_traced() {
        let is_empty = selection.total == 0 && selection.samples == 0;
        let empty = "No traced function was called here. Tiny and inlined ones are not traced, nor are a \
                     library's unless --include names it.";
        return is_empty
            .then(|| empty.into())
            .into_iter()
            .chain(unnamed(selection, functions))
            .collect();
    }
    if selection.metric.is_of_heap() {
        let is_exact = selection.profile.heap.interval <= 1;
        let few = few_samples(selection).filter(|_| !is_exact && selection.samples > 0);
        let none =
            "Nothing was recorded here: little was allocated, or the allocator has no symbols.";
        let none = (selection.quality.total == 0 && selection.metric == Metric::Bytes)
            .then(|| none.into());
        let few = few.map(|it| match selection.profile.has_managed_heap() {
            true => it.replace(", or sample more often (--rate, --interval)", ""),
            false => it.replace("--rate, ", ""),
        });
        return [few, none, unnamed(selection, functions)].into_iter().flatten().collect();
    }
    let advice = [
        few_samples(selection),
        waiting(selection),
        kernel(selection, functions),
        unnamed(selection, functions),
    ];
    advice.into_iter().flatten().collect()
}

fn few_samples(selection: &Selection) -> Option<String> {
    match selection.samples {
        0 if selection.quality.sampled > 0 => Some("No sample passes the filters.".into()),
        0 => Some(
            "No samples were taken in this time: the targets were idle, or collection was off."
                .into(),
        ),
        samples @ 1..FEW_SAMPLES if !selection.profile.is_aggregated() => Some(format!(
            "With so few samples, a share may be off by {:.0} points. Record for longer, or sample more often (--rate, --interval).",
            100.0 / (samples as f64).sqrt()
        )),
        _ => None,
    }
}

fn waiting(selection: &Selection) -> Option<String> {
    let (profile, (from, to)) = (selection.profile, selection.period());
    let cpu = match selection.quality.kernel_cpu_ns {
        _ if selection.metric == Metric::Cpu => selection.quality.total,
        cpu => cpu?,
    };
    // The kernel's accounts cover just the time in which a process was attached and collected.
    let accounts = profile.cpu_times.iter().filter(|it| selection.scope.has_process(it.process));
    let mut periods: Vec<_> = accounts.map(|it| (it.start, it.end)).collect();
    if periods.is_empty() && profile.switches.is_empty() {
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
    (watched >= SHORT_RUN && !profile.is_concurrency() && units::percent(cpu, watched) < IDLE_PERCENT).then(|| {
        format!(
            "The targets mostly waited: they ran for {} of {}. Sampling shows only the running; \
             concurrency mode (--mode concurrency) is for the waits.",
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
    let unseen = in_kernel.clone().any(|row| row.0 == Entry::KernelUnsampled.function());
    Some(format!(
        "{} of the CPU time is spent in the kernel. {}",
        units::share(cost, selection.total),
        match unseen {
            true => "Record as root, or with CAP_PERFMON, to see where and for whom.",
            false =>
                "--just-my-code charges it to the calls that cause it; recording with \
                      --event syscalls or --event page-faults counts them.",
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
    let remedy = match module.file.kind {
        ModuleKind::Elf | ModuleKind::Unreadable => {
            "Install its debug package or set DEBUGINFOD_URLS, then run `perftap symbolize FILE`; \
             --symbol-path DIR finds an unstripped build."
        }
        ModuleKind::Kernel => "The kernel hides its symbols from this account: record as root.",
        ModuleKind::Anonymous | ModuleKind::Labels => {
            "Code generated at run time has names only if its runtime writes a perf map."
        }
    };
    (units::percent(cost, selection.total) >= UNNAMED_PERCENT).then(|| {
        let share = units::share(cost, selection.total);
        format!("{share} is in functions of {} that have no names. {remedy}", module.name)
    })
}
