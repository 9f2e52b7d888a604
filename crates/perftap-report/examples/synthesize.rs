//! Writes a large made-up recording to measure the readers with: `synthesize OUT SAMPLES THREADS`.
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

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [path, samples, threads] = &arguments[..] else {
        bail!("usage: synthesize OUT SAMPLES THREADS");
    };
    let samples: u64 = samples.parse().context("SAMPLES must be a number")?;
    let threads: std::num::NonZeroU32 = threads.parse().context("THREADS must be at least 1")?;

    let mut random = Rng::with_seed(1);
    let mut writer = Writer::new(File::create(path)?, Origin::default())?;
    writer.setup(Setup {
        mode: "sample".into(),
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
    }
    for mark in 0..MARKS {
        let time = time_of(samples * mark / MARKS);
        writer.add(Mark { time, id: None, text: format!("phase {mark}"), thread: None });
    }
    writer.add(End { time: time_of(samples), cut_short: None });
    writer.finish()?;
    Ok(())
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
