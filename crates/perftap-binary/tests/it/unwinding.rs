//! Real C programs, stopped at every instruction and on every kind of stack.

use perftap_binary::unwind::{Ending, Found, MAX_FRAMES, Tables, UnwindError};

use crate::build_dir::{BuildDir, build_dir, without_sections};
use crate::snapshots::{Process, build_tracer, trace, true_callers};

const ALL: usize = usize::MAX;

/// Every instruction of `chain.c`, and of its callees, must unwind completely to its true callers.
fn check_every_step(build_dir: &BuildDir, builds: &[&str]) {
    build_tracer(build_dir);
    let mut failures = Vec::new();
    for build in builds {
        build_dir.run(&format!("{build} -o chain"));
        let steps = trace(build_dir, "steps ./chain");
        assert!(steps.len() > 150, "{build}: {} steps", steps.len());
        let mut process = Process::new(build_dir);
        let (base, _) = process.unwind(&steps[0], ALL);
        assert_eq!(process.name(base[0].0), "main", "{build}");
        assert_eq!(process.name(base.last().unwrap().0), "_start", "{build}");
        for (step, callers) in steps.iter().zip(true_callers(&steps)) {
            let (frames, ending) = process.unwind(step, ALL);
            let callers = callers.iter().map(|address| address - 1);
            let expected = callers.chain(base[1..].iter().map(|frame| frame.0));
            if ending != Ending::Whole || !frames[1..].iter().map(|frame| frame.0).eq(expected) {
                let (pc, names) = (step.registers.pc(), process.names(&frames));
                failures.push(format!("{build}: {pc:x} {ending:?} {names:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_instruction_with_each_linker() {
    let build_dir = build_dir!("gcc", "ld.lld", "mold");
    build_dir.run("gcc -O2 -DVFORK -fPIC -c chain.c");
    let mut builds = Vec::new();
    for linker in ["bfd", "lld", "mold"] {
        let link = format!("gcc -fuse-ld={linker}");
        builds.extend(["-pie", "-no-pie", "-static"].map(|kind| format!("{link} {kind} chain.o")));
        builds.push(format!("{link} -shared chain.o -o lib.so; {link} $PWD/lib.so"));
    }
    check_every_step(&build_dir, &builds.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn every_instruction_with_each_kind_of_cfi() {
    let builds = [
        "clang -O2 chain.c",
        "gcc -O0 chain.c",
        "gcc -O2 -fcf-protection -Wl,-z,ibtplt chain.c",
        "gcc -O2 -g -fno-asynchronous-unwind-tables chain.c",
        "gcc -O2 -g -gz -fno-asynchronous-unwind-tables chain.c",
        "gcc -O2 -Wl,--no-eh-frame-hdr chain.c",
    ];
    check_every_step(&build_dir!("gcc", "clang"), &builds);
}

#[test]
fn every_instruction_without_cfi() {
    let builds = [
        "clang -O2 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer chain.c",
        "clang -O2 -fno-asynchronous-unwind-tables chain.c",
        "musl-gcc -O2 -static chain.c",
    ];
    check_every_step(&build_dir!("gcc", "clang", "musl-gcc"), &builds);
}

#[test]
fn every_instruction_with_32_bits() {
    let builds = [
        "gcc -m32 -O2 chain.c",
        "gcc -m32 -O2 -fuse-ld=mold -Wl,-z,now chain.c",
        "gcc -m32 -O2 -static chain.c",
        "gcc -m32 -O2 -no-pie -fuse-ld=lld -Wl,-z,now chain.c",
    ];
    check_every_step(&build_dir!("gcc", "ld.lld", "mold"), &builds);
}

#[test]
fn the_loader_and_the_exit_unwind_completely() {
    let build_dir = build_dir!("gcc");
    build_tracer(&build_dir);
    build_dir.run("gcc -O2 roots.c -o roots");
    let mut process = Process::new(&build_dir);
    let steps = trace(&build_dir, "startup ./roots none");
    let endings = steps.iter().map(|step| process.unwind(step, ALL).1);
    let whole = endings.filter(|ending| *ending == Ending::Whole).count();
    assert!(steps.len() > 500 && whole * 1000 >= steps.len() * 998, "{whole} of {}", steps.len());
}

#[test]
fn each_kind_of_stack_reaches_its_root() {
    let build_dir = build_dir!("gcc", "musl-gcc");
    build_tracer(&build_dir);
    for compiler in ["gcc -static", "gcc -m32 -static", "musl-gcc -static", "gcc", "gcc -m32"] {
        build_dir.run(&format!("{compiler} -O2 -pthread roots.c -o roots"));
        let stack_of = |kind: &str| {
            let snapshot = trace(&build_dir, &format!("traps ./roots {kind}")).remove(0);
            let mut process = Process::new(&build_dir);
            let (frames, ending) = process.unwind(&snapshot, ALL);
            (process.names(&frames), frames, ending)
        };
        let whole = |kind: &str| {
            let (names, frames, ending) = stack_of(kind);
            assert_eq!(ending, Ending::Whole, "{compiler} {kind}: {names:?}");
            (names, frames)
        };
        for kind in ["signal", "siginfo"] {
            let (names, frames) = whole(kind);
            assert_eq!(names[3..6], ["faults_at_once", "fault", "main"], "{compiler}");
            assert_eq!(frames[3].1, Found::Interrupted);
            assert!(
                names[2].contains("restore") || names[2].contains("sigreturn") || compiler == "gcc"
            );
        }
        assert_eq!(whole("noreturn").0[2..5], ["realign_and_exit", "ends_in_call", "main"]);
        assert_eq!(whole("deep").0.iter().filter(|name| *name == "descend").count(), 501);
        let (names, _) = whole("thread");
        assert_eq!((&*names[1], names.len()), ("in_thread", 4), "{compiler}: {names:?}");
        if !compiler.starts_with("musl") {
            let (names, _) = whole("context");
            assert_eq!((&*names[1], names.len()), ("in_thread", 3), "{compiler}: {names:?}");
        }
        let (names, _, ending) = stack_of("altstack");
        assert_eq!(names[3], "faults_at_once");
        assert_eq!(ending == Ending::Whole, names.contains(&"main".to_owned()));
        let (names, _, ending) = stack_of("abyss");
        assert_eq!((names.len(), ending), (MAX_FRAMES, Ending::Truncated(UnwindError::TooDeep)));
    }
}

#[test]
fn every_instruction_after_a_clone_unwinds_completely() {
    let build_dir = build_dir!("gcc", "musl-gcc");
    build_tracer(&build_dir);
    for compiler in ["gcc", "gcc -static", "gcc -m32", "gcc -m32 -static", "musl-gcc -static"] {
        build_dir.run(&format!("{compiler} -O2 -pthread roots.c -o roots"));
        for kind in ["thread", "clone"] {
            let mut process = Process::new(&build_dir);
            let steps = trace(&build_dir, &format!("clone ./roots {kind}"));
            let stacks = steps.iter().map(|step| {
                let (frames, ending) = process.unwind(step, ALL);
                let names = process.names(&frames);
                assert_eq!(
                    ending,
                    Ending::Whole,
                    "{compiler} {kind} {:x}: {names:?}",
                    step.registers.pc()
                );
                names.contains(&"main".to_owned())
            });
            let expected = [[true; 12], [false; 12], [false; 12]].concat();
            assert_eq!(stacks.collect::<Vec<_>>(), expected, "{compiler} {kind}");
        }
    }
}

#[test]
fn a_short_copy_truncates_and_section_headers_are_not_needed() {
    let build_dir = build_dir!("gcc");
    build_tracer(&build_dir);
    build_dir.run("gcc -O2 roots.c -o roots");
    let snapshot = trace(&build_dir, "traps ./roots deep").remove(0);
    let mut process = Process::new(&build_dir);
    let (whole, _) = process.unwind(&snapshot, ALL);
    for size in [0, 7, 100, 4096] {
        let (frames, ending) = process.unwind(&snapshot, size);
        assert_eq!(ending, Ending::Truncated(UnwindError::OutsideStackCopy));
        assert!(frames.len() > size / 32 && whole.starts_with(&frames));
    }
    for (file, (tables, _)) in &mut process.modules {
        let image = without_sections(build_dir.read(file));
        assert_eq!(image.build_id(), tables.image().build_id());
        *tables = Tables::new(image);
    }
    assert_eq!(process.unwind(&snapshot, ALL), (whole, Ending::Whole));
}
