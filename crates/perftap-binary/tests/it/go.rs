//! Stripped Go programs: their stacks, names and lines.

use perftap_binary::names::Names;
use perftap_binary::unwind::{Ending, Found};

use crate::build_dir::{BuildDir, build_dir, outline};
use crate::snapshots::{Process, build_tracer, trace, true_callers};

fn check(build_dir: &BuildDir, build: &str) {
    build_dir.run(&format!("go build -o program {build}; strip program"));
    assert!(build_dir.image("program").is_go());
    let calls =
        build_dir.marked_calls("program", &mut Names::symbols_only(build_dir.image("program")));
    let calls_outline = outline(&calls);
    assert_eq!(calls_outline[0], "main.middle 22 23");
    // Go records where an inlined function is defined from 1.20 on.
    assert!(matches!(&*calls_outline[1], "main.inner 17 18" | "main.inner 0 18"), "{calls:?}");
    assert!(calls[1].at.as_ref().unwrap().path.ends_with("/program.go"));

    build_tracer(build_dir);
    let mut process = Process::new(build_dir);
    let (frames, ending) =
        process.unwind(&trace(build_dir, "traps ./program fault")[0], usize::MAX);
    let names = process.names(&frames).join(" ");
    let outer = "runtime.systemstack runtime.Stack main.main runtime.main runtime.goexit";
    assert!(ending == Ending::Whole && names.ends_with(outer), "{ending:?} {names}");

    let (frames, ending) =
        process.unwind(&trace(build_dir, "traps ./program panic")[0], usize::MAX);
    let faulted = frames.len() - 4;
    let outer = ["runtime.sigpanic", "main.load", "main.main", "runtime.main", "runtime.goexit"];
    assert_eq!(process.names(&frames[faulted - 1..]), outer);
    assert_eq!((frames[faulted].1, ending), (Found::Interrupted, Ending::Whole));

    let steps = trace(build_dir, "steps ./program");
    let (mut through_c, mut switched, mut cut, mut failures) = (0, 0, 0, Vec::new());
    // The first steps return from `runtime.Breakpoint`.
    let is_main = |step: &_| {
        let (frames, _) = process.unwind(step, 0);
        process.name(frames[0].0) == "main.main"
    };
    let steps = &steps[steps.iter().position(is_main).unwrap()..];
    for (step, callers) in steps.iter().zip(true_callers(steps)) {
        let (frames, ending) = process.unwind(step, usize::MAX);
        let names = process.names(&frames);
        let mut expected: Vec<_> = callers.iter().map(|caller| process.name(caller - 1)).collect();
        expected.extend(["runtime.main", "runtime.goexit"].map(String::from));
        let root = names.last().unwrap();
        let is_scheduler = ["runtime.morestack", "runtime.mcall"].contains(&&**root);
        let is_right = match ending {
            Ending::Whole if !is_scheduler => names[1..] == expected,
            _ => expected.starts_with(&names[1..]),
        };
        if !is_right {
            failures.push(format!("{:x} {ending:?} {names:?} {expected:?}", step.registers.pc()));
        }
        // `gogo` is between two stacks, and C code may have reused the frame pointer.
        let lost_chain = root == "runtime.asmcgocall" && step.chain.len() < 4;
        assert!(ending == Ending::Whole || root == "gogo" || lost_chain, "{ending:?} {names:?}");
        through_c += usize::from(
            ending == Ending::Whole && names[1..].contains(&"runtime.asmcgocall".to_owned()),
        );
        let has_switched = names[1..].contains(&"runtime.systemstack".to_owned());
        switched += usize::from(has_switched && root == "runtime.goexit");
        let (frames, ending) = process.unwind(step, 512);
        let from_short_copy = process.names(&frames);
        assert!(names.starts_with(&from_short_copy), "{from_short_copy:?} against {names:?}");
        cut += usize::from(ending == Ending::Whole);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(through_c > 0, build.contains("foreign.go"));
    assert!(switched > 100, "{switched} went through systemstack");
    assert!(cut * 100 >= steps.len() * 80, "{cut} of {} are whole from 512 bytes", steps.len());
}

#[test]
fn plain() {
    check(&build_dir!("go", "gcc"), "program.go");
}

#[test]
fn position_independent_with_c_and_an_external_linker() {
    let build = "-buildmode=pie -ldflags=-extldflags=-fuse-ld=lld program.go foreign.go";
    check(&build_dir!("go", "gcc", "ld.lld"), build);
}
