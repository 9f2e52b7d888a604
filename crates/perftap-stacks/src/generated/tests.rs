use perftap_binary::names::Search;
use perftap_binary::unwind::Found;
use perftap_format::{Origin, Reader, Record};

use super::*;
use crate::{Callers, Event, EventKind, Mapping, RawSample, Recorder};

enum Step {
    /// A sample at a time and an address.
    Sample(u64, u64),
    Code(u64, CodeChange),
}

fn code(start: u64, name: &str) -> GeneratedCode {
    GeneratedCode::new(start, 16, name.into(), JIT_MODULE.into())
}

/// The name of each sample, as a reader finds it; `?` for none.
fn names(steps: impl IntoIterator<Item = Step>) -> String {
    let mut file = Vec::new();
    let mut recorder =
        Recorder::new(&mut file, Origin::default(), Search::new(Vec::new()), None).unwrap();
    let event = |time, kind| Event { time, pid: 1, tid: 1, kind };
    recorder.apply(event(0, EventKind::Found { parent_pid: 0, name: "toy".into() }));
    recorder
        .apply(event(0, EventKind::Mapped(Mapping { start: 0, end: 4096, offset: 0, file: None })));
    for step in steps {
        match step {
            Step::Sample(time, address) => {
                let (user, callers) = (vec![(address, Found::Interrupted)], Callers::None);
                let sample =
                    RawSample { cpu: 0, weight: 1, leaf: None, kernel: Vec::new(), user, callers };
                recorder.apply(event(time, EventKind::Sample(sample)));
            }
            Step::Code(time, change) => recorder.apply_code(1, [CodeEvent { time, change }]),
        }
    }
    recorder.flush().unwrap();
    drop(recorder);

    let (mut functions, mut stacks, mut samples, mut names) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for record in Reader::new(&file[..]).unwrap() {
        match record.unwrap() {
            Record::Functions(more) => functions.extend(more),
            Record::Stacks(more) => stacks.extend(more),
            Record::Samples(more) => samples.extend(more),
            Record::Names(more) => names.extend(more),
            _ => {}
        }
    }
    let name = |sample: &perftap_format::Sample| {
        let frame = stacks[(sample.stack.0 - perftap_format::StackId::FIRST.0) as usize].frame;
        let name = names.iter().rfind(|it| it.frame == frame);
        name.and_then(|it| functions[it.calls[0].function.index()].name.clone())
            .unwrap_or("?".into())
    };
    samples.iter().map(name).collect()
}

#[test]
fn changes_that_come_early_wait_for_their_time() {
    let changes = [
        Step::Code(10, CodeChange::Loaded(code(0, "f"))),
        Step::Code(40, CodeChange::Unloaded(32..33)),
        Step::Code(20, CodeChange::Loaded(code(0, "g"))),
        Step::Code(30, CodeChange::Moved { from: 0, to: 32 }),
    ];
    let samples = [(5, 1), (15, 1), (25, 1), (35, 1), (36, 33), (45, 33)];
    assert_eq!(
        names(changes.into_iter().chain(samples.map(|(time, at)| Step::Sample(time, at)))),
        "?fg?g?"
    );
}

#[test]
fn changes_that_come_late_name_only_the_frames_of_their_time() {
    let steps = [
        Step::Code(10, CodeChange::Loaded(code(0, "f"))),
        Step::Sample(15, 1),
        Step::Sample(16, 65),
        Step::Sample(25, 2),
        Step::Code(20, CodeChange::Loaded(code(0, "g"))),
        Step::Sample(30, 1),
        // Code that is listed without a time does not replace code that is known to have been
        // loaded later.
        Step::Code(0, CodeChange::Listed(code(0, "x"))),
        Step::Code(0, CodeChange::Listed(code(64, "h"))),
        Step::Sample(35, 3),
    ];
    assert_eq!(names(steps), "fhggg");
}
