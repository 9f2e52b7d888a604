//! Small recordings that declare huge sizes are read with little memory and CPU time.

use perftap_format::*;

use crate::oversized_imports::confined;
use crate::recording::{MS, Recording};
use crate::{Folder, stderr};

const TOO_LARGE: &str = "far larger than a recording of this size";

/// The whole output of `report` for the file, and whether it succeeds.
fn report(file: Vec<u8>) -> Option<(String, bool)> {
    assert!(file.len() < 200_000, "{} bytes are not small", file.len());
    let output = confined(&Folder::with(file), "report run.perftap --view calltree")?;
    Some((stderr(&output) + &String::from_utf8_lossy(&output.stdout), output.status.success()))
}

#[track_caller]
fn assert_refused(recording: Recording, words: &str) {
    let Some((said, has_succeeded)) = report(recording.end(1)) else { return };
    assert!(!has_succeeded && said.contains(words), "{said}");
}

/// A chunk with a valid checksum and contents that perftap's writer would never produce.
fn chunk(records: &[u8], claimed_size: usize) -> Vec<u8> {
    let packed = zstd::bulk::compress(records, 1).unwrap();
    let sizes = [packed.len(), claimed_size].map(|size| (size as u32).to_le_bytes()).concat();
    let checksum = crc32fast::hash(&[&sizes[..], &packed].concat());
    [&sizes[..], &checksum.to_le_bytes(), &packed].concat()
}

/// A frame of so many inlined calls of one function.
fn frame(it: &mut Recording, name: &str, calls: usize) -> FrameId {
    let module = it.module("/opt/app");
    let (frame, _) = it.writer.frame(Frame { module, address: 0, found: Found::ByTable });
    let function = Function { module, name: Some(name.into()), extent: None, source: None };
    let call = Call { function: it.writer.function(function), at: None };
    it.writer.name(FrameName { frame, calls: vec![call; calls] });
    frame
}

fn recursion(it: &mut Recording, frame: FrameId, depth: usize) -> StackId {
    (0..depth).fold(StackId::WHOLE, |parent, _| it.writer.stack(parent, frame))
}

fn sample(it: &mut Recording, thread: ThreadId, stack: StackId) {
    it.writer.sample(Sample { time: 0, thread, stack, weight: MS, cpu: 0 });
}

#[test]
fn an_oversized_chunk_ends_the_readable_part() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..7, "main");
    let start = it.writer.finish().unwrap();
    // Kind 4 has three columns of frames; here each has 2^21 zeros.
    let column = [&[0x80, 0x80, 0x80, 1][..], &[0; 1 << 21]].concat();
    let frames = [&[4, 0x8c, 0x80, 0x80, 3][..], &column.repeat(3)].concat();
    let endless_list = [13, 9, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x3f];
    // Kind 13 has five columns of samples; the third is of stacks.
    let distant_stack = [13, 14, 1, 0, 1, 0, 1, 0xff, 0xff, 0xff, 0xff, 0x0f, 1, 2, 1, 0];
    for rest in [
        chunk(&frames, frames.len()).repeat(200),
        chunk(&frames, 1000),
        chunk(&[], u32::MAX as usize),
        chunk(&endless_list, endless_list.len()),
        chunk(&distant_stack, distant_stack.len()),
    ] {
        let Some((said, has_succeeded)) = report([&start[..], &rest].concat()) else { return };
        assert!(has_succeeded && said.contains("damaged") && said.contains("7 samples"), "{said}");
    }
}

#[test]
fn what_the_writer_writes_is_read_however_well_it_compresses() {
    let mut it = Recording::new();
    let (thread, frame) = (it.app(), frame(&mut it, "descend", 10));
    let stack = recursion(&mut it, frame, 8192);
    (0..300_000).for_each(|_| sample(&mut it, thread, stack));
    let summary = Folder::with(it.end(1)).json("report");
    assert_eq!(
        (&summary["samples"], &summary["quality"]["partial"]),
        (&300_000.into(), &false.into())
    );
}

#[test]
fn deep_stacks_of_deep_inlining_or_of_long_names_are_refused() {
    for (name, calls) in [("f".into(), 50_000), ("f".repeat(1 << 20), 1)] {
        let mut it = Recording::new();
        let (thread, frame) = (it.app(), frame(&mut it, &name, calls));
        let stack = recursion(&mut it, frame, 5000);
        sample(&mut it, thread, stack);
        assert_refused(it, TOO_LARGE);
    }
}

#[test]
fn a_deep_stack_that_thousands_of_programs_share_is_refused() {
    let mut it = Recording::new();
    let frame = frame(&mut it, "f", 1);
    let stack = recursion(&mut it, frame, 8000);
    for pid in 1..8000 {
        let process = it.process(pid, &pid.to_string());
        let thread = it.thread(process, pid, "");
        sample(&mut it, thread, stack);
    }
    assert_refused(it, TOO_LARGE);
}

#[test]
fn a_long_module_name_is_not_copied_for_each_address() {
    let mut it = Recording::new();
    let (thread, module) = (it.app(), it.module(&"m".repeat(1 << 20)));
    for address in 0..5000 {
        it.writer.frame(Frame { module, address, found: Found::ByTable });
    }
    it.run(thread, 0..7, "main");
    let Some((said, has_succeeded)) = report(it.end(7)) else { return };
    assert!(has_succeeded && said.contains("7 samples"), "{said}");
}

#[test]
fn a_length_of_decades_costs_nothing() {
    const LENGTH: u64 = 1 << 61;
    let mut it = Recording::concurrency();
    let thread = it.app();
    it.run(thread, 0..7, "main");
    let (state, onset) = (State::Running { cpu: 0 }, Onset::Seen);
    it.writer.interval(Interval { start: 0, end: LENGTH, thread, state, onset });
    let folder = Folder::with(it.end(LENGTH / MS));
    let views = ["summary", "utilization", "critical-path", "what-if"]
        .map(|it| format!("report --view {it}"));
    let exports = ["html", "firefox", "perfetto", "otlp"].map(|it| format!("export --format {it}"));
    for command in views.iter().chain(&exports) {
        let Some(output) = confined(&folder, command) else { return };
        assert!(output.status.success(), "{command}: {}", stderr(&output));
    }
}

#[test]
fn what_would_spell_out_each_stack_of_a_deep_recursion_is_refused() {
    let mut it = Recording::new();
    let (thread, frame) = (it.app(), frame(&mut it, "descend", 1));
    let mut stack = StackId::WHOLE;
    for _ in 0..20_000 {
        stack = it.writer.stack(stack, frame);
        sample(&mut it, thread, stack);
    }
    let folder = Folder::with(it.end(1));
    let run = |command: &str| confined(&folder, &format!("{command} run.perftap -o out"));
    let formats = ["folded", "pprof", "html", "speedscope", "perfetto"];
    let exports = formats.map(|it| format!("export --format {it}"));
    for command in exports.iter().map(String::as_str).chain(["report --view inverted"]) {
        let Some(output) = run(command) else { return };
        let said = stderr(&output);
        assert!(
            !output.status.success() && said.contains("200,010,000 frames"),
            "{command}: {said}"
        );
    }
    for command in ["export --format svg", "export --format firefox", "report --view functions"] {
        let output = run(command).unwrap();
        assert!(output.status.success(), "{command}: {}", stderr(&output));
    }
}
