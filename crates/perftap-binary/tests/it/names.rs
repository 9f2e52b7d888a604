//! Names from a binary's own symbols and DWARF.

use perftap_binary::names::Names;

use crate::build_dir::{CPP_CHAIN, MARKER, build_dir, outline, without_sections};

#[test]
fn every_compiler_linker_and_format_gives_the_same_inlined_calls() {
    let build_dir = build_dir!("g++", "clang++", "ld.lld", "mold");
    for build in [
        "g++ -g",
        "g++ -g -no-pie -fuse-ld=lld",
        "g++ -g -fuse-ld=mold",
        "g++ -g -static",
        "g++ -g -shared -fPIC -fuse-ld=lld",
        "g++ -gdwarf-4",
        "g++ -g -gz=zlib",
        "g++ -g -gz=zlib-gnu",
        "g++ -g -Wl,--compress-debug-sections=zstd",
        "gcc -g -m32",
        "clang++ -g",
    ] {
        build_dir.run(&format!("{build} -O2 inlines.cpp -o program"));
        let calls = build_dir
            .marked_calls("program", &mut build_dir.names("program", &build_dir.search(&[])));
        assert_eq!(outline(&calls), CPP_CHAIN, "{build}");
        assert!(calls[0].extent.is_some() && calls[1].extent.is_none());
        for line in calls.iter().flat_map(|call| [&call.defined, &call.at]).flatten() {
            assert_eq!(line.path, build_dir.path("inlines.cpp").to_str().unwrap(), "{build}");
            if build.starts_with("clang") {
                let sum = crate::build_dir::hex(&line.md5.unwrap());
                assert!(build_dir.run("md5sum inlines.cpp").starts_with(sum.as_bytes()));
            }
        }
    }
}

#[test]
fn a_private_function_with_no_copy_is_qualified_by_its_scopes() {
    let build_dir = build_dir!("g++");
    for options in ["", "-flto"] {
        build_dir
            .run(&format!("sed /out_of_line/d inlines.cpp > a.cpp; g++ -g -O2 {options} a.cpp"));
        let calls =
            build_dir.marked_calls("a.out", &mut build_dir.names("a.out", &build_dir.search(&[])));
        assert_eq!(outline(&calls)[1], "shapes::(anonymous namespace)::middle 10 11", "{options}");
    }
}

#[test]
fn rust_names_have_no_hash() {
    let build_dir = build_dir!("rustc", "gcc");
    for scheme in ["", "-C symbol-mangling-version=v0"] {
        build_dir.run(&format!(
            "rustc -g -O {scheme} --crate-type lib --emit obj inlines.rs; gcc -shared inlines.o"
        ));
        let calls =
            build_dir.marked_calls("a.out", &mut build_dir.names("a.out", &build_dir.search(&[])));
        assert_eq!(outline(&calls), ["inlines::outer 10 11", "inlines::inner 4 6"]);
    }
}

#[test]
fn clones_and_aliases_take_the_public_name_and_stripped_code_none() {
    let build_dir = build_dir!("gcc");
    build_dir.run(
        "gcc -O2 -shared -fPIC neighbours.c -o cloned
         nm cloned | grep 'hidden\\.'; nm cloned | grep __internal_entry.cold
         gcc -O2 -fno-toplevel-reorder -shared -fPIC neighbours.c -o full; strip full -o stripped",
    );
    let mut cloned = Names::symbols_only(build_dir.image("cloned"));
    assert_eq!(outline(&cloned.lookup(build_dir.marks("cloned", MARKER)[0])), ["hidden 0 0"]);
    assert_eq!(outline(&cloned.lookup(build_dir.marks("cloned", 0x5eed_c01d)[0])), ["entry 0 0"]);

    let hot = build_dir.marks("full", MARKER)[0];
    let extent = Names::symbols_only(build_dir.image("full")).lookup(hot).remove(0).extent.unwrap();
    for image in [build_dir.image("stripped"), without_sections(build_dir.read("stripped"))] {
        let mut stripped = Names::symbols_only(image);
        let call = stripped.lookup(hot).remove(0);
        assert_eq!((call.name, call.extent), (None, Some(extent.clone())));
        let calls = (extent.start - 64..extent.end + 32).flat_map(|at| stripped.lookup(at));
        let named: Vec<_> = calls.filter_map(|call| call.name).collect();
        assert_eq!(named.iter().filter(|name| *name == "label").count(), 1);
        assert!(named.contains(&"exported".to_owned()) && named.contains(&"entry".to_owned()));
    }
}

#[test]
fn plt_stubs_are_named_after_their_targets() {
    let build_dir = build_dir!("gcc", "ld.lld", "mold");
    for options in ["", "-Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold", "-m32"] {
        build_dir.run(&format!("gcc -O2 -shared -fPIC {options} neighbours.c -o library"));
        let call = build_dir.run("objdump -d library | grep -o '[0-9a-f]* <getpid.plt>$'");
        let call = String::from_utf8(call).unwrap();
        let stub = u64::from_str_radix(call.split(' ').next().unwrap(), 16).unwrap();
        let calls = Names::symbols_only(build_dir.image("library")).lookup(stub + 1);
        assert_eq!(outline(&calls), ["getpid@plt 0 0"], "{options}");
    }
}

#[test]
fn the_c_library_shows_its_public_names() {
    let build_dir = build_dir!("gcc");
    build_dir.run("cp $(gcc -print-file-name=libc.so.6) libc");
    let mut symbols_only = Names::symbols_only(build_dir.image("libc"));
    let mut with_debug_info = build_dir.names("libc", &build_dir.search(&[]));
    for name in ["malloc", "free", "read", "nanosleep", "pthread_mutex_lock"] {
        let line = build_dir.run(&format!("nm -D libc | grep ' {name}@@'"));
        let address = u64::from_str_radix(str::from_utf8(&line[..16]).unwrap(), 16).unwrap();
        for names in [&mut symbols_only, &mut with_debug_info] {
            assert_eq!(names.lookup(address)[0].name.as_deref(), Some(name));
        }
    }
}

#[test]
fn symbols_that_nest_or_expand_without_end_stay_short() {
    let build_dir = build_dir!("gcc");
    build_dir.run("gcc -shared -fPIC neighbours.c -o library");
    // Each parameter is a pair of the one before.
    let doubling = (1..30).map(|at| char::from_digit(at, 36).unwrap().to_ascii_uppercase());
    let doubling: String = doubling.map(|last| format!("S_IS{last}_S{last}_E")).collect();
    for (symbol, start) in [
        (format!("_Z4wide1PIiiES_IS0_S0_E{doubling}"), "wide"),
        (format!("_Z4deep{}i", "P".repeat(9000)), "deep"),
        (format!("_Z4deep{}i{}", "1AI".repeat(3000), "E".repeat(3000)), "deep"),
        ("x".repeat(50_000), "x"),
    ] {
        build_dir.run(&format!("objcopy --redefine-sym hidden={symbol} library renamed"));
        let calls =
            build_dir.marked_calls("renamed", &mut Names::symbols_only(build_dir.image("renamed")));
        let name = calls[0].name.as_deref().unwrap();
        assert!(name.len() <= 16 << 10 && name.trim_start_matches("_Z4").starts_with(start));
    }
}
