//! A perf.data file or folded stacks, converted into a recording that must open.

#![no_main]

#[path = "../../crates/perftap/src/convert/folded.rs"]
mod folded;
#[path = "../../crates/perftap/src/convert/perf_data/mod.rs"]
mod perf_data;

use std::io::{BufReader, Seek, Write};

use perftap_binary::names::Search;
use perftap_report::Profile;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut output = tempfile::tempfile().unwrap();
    let (sink, search) = (output.try_clone().unwrap(), Search::with_environment(vec![], |_| None));
    let converted = if input.starts_with(b"PERFILE2") {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).and_then(|()| file.rewind()).unwrap();
        perf_data::convert(BufReader::new(file), sink, search, None).map(|it| it.0)
    } else {
        folded::convert(input, sink, search)
    };
    if let Ok(mut recorder) = converted {
        recorder.flush().unwrap();
        output.rewind().unwrap();
        Profile::load(output).unwrap();
    }
});
