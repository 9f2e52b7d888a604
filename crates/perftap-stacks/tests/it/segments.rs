//! Segments can be read alone, and joined they say what one long segment would.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::Duration;

use perftap_format::*;
use perftap_stacks::{
    CallEvent, CallEventKind, CallStack, CallWriter, CodeChange, EventKind, HeapEvent,
    HeapEventKind, HeapTable, Kernel, RawSample, Request, TracedFrames, Unwound,
};

use crate::support::{PID, Recording, Session, all, code, raw};

const MAIN: (u32, u32) = (PID, PID);
const US: u64 = 1000;

/// Threads that come and go, with a new segment about every `length` steps. Also returns the start
/// of each segment.
fn random_session(seed: u64, length: u64) -> (Recording, Vec<Recording>, Vec<u64>) {
    let (mut session, mut starts) = (Session::with_functions(), vec![0]);
    let [mut random, mut cuts] = [seed, !seed].map(fastrand::Rng::with_seed);
    for time in (1..300).map(|step| step * US) {
        let ids = (PID, random.u32(2..6));
        match (session.recorder.has_thread(PID, ids.1), random.u8(..10)) {
            (false, _) => {
                session.apply(time, ids, EventKind::Fork { parent_pid: PID, parent_tid: PID })
            }
            (true, 0) => session.apply(time, ids, EventKind::Exit),
            (true, 1) => session.apply(time, ids, EventKind::Named(format!("at {time}"))),
            _ => {
                let stack = Vec::from_iter((0..random.usize(1..5)).map(|_| random.u64(..128)));
                session.sample(time, ids, &stack);
            }
        }
        if cuts.u64(..length) == 0 {
            session.recorder.next_segment(time);
            starts.push(time);
        }
    }
    session.recorder.close(PID, 300 * US);
    let (file, segments) = session.finish();
    (file, segments, starts)
}

/// Each thread's tid, start, last name and end.
fn threads(file: &Recording) -> Vec<(u32, u64, String, Option<u64>)> {
    let describe = |(index, thread): (usize, &Thread)| {
        let task = Task::Thread(ThreadId(index as u32));
        let name = all!(file, Rename)
            .filter(|it| it.task == task)
            .next_back()
            .map_or(&thread.name, |it| &it.name);
        (
            thread.tid,
            thread.start,
            name.clone(),
            all!(file, Exit).find(|it| it.task == task).map(|it| it.time),
        )
    };
    all!(file, Thread).enumerate().map(describe).collect()
}

#[test]
fn joined_segments_equal_one_segment() {
    for seed in 0..20 {
        let ((whole, one, _), (joined, many, _)) =
            (random_session(seed, u64::MAX), random_session(seed, 15));
        assert!(one.len() == 1 && many.len() > 5 && whole.samples().len() > 150);
        assert_eq!(joined.samples(), whole.samples());
        assert_eq!(threads(&joined), threads(&whole));
        assert_eq!((all!(joined, Process).count(), all!(joined, Origin).count()), (1, 1));
        assert_eq!(all!(joined, End).count(), 0);
    }
}

#[test]
fn each_segment_reads_alone_with_its_own_time_zero() {
    let (joined, segments, starts) = random_session(1, 15);
    let mut samples = Vec::new();
    for (index, (segment, &start)) in segments.iter().zip(&starts).enumerate() {
        assert_eq!(all!(segment, Origin).next().unwrap().unix_time, 1_000_000 + start);
        let length = starts.get(index + 1).map(|next| next - start);
        assert_eq!(all!(segment, End).next().map(|it| it.time), length);
        samples.extend(segment.samples().into_iter().map(|it| (it.0 + start, it.1, it.2)));
    }
    assert_eq!(samples, joined.samples());
}

#[test]
fn tables_are_dropped_with_their_segment() {
    let mut session = Session::with_functions();
    let mut random = fastrand::Rng::with_seed(2);
    while !session.recorder.is_segment_full() {
        session.sample(0, MAIN, &Vec::from_iter((0..500).map(|_| random.u64(..128))));
    }
    assert!(session.recorder.writer().table_size() >= 800_000);
    session.recorder.next_segment(0);
    assert_eq!(session.recorder.writer().table_size(), 0);
    session.recorder.flush().unwrap();
    assert!(!session.recorder.is_segment_full());
}

#[test]
fn a_late_name_reaches_the_frames_of_earlier_segments() {
    let mut session = Session::with_functions();
    for time in [US, 2 * US] {
        session.sample(time, MAIN, &[0, 512]);
        session.recorder.next_segment(time);
    }
    session.change(0, CodeChange::Listed(code(512, "late")));
    session.sample(3 * US, MAIN, &[16, 512]);
    let (joined, segments) = session.finish();
    assert_eq!(joined.stacks(), ["alate", "alate", "blate"]);
    assert_eq!(Vec::from_iter(segments.iter().flat_map(Recording::stacks)), ["a?", "a?", "blate"]);
}

#[test]
fn a_name_that_is_being_looked_up_reaches_the_earlier_segment() {
    const START: u64 = 0xffff_ffff_8100_0000;
    // Reading this file blocks until the test writes the symbols.
    let (reader, mut writer) = std::io::pipe().unwrap();
    let symbols = Some(format!("/proc/self/fd/{}", reader.as_raw_fd()).into());
    let mut session = Session::new(Some(Kernel { build_id: Vec::new(), start: START, symbols }));
    let sample = RawSample { kernel: vec![START + 0x18], ..raw(&[]) };
    session.apply(0, MAIN, EventKind::Sample(sample));
    [US, 2 * US].into_iter().for_each(|time| drop(session.recorder.next_segment(time)));
    let lines = [(0, "_text"), (0x10, "slow"), (0x20, "_etext")];
    lines.iter().for_each(|(at, name)| writeln!(writer, "{:x} T {name}", START + at).unwrap());
    drop(writer);
    assert!(session.recorder.wait_for_names(Duration::from_secs(60)));
    let (joined, segments) = session.finish();
    assert_eq!([joined.stacks(), segments[0].stacks()], [["slow"], ["?"]]);
}

#[test]
fn a_copied_frame_does_not_name_later_code_at_its_address() {
    let mut session = Session::with_functions();
    session.sample(0, MAIN, &[512]);
    let old = session.recorder.stack(PID, PID, &raw(&[16]));
    session.recorder.advance(US);
    session.change(US, CodeChange::Loaded(code(16, "new")));
    session.recorder.next_segment(US).stack(old, session.recorder.writer());
    session.sample(2 * US, MAIN, &[16]);
    assert_eq!(session.finish().0.stacks(), ["?", "new"]);
}

#[test]
fn a_wait_keeps_its_stack_and_its_lock() {
    let mut session = Session::with_functions();
    let recorder = &mut session.recorder;
    let (stack, process) = (recorder.stack(PID, PID, &raw(&[16, 32])), recorder.process(PID));
    let (resource, _) = recorder.writer().resource(Resource::Futex { process, address: 8 });
    recorder.writer().name_resource(ResourceName { resource, name: "lock".into() });
    let (category, resource) = (WaitCategory::Synchronization, Some(resource));
    let wait =
        recorder.writer().wait(Wait { category, stack, system_call: None, futex: None, resource });
    let mut previous = recorder.next_segment(US);
    let process = recorder.process(PID).unwrap();
    previous.wait(wait, process, recorder.writer());

    let (joined, segments) = session.finish();
    let waits = |file: &Recording| {
        Vec::from_iter(all!(file, Waits).flatten().map(|it| (file.stack(it.stack), it.resource)))
    };
    assert_eq!(waits(&segments[1]), [("bc".into(), resource)]);
    assert_eq!(all!(segments[1], ResourceName).next().unwrap().name, "lock");
    assert_eq!(waits(&joined), [("bc".into(), resource), ("bc".into(), resource)]);
}

#[test]
fn an_open_call_is_rejoined_only_by_a_reader_of_the_later_segment() {
    let mut session = Session::new(None);
    let mut frames = TracedFrames::default();
    let out = &mut CallWriter {
        recorder: &mut session.recorder,
        frames: &mut frames,
        describe: &|_| None,
    };
    let mut calls = CallStack::new(out.recorder.thread(PID, PID, 0).unwrap(), 0, true);
    calls.apply(&[CallEvent::new(10, CallEventKind::Enter(0))], 0, out);
    calls.write(out.recorder.writer());
    out.recorder.next_segment(20);
    *out.frames = TracedFrames::default();
    calls.begin_segment(out.recorder.thread(PID, PID, 20).unwrap(), 20, out);
    let kinds =
        [(30, CallEventKind::Enter(0)), (40, CallEventKind::Leave), (50, CallEventKind::Leave)];
    calls.apply(&kinds.map(|(time, kind)| CallEvent::new(time, kind)), 0, out);
    calls.write(out.recorder.writer());

    let (joined, segments) = session.finish();
    let moves = |file: &Recording| {
        let depth = |stack| file.stack(stack).matches('[').count();
        let moves = all!(file, Calls).flat_map(Calls::moves).filter_map(|(time, it)| match it {
            Move::Enter(stack) => Some(format!("{time} enter {}", depth(stack))),
            Move::Rejoin(stack) => Some(format!("{time} rejoin {}", depth(stack))),
            Move::Leave => Some(format!("{time} leave")),
            _ => None,
        });
        Vec::from_iter(moves).join(", ")
    };
    assert_eq!(moves(&joined), "10 enter 1, 30 enter 2, 40 leave, 50 leave");
    assert_eq!(moves(&segments[1]), "0 rejoin 1, 10 enter 2, 20 leave, 30 leave");
}

#[test]
fn blocks_and_their_stacks_outlive_a_segment() {
    let (mut session, mut table) = (Session::with_functions(), HeapTable::default());
    let allocate = |key, stack: Option<&[u64]>| {
        let unwound = |it| {
            Box::new(Unwound {
                frames: raw(it).user,
                is_whole: true,
                wrappers: 1,
                interpreted: None,
            })
        };
        HeapEventKind::Allocate(Request { size: 8, key, stack: stack.map(unwound) }, 1)
    };
    let event = |pid, address, kind| HeapEvent { time: 0, pid, tid: pid, address, kind };
    for pid in [2, 3] {
        session.apply(0, (pid, pid), EventKind::Fork { parent_pid: PID, parent_tid: PID });
    }
    // The keys of process 2 are shared with its parent, and those of process 3 with nobody.
    table.fork(PID, 2);
    let recorder = &mut session.recorder;
    table.apply(&mut [event(PID, 100, allocate(0, Some(&[48])))], true, recorder);
    table.apply(&mut [event(2, 100, allocate(7, Some(&[0, 16])))], true, recorder);
    table.apply(&mut [event(3, 100, allocate(8, Some(&[32])))], true, recorder);
    [2, 3].into_iter().for_each(|pid| table.end_process(pid, 0, recorder.writer()));
    table.write(recorder.writer());
    table.begin_segment(&mut recorder.next_segment(0), recorder.writer());
    table.apply(&mut [event(PID, 200, allocate(7, None))], true, recorder);
    table.apply(&mut [event(PID, 100, HeapEventKind::Free(false))], true, recorder);
    table.apply(&mut [event(PID, 200, HeapEventKind::Free(false))], true, recorder);
    table.write(recorder.writer());

    let (joined, segments) = session.finish();
    let changes = |file: &Recording| {
        let changes = all!(file, HeapChanges).flat_map(HeapChanges::changes);
        let described = changes.filter_map(|(_, slot, change)| match change {
            HeapChange::Allocate(block) => Some(format!("{slot}={}", file.stack(block.stack))),
            HeapChange::Free => Some(format!("-{slot}")),
            _ => None,
        });
        Vec::from_iter(described).join(" ")
    };
    assert_eq!(changes(&joined), "0=d 1=ab 2=c 2=ab -0 -2");
    assert_eq!(changes(&segments[1]), "0=ab -0");
    let wrapped =
        all!(segments[1], Wrappers).flat_map(|it| &it.0).map(|it| segments[1].stack(it.0));
    assert_eq!(Vec::from_iter(wrapped), ["ab"]);
}
