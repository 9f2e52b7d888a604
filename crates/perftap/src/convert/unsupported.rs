//! Recognises the formats that `import` does not read, so that the error can say what to do
//! instead.

const IN_SPEEDSCOPE: &str =
    "open it at https://www.speedscope.app, or record the program with `perftap record`";
const WITH_PPROF: &str =
    "convert it with `go tool pprof -proto PROGRAM FILE > out.pb.gz`, and import that";
const UNPACK: &str = "unpack it first";

/// Magic bytes, the format's name, and the remedy.
#[rustfmt::skip]
const BY_PREFIX: &[(&[u8], &str, &str)] = &[
    (b"FLR\0", "a Java Flight Recorder (JFR) file",
        "convert it with async-profiler's `jfrconv -o collapsed FILE out.txt`, and import that"),
    (b"Nettrace", "a .NET nettrace file",
        "open it in PerfView or Visual Studio, or record the program with `perftap record`"),
    (b"2ELIFREP", "a perf.data file of a big-endian machine",
        "fold its stacks there with `perf script | stackcollapse-perf.pl`, and import those"),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", "a gperftools CPU profile", WITH_PPROF),
    (b"heap profile: ", "a heap profile in pprof's legacy text format", WITH_PPROF),
    (b"heap_v2/", "a jemalloc heap profile",
        "convert it with `jeprof --collapsed PROGRAM FILE > out.txt`, and import that"),
    (b"goroutine profile: ", "a profile in pprof's legacy text format", WITH_PPROF),
    (b"--- contention", "a profile in pprof's legacy text format", WITH_PPROF),
    (b"--- mutex", "a profile in pprof's legacy text format", WITH_PPROF),
    (b"go 1.", "a Go execution trace", "open it with `go tool trace FILE`"),
    (b"gmon\x01\0", "a gprof file", "read it with `gprof PROGRAM FILE`"),
    (b"JAVA PROFILE 1", "a Java heap dump (HPROF)", "open it in VisualVM or Eclipse MAT"),
    (b"# callgrind format", "a Callgrind file", IN_SPEEDSCOPE),
    (b"\x7fELF", "a program or a core dump", "record a program with `perftap record -- PROGRAM`"),
    (b"PK\x03\x04", "a zip archive", UNPACK),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
    (b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (b"BZh91AY", "compressed with bzip2", UNPACK),
];

/// Text near the start of a JSON file, the format's name, and the remedy. The first match wins.
#[rustfmt::skip]
const BY_JSON_TEXT: &[(&str, &str, &str)] = &[
    ("speedscope.app", "a speedscope file", IN_SPEEDSCOPE),
    ("\"shared\"", "a speedscope file", IN_SPEEDSCOPE),
    ("\"traceEvents\"", "a Chrome trace", "open it at https://ui.perfetto.dev"),
    ("\"ph\"", "a Chrome trace", "open it at https://ui.perfetto.dev"),
    ("\"selfSize\"", "a V8 heap profile (.heapprofile)", IN_SPEEDSCOPE),
    ("\"callFrame\"", "a V8 CPU profile (.cpuprofile)", IN_SPEEDSCOPE),
    ("\"hitCount\"", "a V8 CPU profile (.cpuprofile)", IN_SPEEDSCOPE),
    ("\"node_fields\"", "a V8 heap snapshot", "open it in Chrome's DevTools"),
    ("\"meta\"", "a Firefox Profiler file", "open it at https://profiler.firefox.com"),
    ("\"libs\"", "a Firefox Profiler file", "open it at https://profiler.firefox.com"),
    ("", "a JSON file", "have its tool write one of those"),
];

/// The error message for a file that begins with `head`, if its format is known.
pub(super) fn recognize(head: &[u8]) -> Option<String> {
    let by_prefix = BY_PREFIX.iter().find(|it| head.starts_with(it.0)).map(|it| (it.1, it.2));
    let (format, remedy) = by_prefix.or_else(|| of_text(&String::from_utf8_lossy(head)))?;
    Some(format!(
        "it is {format}, and `import` reads only perf.data, pprof and folded stacks; {remedy}"
    ))
}

fn of_text(text: &str) -> Option<(&'static str, &'static str)> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    // A frame's name may begin with a bracket too: `{main}`, `[unknown]`.
    let opens = |outer, inner| {
        text.strip_prefix(outer).is_some_and(|it: &str| it.trim_start().starts_with(inner))
    };
    let first_line = text.lines().find(|line| !line.starts_with('#') && !line.is_empty())?;
    if opens('{', '"') || opens('[', '{') {
        BY_JSON_TEXT.iter().find(|it| text.contains(it.0)).map(|it| (it.1, it.2))
    } else if ["<?xml", "<svg", "<!DOCTYPE", "<!doctype", "<html"]
        .iter()
        .any(|it| text.starts_with(it))
    {
        Some(("an SVG, HTML or XML file", "import the profile that it was made from"))
    } else if !first_line.contains(';') && first_line.split_whitespace().any(is_perf_timestamp) {
        Some((
            "the output of `perf script`",
            "import the perf.data file itself, or fold this one with stackcollapse-perf.pl",
        ))
    } else if text.lines().take(20).any(|line| line.starts_with("events: ")) {
        Some(("a Callgrind file", IN_SPEEDSCOPE))
    } else {
        None
    }
}

/// Such as `8858.119652:`.
fn is_perf_timestamp(word: &str) -> bool {
    let parts = word.strip_suffix(':').and_then(|time| time.split_once('.'));
    parts.is_some_and(|(seconds, fraction)| {
        fraction.len() >= 6 && seconds.parse::<u64>().is_ok() && fraction.parse::<u64>().is_ok()
    })
}
