use perftap_stacks::CodeChange;

use crate::support::{PID, Session, code};

enum Step {
    /// A sample at a time and an address.
    Sample(u64, u64),
    Code(u64, CodeChange),
}

/// The name of each sample, as a reader finds it; `?` for none.
fn names(steps: impl IntoIterator<Item = Step>) -> String {
    let mut session = Session::new(None);
    for step in steps {
        match step {
            Step::Sample(time, address) => session.sample(time, (PID, PID), &[address]),
            Step::Code(time, change) => session.change(time, change),
        }
    }
    session.finish().0.stacks().concat()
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
