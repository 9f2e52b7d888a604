//! A file of any format that `import` knows, converted into a recording that must open.

#![no_main]

#[path = "../../crates/perftap/src/convert"]
mod convert {
    mod destination;
    mod folded;
    mod gunzip;
    mod input;
    mod perf_data;
    mod pprof;
    mod unsupported;

    pub fn run(input: std::fs::File, output: std::fs::File, event: Option<&str>) -> bool {
        let search = perftap_binary::names::Search::with_environment(vec![], |_| None);
        input::convert(input, output, search, event).is_ok()
    }
}

use std::io::{Seek, Write};

use perftap_report::Profile;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut file, mut output) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let events = [None, None, None, None, Some("before"), Some("samples"), Some("cpu-clock")];
    if convert::run(file, output.try_clone().unwrap(), events[input.len() % events.len()]) {
        output.rewind().unwrap();
        // Inlined calls can make a small profile's call tree larger than readers allow.
        if let Err(error) = Profile::load(output) {
            assert!(error.to_string().contains("far larger"), "{error}");
        }
    }
});
