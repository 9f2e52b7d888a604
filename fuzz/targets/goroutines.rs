//! The memory of a Go program, as the readers of its goroutines and its heap profile see it. Each
//! address reads the input from that offset, which wraps around.

#![no_main]

use std::process::{Command, Stdio};
use std::sync::LazyLock;

use perftap_binary::names::Search;
use perftap_proc::files::Files;
use perftap_runtimes::{Goroutines, HeapProfile, LoadedImage};

/// `gofmt` waits for its input.
static BINARY: LazyLock<LoadedImage> = LazyLock::new(|| {
    let mut program = Command::new("gofmt").stdin(Stdio::piped()).spawn().unwrap();
    let mut files = Files::new(Search::with_environment(Vec::new(), |_| None), Default::default());
    let mappings = files.current_code(program.id());
    let mut binaries = mappings.iter().filter_map(|it| LoadedImage::of(it).ok());
    let binary = binaries.find(|it| Goroutines::new(it.clone()).is_some()).unwrap();
    program.wait().unwrap();
    binary
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&BINARY), |input: &[u8]| {
    let read = |address: u64, bytes: &mut [u8]| {
        let Some(start) = address.checked_rem(input.len() as u64) else { return false };
        let memory = input[start as usize..].iter().chain(input.iter().cycle());
        bytes.iter_mut().zip(memory).for_each(|(byte, value)| *byte = *value);
        true
    };
    let reading = Goroutines::new(BINARY.clone()).unwrap().read(&read);
    assert!(reading.is_none_or(|it| it.stacks.values().sum::<u64>() <= 512));
    HeapProfile::new(BINARY.clone()).unwrap().read(&read);
});
