//! Debug information that is not in the binary.

use std::fs::File;
use std::sync::Arc;

use perftap_binary::names::{Location, Names, find_image};

use crate::workshop::{CPP_CHAIN, MARKER, Workshop, hex, outline, workshop};

pub const NAMELESS: [&str; 1] = ["? 0 0"];

/// Builds a stripped `program`, its `kept.dbg`, and the `other.dbg` of a slightly different build.
pub fn build_separate(workshop: &Workshop, options: &str) {
    workshop.run(&format!(
        "g++ -O2 -g {options} inlines.cpp -o full; objcopy --only-keep-debug full kept.dbg
         sed 's/+ 7/+ 8/' inlines.cpp > other.cpp; g++ -O2 -g {options} other.cpp -o other
         objcopy --only-keep-debug other other.dbg; strip full -o program"
    ));
}

fn chain(workshop: &Workshop, name: &str, folders: &[&str]) -> Vec<String> {
    outline(&workshop.marked_calls(name, &mut workshop.names(name, &workshop.search(folders))))
}

#[test]
fn a_debuglink_is_followed_only_to_the_same_build() {
    for options in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let workshop = workshop!("g++");
        build_separate(&workshop, options);
        workshop.run("objcopy --add-gnu-debuglink=kept.dbg program");
        assert_eq!(chain(&workshop, "program", &[]), CPP_CHAIN);
        workshop.run("mkdir .debug; mv kept.dbg .debug; mkfifo kept.dbg");
        assert_eq!(chain(&workshop, "program", &[]), CPP_CHAIN);
        workshop.run("cp other.dbg .debug/kept.dbg");
        assert_eq!(chain(&workshop, "program", &[]), NAMELESS, "{options}");
    }
}

#[test]
fn symbol_paths_are_searched_by_build_id() {
    let workshop = workshop!("g++");
    build_separate(&workshop, "-Wl,--build-id");
    let id = hex(workshop.image("program").build_id());
    let (folder, file) = id.split_at(2);
    workshop.run(&format!(
        "mkdir -p flat tree/.build-id/{folder} wrong/.build-id/{folder}; mkfifo flat/pipe
         cp kept.dbg flat/anything; cp kept.dbg tree/.build-id/{folder}/{file}.debug
         cp other.dbg wrong/.build-id/{folder}/{file}.debug; cp other.dbg wrong/program.debug"
    ));
    for folders in [&["flat"][..], &["tree"], &["kept.dbg"], &["wrong", "absent", "tree"]] {
        assert_eq!(chain(&workshop, "program", folders), CPP_CHAIN, "{folders:?}");
    }
    assert_eq!(chain(&workshop, "program", &["wrong"]), NAMELESS);
}

#[test]
fn a_rebuilt_binary_is_passed_over_for_the_debug_file() {
    let workshop = workshop!("g++");
    build_separate(&workshop, "-Wl,--build-id");
    let (id, path) = (workshop.image("program").build_id().to_vec(), workshop.path("program"));
    let marks = workshop.marks("program", MARKER);
    let search = workshop.search(&["kept.dbg"]);
    let code = find_image(&id, &path, &search).unwrap();
    assert_eq!(code.bytes_at(marks[0], 4), Some(&MARKER.to_le_bytes()[..]));

    workshop.run("mv other program");
    assert!(find_image(&id, &path, &workshop.search(&[])).is_none());
    let debug = Arc::new(find_image(&id, &path, &search).unwrap());
    assert!(debug.is_debug_only() && debug.bytes_at(marks[0], 4).is_none());
    let mut names = Names::thorough(debug, &Location { path, root: None }, &search);
    assert!(marks.iter().any(|mark| outline(&names.lookup(*mark)) == CPP_CHAIN));
}

#[test]
fn links_resolve_inside_the_targets_root() {
    let workshop = workshop!("g++");
    build_separate(&workshop, "");
    workshop.run(
        "objcopy --add-gnu-debuglink=kept.dbg program; mkdir -p root/app root/store
         mv kept.dbg root/store; ln -s /store/kept.dbg root/app/kept.dbg",
    );
    let root = Arc::new(File::open(workshop.path("root")).unwrap().into());
    let location = Location { path: "/app/program".into(), root: Some(root) };
    let mut names = Names::thorough(workshop.image("program"), &location, &workshop.search(&[]));
    assert_eq!(outline(&workshop.marked_calls("program", &mut names)), CPP_CHAIN);
}

#[test]
fn dwz_shares_entries_through_another_file() {
    let workshop = workshop!("g++", "dwz");
    workshop.run("g++ -O2 -g inlines.cpp -o one; cp one two; dwz -m shared.dwz one two");
    assert_eq!(chain(&workshop, "one", &[]), CPP_CHAIN);
    workshop.run("mkdir moved; mv shared.dwz moved/renamed");
    assert_eq!(chain(&workshop, "one", &["moved"]), CPP_CHAIN);
    assert_ne!(chain(&workshop, "one", &[]), CPP_CHAIN);
}

#[test]
fn split_dwarf_is_read_loose_and_packed() {
    let workshop = workshop!("g++", "clang++", "llvm-dwp");
    for compiler in ["g++ -gdwarf-5", "g++ -gdwarf-4", "clang++ -gdwarf-5"] {
        let compile = format!("{compiler} -O2 -gsplit-dwarf -c inlines.cpp");
        workshop.run(&format!("rm -f *.dwp; {compile}; g++ inlines.o -o program"));
        assert_eq!(chain(&workshop, "program", &[]), CPP_CHAIN, "{compiler}");
        if compiler != "g++ -gdwarf-5" {
            workshop.run("llvm-dwp inlines.dwo -o program.dwp; rm inlines.dwo");
            assert_eq!(chain(&workshop, "program", &[]), CPP_CHAIN, "{compiler}, packed");
        }
        workshop.run(&format!("rm -f *.dwp; {compile} -Douter=renamed"));
        let stale = chain(&workshop, "program", &[]);
        assert!(stale.len() == 1 && stale[0].starts_with("shapes::"), "{compiler}: {stale:?}");
    }
}

#[test]
fn mini_debug_info_names_functions() {
    let workshop = workshop!("g++", "xz");
    build_separate(&workshop, "");
    workshop.run(
        "strip -g kept.dbg; xz kept.dbg; objcopy --add-section .gnu_debugdata=kept.dbg.xz program",
    );
    let mut names = workshop.names("program", &workshop.search(&[]));
    let calls = workshop.marks("program", MARKER).into_iter().flat_map(|mark| names.lookup(mark));
    assert!(outline(&calls.collect::<Vec<_>>()).contains(&"shapes::outer(int) 0 0".to_owned()));
}
