//! Small import files that declare huge sizes are read with little memory and CPU time.

use std::process::Output;

use crate::{Folder, stderr, tool};

/// Runs perftap with 512 MiB of address space, and fails if it is killed or panics.
pub fn confined(folder: &Folder, arguments: &str) -> Option<Output> {
    let mut command = folder.command(tool("prlimit")?, "--as=536870912 --cpu=10 --core=0");
    command.arg(env!("CARGO_BIN_EXE_perftap")).args(arguments.split(' '));
    // Each arena reserves 64 MiB that it never uses.
    let output = command.env("MALLOC_ARENA_MAX", "1").output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{arguments}: {}", stderr(&output));
    Some(output)
}

fn import_fails(name: &str, file: &[u8], words: &str) {
    assert!(file.len() < 100_000, "{name} is not small");
    let folder = Folder::new();
    folder.write(name, file);
    let Some(output) = confined(&folder, &format!("import {name} -o out")) else { return };
    assert!(!output.status.success() && stderr(&output).contains(words), "{name}: {output:?}");
    assert!(!folder.path("out").exists());
}

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

pub fn record(kind: u32, misc: u32, body: &[u8]) -> Vec<u8> {
    [&words(&[pair(kind, (8 + body.len() as u32) << 16 | misc)]), body].concat()
}

/// The software clock, every millisecond, with the instruction and the thread in each sample.
fn attribute() -> Vec<u8> {
    words(&[pair(1, 64), 0, 1_000_000, 3, 0, 0, 0, 0])
}

fn sample() -> Vec<u8> {
    record(9, 2, &words(&[0x1000, pair(7, 7)]))
}

fn descriptions(events: u32, ids: u32, name: u32) -> Vec<u8> {
    [words(&[pair(events, 64)]), attribute(), words(&[pair(ids, name)]), b"clock\0\0\0".into()]
        .concat()
}

/// A perf.data file in both of its layouts.
fn perf_data(descriptions: &[u8], records: &[u8]) -> [Vec<u8>; 2] {
    let (length, size) = (records.len() as u64, descriptions.len() as u64);
    let header = words(&[104, 64, 104, 64, 168, length, 0, 0, 1 << 12, 0, 0, 0]);
    let table = words(&[168 + length + 16, size]);
    let feature = record(80, 0, &[&words(&[12]), descriptions].concat());
    [
        [b"PERFILE2", &header[..], &attribute(), records, &table, descriptions].concat(),
        [b"PERFILE2", &words(&[16])[..], &record(64, 0, &attribute()), &feature, records].concat(),
    ]
}

/// Records of `perf record -z` that unpack to so many copies of 1 MiB of this record.
fn compressed(inner: &[u8], mebibytes: usize) -> Vec<u8> {
    let frame = zstd::bulk::compress(&inner.repeat((1 << 20) / inner.len()), 1).unwrap();
    record(81, 0, &frame).repeat(mebibytes)
}

#[test]
fn perf_data_with_valid_sizes_is_imported() {
    let trace = [record(71, 0, &words(&[24, 0, 0, 0, 0])), vec![0xff; 24]].concat();
    let records = [sample(), trace, compressed(&sample(), 1)].concat();
    let [file, mut pipe] = perf_data(&descriptions(1, 0, 8), &records);
    // The formats of tracepoints.
    pipe.extend([record(66, 0, &words(&[16])), vec![0xff; 16], sample()].concat());
    for (bytes, samples) in [(file, 1), (pipe, 2)] {
        let folder = Folder::new();
        folder.write("perf.data", bytes);
        let Some(output) = confined(&folder, "import -o out") else { return };
        assert!(output.status.success(), "{output:?}");
        assert_eq!(folder.json("report out")["samples"], samples + (1 << 20) / sample().len());
    }
}

#[test]
fn perf_data_with_oversized_fields_is_refused() {
    let sound = descriptions(1, 0, 8);
    let mapping = words(&[pair(7, 7), 0x1000, 0x1000, 0, 255, 0, 0, pair(5, 2), u64::from(b'/')]);
    for (name, descriptions, records) in [
        ("events", &descriptions(u32::MAX, 0, 8), sample()),
        ("ids", &descriptions(1, u32::MAX, 8), sample()),
        ("name", &descriptions(1, 0, u32::MAX), sample()),
        ("trace", &sound, [sample(), record(71, 0, &words(&[1 << 40, 0, 0, 0, 0]))].concat()),
        ("build-id", &sound, record(10, 1 << 14 | 2, &mapping)),
        ("many-records", &sound, compressed(&sample(), 500)),
        ("long-records", &sound, compressed(&record(9, 2, &[0; 65_520]), 700)),
    ] {
        for file in perf_data(descriptions, &records) {
            import_fails(name, &file, "damaged");
        }
    }
    // The size of an attribute, and of each section.
    for (position, claim) in [(16, 0), (32, 1 << 40), (48, 1 << 40), (64, 1 << 40), (200, 1 << 40)]
    {
        let [mut file, _] = perf_data(&sound, &sample());
        file[position..][..8].copy_from_slice(&words(&[claim]));
        import_fails(&format!("size-at-{position}"), &file, "damaged");
    }
}

#[test]
fn oversized_folded_stacks_are_refused() {
    import_fails("sum", b"a 9223372036854775807\nb 1\n", "line 2: the weights are too large");
    import_fails("weight", b"a 99999999999999999999\n", "line 1");
    let Some(endless) = confined(&Folder::new(), "import /dev/zero -o out") else { return };
    assert!(!endless.status.success() && stderr(&endless).contains("line 1"), "{endless:?}");
}
