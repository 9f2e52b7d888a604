//! `import` of folded stacks as tools and people write them, and of formats that it refuses.

use std::io::Write;

use crate::Folder;

/// The imported stacks, and the report's header.
fn import(text: impl AsRef<[u8]>, options: &str) -> (String, String) {
    let folder = Folder::new();
    folder.write("stacks", text);
    folder.run(&format!("import stacks -o out {options}"));
    (folder.run("export out --format folded"), folder.run("report out"))
}

pub fn refusal(bytes: impl AsRef<[u8]>, options: &str) -> String {
    let folder = Folder::new();
    folder.write("input", bytes);
    let message = folder.fail(&format!("import input -o out {options}"));
    assert!(!folder.path("out").exists());
    message
}

pub fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn of_two_counts_the_second_is_taken() {
    let (stacks, head) = import("main;work 10 30\n", "");
    assert!(stacks == "main;work 30\n" && head.contains("--event before"), "{stacks}{head}");
    let text = "main;work 10 30\nmain;Layer 2 5 7\nmain;gone 4 0\n 1 2\n";
    assert_eq!(import(text, "").0, "[no stack] 2\nmain;Layer 2 7\nmain;work 30\n");
    assert_eq!(
        import(text, "--event before").0,
        "[no stack] 1\nmain;Layer 2 5\nmain;gone 4\nmain;work 10\n"
    );
    let mostly: String =
        (0..20).map(|it| format!("f{it} 1 2\n")).chain(["cut 1\n".into()]).collect();
    assert!(refusal(mostly, "").contains("line 21 has one count"));
    assert!(refusal("a 1\n", "--event before").contains("line 1 has only one count"));
}

#[test]
fn a_name_may_end_in_a_number() {
    for (text, options) in [
        ("main 5\nmain;Layer 2 30\n", ""),
        ("main;phase 1 10\nmain;phase 2 20\n", ""),
        ("Thread 1 5\nThread 1;step 2 9\n", ""),
        ("main;42 7\n", ""),
        ("main;Layer 2 30\n", "--event count"),
    ] {
        assert_eq!(import(text, options).0, text);
    }
}

#[test]
fn weights_with_decimals_keep_their_proportions() {
    for (text, stacks, title) in [
        ("a 1.5\nb 0.25\nc 2\n", "a 1500\nb 250\nc 2000\n", "3,750 thousandths"),
        ("a 1234567.1\nb 2.5e-5\n", "a 1234567100000\nb 25\n", "millionths"),
        ("a 0.30000000000000004\nb 0.1234567891\n", "a 300000000\nb 123456789\n", "billionths"),
        ("a 12.000\nb 1e3\n", "a 12\nb 1000\n", "1,012 events"),
        ("a 9007199254740993000\nb 1.4\n", "a 9007199254740993000\nb 1\n", "events"),
        ("a 0.5 1.5\n", "a 1500\n", "thousandths"),
    ] {
        let (found, head) = import(text, "");
        assert!(
            found == stacks && head.lines().next().unwrap().contains(title),
            "{text}{found}{head}"
        );
    }
    for weight in ["1,5", "-0.5", "NaN", "inf", "1e400"] {
        assert!(refusal(format!("a {weight}\n"), "").contains(&format!("ends in `{weight}`")));
    }
}

#[test]
fn utf_16_and_gzip_read_like_plain_text() {
    let text = "[unknown];größe 3\n{main};a 2\n";
    let utf_16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    for bytes in
        [text.into(), utf_16(u16::to_le_bytes), utf_16(u16::to_be_bytes), gzipped(text.as_bytes())]
    {
        assert_eq!(import(bytes, "").0, text);
    }
}

#[test]
fn other_profile_formats_are_named_with_a_remedy() {
    let folder = Folder::with(crate::recording::shop());
    let export = |format| folder.run(&format!("export run.perftap --format {format}")).into_bytes();
    for (bytes, words) in [
        (b"FLR\0\0\x02\0\x01".to_vec(), ["JFR", "jfrconv"]),
        (b"Nettrace\x14\0\0\0!FastSerialization.1".into(), ["nettrace", "PerfView"]),
        (br#"{"nodes":[{"id":1,"callFrame":{"#.into(), [".cpuprofile", "speedscope.app"]),
        (
            b"app 22978  8858.119652:   250000 cpu-clock:\n".into(),
            ["perf script", "stackcollapse-perf.pl"],
        ),
        (b"version: 1\ncreator: callgrind\nevents: Ir\n".into(), ["Callgrind", "speedscope.app"]),
        (export("speedscope"), ["a speedscope file", "speedscope.app"]),
        (gzipped(&export("firefox")), ["Firefox Profiler", "profiler.firefox.com"]),
        (export("svg"), ["SVG", "made from"]),
        (gzipped(b"PERFILE2"), ["perf.data", "gunzip"]),
    ] {
        let message = refusal(bytes, "");
        assert!(words.iter().all(|it| message.contains(it)), "{words:?}: {message}");
    }
}
