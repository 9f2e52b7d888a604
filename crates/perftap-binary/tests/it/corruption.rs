//! Corrupt files must cause neither a panic nor a hang.

use std::sync::Arc;

use perftap_binary::Image;
use perftap_binary::arch::{Arch, Registers};
use perftap_binary::names::{Location, Names};
use perftap_binary::unwind::{self, AddressSpace, Code, MAX_FRAMES, Stack, Tables};

use crate::build_dir::{BuildDir, MARKER, build_dir};

struct SingleImage(Tables);

impl AddressSpace for SingleImage {
    type Frame = ();

    fn locate(&mut self, address: u64) -> Option<((), Code<'_>)> {
        Some(((), Code::Module { tables: &mut self.0, address }))
    }
}

/// Symbolizes and unwinds with corrupted copies, and counts those that still name the marker.
fn count_still_named(build_dir: &BuildDir, name: &str, rounds: u64, changes: usize) -> u64 {
    let (original, mark) = (build_dir.read(name), build_dir.marks(name, MARKER)[0]);
    let targets: Vec<_> = (0..original.len() - 8).filter(|at| original[*at] != 0).collect();
    let location = Location { path: build_dir.path(name), root: None };
    let mut named = 0;
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..changes) {
            let at = targets[random.usize(..targets.len())];
            match random.u8(..4) {
                0 => bytes[at & !3..][..8].fill(0xff),
                1 => bytes[at] = 0,
                _ => bytes[at] = random.u8(..),
            }
        }
        if seed % 16 == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        let Ok(image) = Image::from_bytes(bytes).map(Arc::new) else { continue };
        image.address_of_offset(random.u64(..0x4000));
        let mut names = Names::with_debug_info(image.clone(), &location, &build_dir.search(&[]));
        named += u64::from(names.lookup(mark).first().is_some_and(|call| call.name.is_some()));
        let mut near = || mark + random.u64(..0x240) - 0x180;
        let words: Vec<_> = (0..32).flat_map(|_| near().to_le_bytes()).collect();
        let stack =
            Stack { start: 0x100, bytes: &words, frame_pointer_chain: &[near(), near()], go: None };
        let mut space = SingleImage(Tables::new(image.clone()));
        for pc in (0..8).map(|_| near()).chain([0, u64::MAX]) {
            names.lookup(pc);
            let registers =
                Registers::partial(image.arch().unwrap_or(Arch::NATIVE), pc, 0x100, Some(0x120));
            let mut frames = Vec::new();
            unwind::unwind(&registers, &stack, &mut space, &mut frames);
            assert!(frames.len() <= MAX_FRAMES);
        }
    }
    named
}

#[test]
fn corrupt_cpp() {
    let build_dir = build_dir!("g++");
    for options in ["", "-m32", "-gz -fno-asynchronous-unwind-tables -fno-exceptions"] {
        build_dir.run(&format!("gcc -O2 -g {options} inlines.cpp -o program"));
        assert!(count_still_named(&build_dir, "program", 2000, 24) > 500);
    }
}

#[test]
fn corrupt_go() {
    let build_dir = build_dir!("go");
    build_dir.run("go build -ldflags=-s -o program program.go");
    assert!(count_still_named(&build_dir, "program", 200, 20_000) > 20);
}

#[test]
fn other_files_are_refused() {
    for bytes in [&b""[..], b"#!/bin/sh\n", b"\x7fELF\x02\x01\x01"] {
        let error = Image::from_bytes(bytes.to_vec()).err().unwrap();
        assert!(error.to_string().contains("ELF"));
    }
}

#[test]
fn excessive_inlining_falls_back_to_the_symbol() {
    let build_dir = build_dir!("gcc");
    for (depth, calls) in [(200, 201), (50_000, 1)] {
        build_dir.run(&format!("gcc -shared -nostdlib -Wa,--defsym,DEPTH={depth} nested.s"));
        let found =
            build_dir.marked_calls("a.out", &mut build_dir.names("a.out", &build_dir.search(&[])));
        assert_eq!((found[0].name.as_deref(), found.len()), (Some("nested"), calls));
    }
}
