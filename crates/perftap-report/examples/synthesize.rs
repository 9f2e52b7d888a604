//! Writes a large synthetic recording for benchmarking the readers:
//! `synthesize OUT SAMPLES THREADS`. With `--mode concurrency` before OUT, SAMPLES is the number of
//! context switches.
//!
//! It has 100,000 distinct stacks, 20 to 40 frames deep before inlined calls are counted, over
//! 20,000 functions with lines, in 4 processes. The same arguments give the same file.

use std::fs::File;

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use perftap_format::*;

const STACKS: usize = 100_000;
const FUNCTIONS: u32 = 20_000;
const FRAMES_PER_FUNCTION: u32 = 5;
const MODULES: [&str; 4] =
    ["/opt/shop/server", "/opt/shop/libstore.so", "/usr/lib/libssl.so.3", "/usr/lib/libc.so.6"];
const PROCESSES: u32 = 4;
const INTERVAL: u64 = 1_003_009;
const BUSY_CPUS: u64 = 64;
const MARKS: u64 = 20;
const WAIT_STACKS: usize = 2_000;
const LOCKS: usize = 100;
/// Threads contend for a lock in groups of this size, each group on its own CPU.
const GROUP_SIZE: usize = 16;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (mode, path, samples, threads) = match arguments[..] {
        [path, samples, threads] => ("sample", path, samples, threads),
        ["--mode", mode @ ("sample" | "concurrency"), path, samples, threads] => {
            (mode, path, samples, threads)
        }
        _ => bail!("usage: synthesize [--mode concurrency] OUT SAMPLES|SWITCHES THREADS"),
    };
    let samples: u64 = samples.parse().context("SAMPLES must be a number")?;
    let threads: std::num::NonZeroU32 = threads.parse().context("THREADS must be at least 1")?;

    let mut random = Rng::with_seed(1);
    let mut writer = Writer::new(File::create(path)?, Origin::default())?;
    writer.setup(Setup {
        mode: mode.into(),
        collector: "synthetic".into(),
        event: "timer".into(),
        label: None,
        weight: Weight::CpuTime,
        interval: INTERVAL,
        kernel: true,
    });
    let threads = add_threads(&mut writer, threads.get());
    let frames = add_frames(&mut writer, &mut random);
    let stacks = add_stacks(&mut writer, &mut random, &frames);
    if mode == "concurrency" {
        let time =
            add_switches(&mut writer, &mut random, &threads, &stacks[..WAIT_STACKS], samples)?;
        writer.add(End { time, cut_short: None });
        writer.finish()?;
        return Ok(());
    }
    let time_of = |sample: u64| sample * INTERVAL / BUSY_CPUS;
    for sample in 0..samples {
        writer.sample(Sample {
            time: time_of(sample),
            thread: threads[random.usize(..threads.len())],
            // A few stacks are hot, and most are rare.
            stack: stacks[(random.f64().powi(4) * STACKS as f64) as usize],
            weight: INTERVAL,
            cpu: (sample % BUSY_CPUS) as u32,
        });
        flush_if_due(&mut writer)?;
    }
    for mark in 0..MARKS {
        let time = time_of(samples * mark / MARKS);
        writer.add(Mark { time, id: None, text: format!("phase {mark}"), thread: None });
    }
    writer.add(End { time: time_of(samples), cut_short: None });
    writer.finish()?;
    Ok(())
}

/// Each context switch is a wait for a lock, a wait for the CPU, and a run. Returns the end time.
fn add_switches(
    writer: &mut Writer<File>,
    random: &mut Rng,
    threads: &[ThreadId],
    stacks: &[StackId],
    switches: u64,
) -> Result<Nanos> {
    let waits = |(index, &stack): (usize, &StackId)| {
        let lock = Resource::Futex { process: None, address: 0x1000 + (index % LOCKS) as u64 * 64 };
        let preempted = Wait {
            category: WaitCategory::Preempted,
            stack,
            system_call: None,
            futex: None,
            resource: None,
        };
        let lock = Wait {
            category: WaitCategory::Synchronization,
            system_call: Some("futex".into()),
            futex: Some(FutexCall { operation: 128, expects_two: true }),
            resource: Some(writer.resource(lock).0),
            stack,
        };
        [lock, preempted].map(|wait| writer.wait(wait))
    };
    let waits: Vec<_> = stacks.iter().enumerate().map(waits).collect();
    let groups: Vec<_> = threads.chunks(GROUP_SIZE).collect();
    let (mut group_times, mut thread_times) = (vec![0; groups.len()], vec![0; threads.len()]);
    for switch in 0..switches as usize {
        let (cpu, time_slice) = (switch % groups.len(), switch / groups.len());
        let [before, thread] = [time_slice, time_slice + 1]
            .map(|time_slice| groups[cpu][time_slice % groups[cpu].len()]);
        let place = (random.f64().powi(4) * stacks.len() as f64) as usize;
        let waker =
            Some(writer.waker(Waker::Thread { thread: before, stack: stacks[place % GROUP_SIZE] }));
        let woken = group_times[cpu];
        let runs = woken + random.u64(1_000..5_000);
        group_times[cpu] = runs + random.u64(1_000..50_000);
        for (end, state) in [
            (woken, State::Waiting { wait: waits[place][0], waker }),
            (runs, State::Waiting { wait: waits[place][1], waker: None }),
            (group_times[cpu], State::Running { cpu: cpu as u32 }),
        ] {
            let start = std::mem::replace(&mut thread_times[thread.index()], end);
            writer.interval(Interval { start, end, thread, state, onset: Onset::Seen });
        }
        if random.u64(..INTERVAL) < group_times[cpu] - runs {
            let time = runs.midpoint(group_times[cpu]);
            writer.sample(Sample {
                time,
                thread,
                stack: stacks[place],
                weight: INTERVAL,
                cpu: cpu as u32,
            });
        }
        flush_if_due(writer)?;
    }
    for (&thread, &time) in threads.iter().zip(&thread_times) {
        writer.add(Exit { time, task: Task::Thread(thread) });
    }
    Ok(group_times.into_iter().max().unwrap_or(0))
}

fn flush_if_due(writer: &mut Writer<File>) -> std::io::Result<()> {
    if writer.has_chunks() { writer.flush() } else { Ok(()) }
}

fn add_threads(writer: &mut Writer<File>, count: u32) -> Vec<ThreadId> {
    let process =
        |index| Process { pid: 100 + index, parent_pid: 1, name: "server".into(), start: 0 };
    let processes: Vec<_> = (0..PROCESSES).map(|index| writer.process(process(index))).collect();
    let thread = |index| {
        let process = processes[(index % PROCESSES) as usize];
        writer.thread(Thread {
            process,
            tid: 1000 + index,
            name: format!("worker-{index}"),
            start: 0,
        })
    };
    (0..count).map(thread).collect()
}

fn add_frames(writer: &mut Writer<File>, random: &mut Rng) -> Vec<FrameId> {
    let modules = MODULES.map(|path| {
        let build_id = vec![path.len() as u8; 20];
        writer.module(Module { path: path.into(), build_id, kind: ModuleKind::Elf, modified: 0 })
    });
    let mut frames = Vec::new();
    for index in 0..FUNCTIONS {
        let module = modules[index as usize % modules.len()];
        let start = 0x1000 + u64::from(index) * 0x100;
        let mut call = |name: String, number: u32, extent, offset| {
            let path = format!("/build/shop/part{}.cpp", number / 40);
            let (file, line) = (writer.file(SourceFile { path, md5: None }), number % 40 * 20 + 1);
            let source = Some(SourceLine { file, line });
            let function = writer.function(Function { module, name: Some(name), extent, source });
            Call { function, at: Some(SourceLine { file, line: line + offset }) }
        };
        let mut chains = Vec::new();
        for place in 0..FRAMES_PER_FUNCTION {
            let name = format!("shop::Part{}<long>::step{index}(shop::Order const&)", index / 40);
            let mut calls = vec![call(name, index, Some(Extent { start, size: 0x100 }), place)];
            for _ in 0..[0, 0, 0, 1, 2][random.usize(..5)] {
                let helper = random.u32(..1000);
                calls.push(call(format!("shop::helper{helper}(int)"), FUNCTIONS + helper, None, 1));
            }
            chains.push(calls);
        }
        for (address, calls) in (start..).step_by(16).zip(chains) {
            let (frame, _) = writer.frame(Frame { module, address, found: Found::ByTable });
            writer.name(FrameName { frame, calls });
            frames.push(frame);
        }
    }
    frames
}

/// As in a real program, a new stack shares most of its callers with an earlier one.
fn add_stacks(writer: &mut Writer<File>, random: &mut Rng, frames: &[FrameId]) -> Vec<StackId> {
    let mut paths: Vec<Vec<StackId>> = Vec::new();
    for _ in 0..STACKS {
        let depth = random.usize(20..=40);
        let mut path = random.choice(&paths).cloned().unwrap_or_default();
        path.truncate(depth - random.usize(1..=8));
        while path.len() < depth {
            let parent = path.last().copied().unwrap_or(StackId::WHOLE);
            path.push(writer.stack(parent, frames[random.usize(..frames.len())]));
        }
        paths.push(path);
    }
    paths.iter().filter_map(|path| path.last().copied()).collect()
}
