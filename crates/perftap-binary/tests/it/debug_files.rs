//! Debug information that is not in the binary.

use std::fs::File;
use std::sync::Arc;

use perftap_binary::names::{Location, Names, find_image};

use crate::build_dir::{BuildDir, CPP_CHAIN, MARKER, build_dir, hex, outline};

pub const UNNAMED: [&str; 1] = ["? 0 0"];

/// Builds a stripped `program`, its `kept.dbg`, and the `other.dbg` of a slightly different build.
pub fn build_separate(build_dir: &BuildDir, options: &str) {
    build_dir.run(&format!(
        "g++ -O2 -g {options} inlines.cpp -o full; objcopy --only-keep-debug full kept.dbg
         sed 's/+ 7/+ 8/' inlines.cpp > other.cpp; g++ -O2 -g {options} other.cpp -o other
         objcopy --only-keep-debug other other.dbg; strip full -o program"
    ));
}

fn chain(build_dir: &BuildDir, name: &str, folders: &[&str]) -> Vec<String> {
    outline(&build_dir.marked_calls(name, &mut build_dir.names(name, &build_dir.search(folders))))
}

#[test]
fn a_debuglink_is_followed_only_to_the_same_build() {
    for options in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let build_dir = build_dir!("g++");
        build_separate(&build_dir, options);
        build_dir.run("objcopy --add-gnu-debuglink=kept.dbg program");
        assert_eq!(chain(&build_dir, "program", &[]), CPP_CHAIN);
        build_dir.run("mkdir .debug; mv kept.dbg .debug; mkfifo kept.dbg");
        assert_eq!(chain(&build_dir, "program", &[]), CPP_CHAIN);
        build_dir.run("cp other.dbg .debug/kept.dbg");
        assert_eq!(chain(&build_dir, "program", &[]), UNNAMED, "{options}");
    }
}

#[test]
fn symbol_paths_are_searched_by_build_id() {
    let build_dir = build_dir!("g++");
    build_separate(&build_dir, "-Wl,--build-id");
    let id = hex(build_dir.image("program").build_id());
    let (folder, file) = id.split_at(2);
    build_dir.run(&format!(
        "mkdir -p flat tree/.build-id/{folder} wrong/.build-id/{folder}; mkfifo flat/pipe
         cp kept.dbg flat/anything; cp kept.dbg tree/.build-id/{folder}/{file}.debug
         cp other.dbg wrong/.build-id/{folder}/{file}.debug; cp other.dbg wrong/program.debug"
    ));
    for folders in [&["flat"][..], &["tree"], &["kept.dbg"], &["wrong", "absent", "tree"]] {
        assert_eq!(chain(&build_dir, "program", folders), CPP_CHAIN, "{folders:?}");
    }
    assert_eq!(chain(&build_dir, "program", &["wrong"]), UNNAMED);
}

#[test]
fn a_rebuilt_binary_is_rejected_for_the_debug_file() {
    let build_dir = build_dir!("g++");
    build_separate(&build_dir, "-Wl,--build-id");
    let (id, path) = (build_dir.image("program").build_id().to_vec(), build_dir.path("program"));
    let marks = build_dir.marks("program", MARKER);
    let search = build_dir.search(&["kept.dbg"]);
    let code = find_image(&id, &path, &search).unwrap();
    assert_eq!(code.bytes_at(marks[0], 4), Some(&MARKER.to_le_bytes()[..]));

    build_dir.run("mv other program");
    assert!(find_image(&id, &path, &build_dir.search(&[])).is_none());
    let debug = Arc::new(find_image(&id, &path, &search).unwrap());
    assert!(debug.is_debug_only() && debug.bytes_at(marks[0], 4).is_none());
    let mut names = Names::with_debug_info(debug, &Location { path, root: None }, &search);
    assert!(marks.iter().any(|mark| outline(&names.lookup(*mark)) == CPP_CHAIN));
}

#[test]
fn links_resolve_inside_the_targets_root() {
    let build_dir = build_dir!("g++");
    build_separate(&build_dir, "");
    build_dir.run(
        "objcopy --add-gnu-debuglink=kept.dbg program; mkdir -p root/app root/store
         mv kept.dbg root/store; ln -s /store/kept.dbg root/app/kept.dbg",
    );
    let root = Arc::new(File::open(build_dir.path("root")).unwrap().into());
    let location = Location { path: "/app/program".into(), root: Some(root) };
    let mut names =
        Names::with_debug_info(build_dir.image("program"), &location, &build_dir.search(&[]));
    assert_eq!(outline(&build_dir.marked_calls("program", &mut names)), CPP_CHAIN);
}

#[test]
fn dwz_shares_entries_through_another_file() {
    let build_dir = build_dir!("g++", "dwz");
    build_dir.run("g++ -O2 -g inlines.cpp -o one; cp one two; dwz -m shared.dwz one two");
    assert_eq!(chain(&build_dir, "one", &[]), CPP_CHAIN);
    build_dir.run("mkdir moved; mv shared.dwz moved/renamed");
    assert_eq!(chain(&build_dir, "one", &["moved"]), CPP_CHAIN);
    assert_ne!(chain(&build_dir, "one", &[]), CPP_CHAIN);
}

#[test]
fn split_dwarf_is_read_loose_and_packed() {
    let build_dir = build_dir!("g++", "clang++", "llvm-dwp");
    for compiler in ["g++ -gdwarf-5", "g++ -gdwarf-4", "clang++ -gdwarf-5"] {
        let compile = format!("{compiler} -O2 -gsplit-dwarf -c inlines.cpp");
        build_dir.run(&format!("rm -f *.dwp; {compile}; g++ inlines.o -o program"));
        assert_eq!(chain(&build_dir, "program", &[]), CPP_CHAIN, "{compiler}");
        if compiler != "g++ -gdwarf-5" {
            build_dir.run("llvm-dwp inlines.dwo -o program.dwp; rm inlines.dwo");
            assert_eq!(chain(&build_dir, "program", &[]), CPP_CHAIN, "{compiler}, packed");
        }
        build_dir.run(&format!("rm -f *.dwp; {compile} -Douter=renamed"));
        let stale = chain(&build_dir, "program", &[]);
        assert!(stale.len() == 1 && stale[0].starts_with("shapes::"), "{compiler}: {stale:?}");
    }
}

#[test]
fn mini_debug_info_names_functions() {
    let build_dir = build_dir!("g++", "xz");
    build_separate(&build_dir, "");
    build_dir.run(
        "strip -g kept.dbg; xz kept.dbg; objcopy --add-section .gnu_debugdata=kept.dbg.xz program",
    );
    let mut names = build_dir.names("program", &build_dir.search(&[]));
    let calls = build_dir.marks("program", MARKER).into_iter().flat_map(|mark| names.lookup(mark));
    assert!(outline(&calls.collect::<Vec<_>>()).contains(&"shapes::outer(int) 0 0".to_owned()));
}
