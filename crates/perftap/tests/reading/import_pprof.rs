//! `import` of pprof: perftap's own export, and profiles assembled here.

use std::io::Read;

use crate::import_folded::{gzipped, refusal};
use crate::oversized_imports::confined;
use crate::recording::shop;
use crate::{Folder, stderr};

#[test]
fn an_export_comes_back_with_its_stacks_lines_threads_and_quality() {
    let folder = Folder::with(shop());
    folder.run("export run.perftap --format pprof -o run.pb.gz");
    folder.run("import run.pb.gz -o back");
    for options in ["", "--no-inline", "--tid worker", "--pid 20", "--module kernel"] {
        let stacks = |file| folder.run(&format!("export {file} --format folded {options}"));
        assert_eq!(stacks("back"), stacks("run.perftap"), "{options}");
    }
    for view in ["functions", "lines", "ips", "modules"] {
        // Rows of equal cost may come in another order.
        let rows = |file| {
            let csv = folder.run(&format!("report {file} --view {view} --format csv"));
            csv.lines().map(String::from).collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(rows("back"), rows("run.perftap"), "{view}");
    }
    let head = folder.json("report back");
    assert!(head["metric"] == "cpu" && head["samples"] == 900, "{head}");
    assert!(head["quality"]["lost"] == 100_000_000 && head["quality"]["truncated"] == 50_000_000);
}

#[test]
fn an_exported_heap_has_each_metric_as_a_sample_type() {
    let folder = Folder::with(include_bytes!("../recording/samples/memory-1.perftap").to_vec());
    folder.run("export run.perftap --format pprof -o run.pb.gz");
    for (option, metric) in
        [("", "bytes"), ("-e alloc_objects", "allocations"), ("-e peak_space", "peak-bytes")]
    {
        folder.run(&format!("import run.pb.gz -o back {option}"));
        let stacks = |arguments: &str| folder.run(&format!("export --format folded {arguments}"));
        assert_eq!(stacks("back"), stacks(&format!("run.perftap --metric {metric}")));
    }
}

fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::uint64::encode(tag, &value, &mut bytes);
    bytes
}

fn message(tag: u32, fields: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &fields.concat(), &mut bytes);
    bytes
}

fn sample(location: u64, values: [u64; 2]) -> Vec<u8> {
    message(2, &[number(1, location), number(2, values[0]), number(2, values[1])])
}

/// Locations 1 and 2 are named and have no address. Location 3 is only an address in `/bin/app`.
fn profile(samples: &[Vec<u8>]) -> Vec<u8> {
    let strings = ["", "samples", "count", "cpu", "milliseconds", "a", "_Z1bv", "/bin/app"];
    let line = |function| message(4, &[number(1, function)]);
    let definitions = [
        message(1, &[number(1, 1), number(2, 2)]),
        message(1, &[number(1, 3), number(2, 4)]),
        message(
            3,
            &[number(1, 1), number(2, 0x5000), number(3, 0x6000), number(4, 0x100), number(5, 7)],
        ),
        message(4, &[number(1, 1), line(1)]),
        message(4, &[number(1, 2), line(2)]),
        message(4, &[number(1, 3), number(2, 1), number(3, 0x5020)]),
        message(5, &[number(1, 1), number(2, 5)]),
        message(5, &[number(1, 2), number(3, 6)]),
    ];
    [definitions.concat(), samples.concat(), strings.map(|it| message(6, &[it.into()])).concat()]
        .concat()
}

#[test]
fn locations_without_addresses_or_names_stay_apart() {
    let folder = Folder::new();
    folder.write("input", profile(&[sample(1, [3, 30]), sample(2, [2, 20]), sample(3, [1, 10])]));
    folder.run("import input -o out");
    let stacks = folder.run("export out --format folded");
    assert_eq!(stacks, "app;a 30000000\napp;app+0x120 10000000\napp;b() 20000000\n");
    assert_eq!(folder.json("report out")["samples"], 6);
}

/// One stack with two values, of these types. The third is the period's.
fn typed_profile(types: [(&str, &str); 3], period: u64, values: [u64; 2]) -> Vec<u8> {
    let value_type =
        |tag, index: u64| message(tag, &[number(1, 2 * index + 1), number(2, 2 * index + 2)]);
    let strings = [""].into_iter().chain(types.into_iter().flat_map(|it| [it.0, it.1]));
    let strings = strings.flat_map(|it| message(6, &[it.into()])).collect();
    let (location, period) = (message(4, &[number(1, 1), number(3, 0x10)]), number(12, period));
    [
        value_type(1, 0),
        value_type(1, 1),
        value_type(11, 2),
        period,
        location,
        sample(1, values),
        strings,
    ]
    .concat()
}

#[test]
fn bytes_and_times_keep_their_units() {
    let heap = [("inuse_objects", "count"), ("inuse_space", "bytes"), ("space", "bytes")];
    let mutex = [("contentions", "count"), ("delay", "microseconds"), ("contentions", "count")];
    for (bytes, metric, unit, title) in [
        (typed_profile(heap, 1, [3, 3 << 20]), "bytes", "bytes", "MiB of inuse_space"),
        (typed_profile(mutex, 1, [3, 1500]), "time", "nanoseconds", "1.50 ms of delay"),
    ] {
        let folder = Folder::new();
        folder.write("input", bytes);
        folder.run("import input -o out");
        folder.run("export out --format pprof -o again.pb.gz");
        folder.run("import again.pb.gz -o again");
        for file in ["out", "again"] {
            let head = folder.json(&format!("report {file} --metric {metric}"));
            assert!(head["metric"] == metric && head["unit"] == unit, "{head}");
            assert!(folder.run(&format!("report {file}")).lines().next().unwrap().ends_with(title));
        }
    }
}

#[test]
fn a_sampled_heap_is_as_noisy_as_its_samples() {
    let types = [("inuse_objects", "count"), ("inuse_space", "bytes"), ("space", "bytes")];
    let folder = Folder::new();
    for kind in ["inuse_objects", "inuse_space"] {
        for (name, samples) in [("base", 4), ("new", 6)] {
            folder.write("input", typed_profile(types, 1 << 19, [samples << 13, samples << 19]));
            folder.run(&format!("import input -o {name} --event {kind}"));
        }
        let json = folder.json("diff base new --compare absolute");
        assert!(json["samples"] == 6 && json["rows"][0]["verdict"] == "noise", "{json}");
    }
}

#[test]
fn a_damaged_profile_is_refused() {
    let sound = profile(&[sample(1, [1, 10])]);
    let packed = gzipped(&sound);
    for (bytes, words) in [
        (profile(&[sample(9, [1, 10])]), "a location is missing"),
        (profile(&[message(2, &[number(1, 1), number(2, 1)])]), "lacks a value"),
        (profile(&[message(4, &[number(1, 1)])]), "there twice"),
        (profile(&[sample(1, [1, 1 << 62])]), "too large"),
        (sound[..sound.len() - 3].to_vec(), "damaged"),
        (packed[..packed.len() - 3].to_vec(), "damaged or cut"),
    ] {
        let message = refusal(bytes, "");
        assert!(message.contains(words), "{words}: {message}");
    }
}

#[test]
fn a_small_profile_with_huge_counts_needs_little_memory() {
    let folder = Folder::new();
    folder.write("counts", profile(&[sample(1, [1 << 40, 1 << 40])]));
    let Some(output) = confined(&folder, "import counts -o out") else { return };
    assert!(output.status.success() && stderr(&output).contains("counts as one"), "{output:?}");
    let mut bomb = profile(&[]);
    std::io::repeat(0x12).take(32 << 20).read_to_end(&mut bomb).unwrap();
    folder.write("bomb", gzipped(&bomb));
    let refused = confined(&folder, "import bomb -o never").unwrap();
    assert!(!refused.status.success() && stderr(&refused).contains("256 times"), "{refused:?}");
}
