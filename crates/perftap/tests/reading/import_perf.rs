//! `import` of perf.data that the installed perf cannot write, assembled here in pipe format.

use crate::Folder;
use crate::oversized_imports::{pair, record, words};

const SAMPLE: u32 = 9;
const LOST: u32 = 2;
const LOST_SAMPLES: u32 = 13;
const FINISHED_ROUND: u32 = 68;
/// IP, TID, TIME and ID.
const SAMPLE_TYPE: u64 = 0x47;
const SAMPLE_READ: u64 = 0x10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const INHERIT: u64 = 2;

/// A hardware event without a name, whose id is 100 more than its `config`.
fn attribute(config: u64, period: u64, sample_type: u64, read_format: u64, flags: u64) -> Vec<u8> {
    record(
        64,
        0,
        &words(&[
            pair(0, 64),
            config,
            period,
            sample_type,
            read_format,
            flags | SAMPLE_ID_ALL,
            0,
            0,
            100 + config,
        ]),
    )
}

fn sample(tid: u32, time: u64, id: u64, read: &[u64]) -> Vec<u8> {
    record(SAMPLE, 2, &[words(&[0x1000, pair(7, tid), time, id]), words(read)].concat())
}

fn other(kind: u32, misc: u32, body: &[u64], time: u64, id: u64) -> Vec<u8> {
    record(kind, misc, &[words(body), words(&[pair(7, 7), time, id])].concat())
}

/// The event that is imported, its sampled cost, and its lost cost.
fn import(records: &[Vec<u8>], options: &str) -> (String, u64, u64) {
    let folder = Folder::new();
    folder.write("perf.data", [b"PERFILE2".to_vec(), words(&[16]), records.concat()].concat());
    folder.run(&format!("import -o out {options}"));
    let head = folder.json("report out");
    let figure = |key| head["quality"][key].as_u64().unwrap();
    (head["event"].as_str().unwrap().into(), figure("sampled"), figure("lost"))
}

/// Three samples of cycles at a period of 1,000, one of instructions at 10, and then `more`.
fn two_events(more: &[Vec<u8>]) -> [(String, u64, u64); 2] {
    let attributes =
        [(0, 1000), (1, 10)].map(|(config, period)| attribute(config, period, SAMPLE_TYPE, 0, 0));
    let samples =
        [(1, 100), (2, 101), (3, 100), (4, 100)].map(|(time, id)| sample(7, time, id, &[]));
    ["", "-e instructions"]
        .map(|options| import(&[&attributes[..], &samples, more].concat(), options))
}

#[test]
fn events_without_names_are_not_summed() {
    assert_eq!(two_events(&[]), [("cycles".into(), 3000, 0), ("instructions".into(), 10, 0)]);
}

#[test]
fn each_lost_sample_counts_once_for_its_own_event() {
    let lost = |more: &[Vec<u8>]| two_events(more).map(|it| it.2);
    let overflow = || other(LOST, 0, &[101, 8], 5, 101);
    let total = |count, id| other(LOST_SAMPLES, 0, &[count], 0, id);
    assert_eq!(lost(&[other(LOST_SAMPLES, 0, &[2], 5, 101)]), [0, 20], "by the hardware");
    assert_eq!(lost(&[overflow()]), [6000, 20], "shared as the samples are");
    assert_eq!(lost(&[overflow(), total(1, 100), total(7, 101)]), [1000, 70]);
    assert_eq!(lost(&[overflow(), total(8, 101)]), [0, 80]);
    assert_eq!(lost(&[total(5, 100)]), [5000, 0], "at the very end");
    assert_eq!(lost(&[other(LOST_SAMPLES, 1 << 15, &[5], 0, 100)]), [0, 0], "by the user's filter");
}

#[test]
fn a_pipe_that_is_cut_short_is_partial() {
    let (sample, round) = (|time| sample(7, time, 100, &[]), || record(FINISHED_ROUND, 0, &[]));
    let head = [b"PERFILE2".to_vec(), words(&[16]), attribute(0, 1000, SAMPLE_TYPE, 0, 0)].concat();
    let whole = [head.clone(), sample(1), round(), sample(2), sample(3), round()].concat();
    let injected = [head, round(), sample(1), sample(2), sample(3)].concat();
    let cut = |bytes: usize| whole[..whole.len() - bytes].to_vec();
    for (bytes, is_partial, sampled) in [
        (cut(0), false, 3000),
        (injected, false, 3000),
        (cut(3), true, 3000),
        (cut(8 + 20), true, 2000),
        (cut(8 + 40), true, 2000),
    ] {
        let folder = Folder::new();
        folder.write("perf.data", &bytes);
        folder.run("import -o out");
        let quality = &folder.json("report out")["quality"];
        assert!(
            quality["partial"] == is_partial && quality["sampled"] == sampled,
            "{}: {quality}",
            bytes.len()
        );
    }
}

#[test]
fn inherited_counters_are_read_for_each_thread() {
    // GROUP and ID, without and with LOST.
    for format in [12, 28] {
        let attributes = [(0, 1000), (1, 0)].map(|(config, period)| {
            attribute(config, period, SAMPLE_TYPE | SAMPLE_READ, format, INHERIT)
        });
        let samples = [(7, 1, 1000, 50), (8, 2, 1100, 70), (7, 3, 2000, 60)].map(
            |(tid, time, cycles, instructions)| {
                let read: &[u64] = if format == 12 {
                    &[2, cycles, 100, instructions, 101]
                } else {
                    &[2, cycles, 100, 0, instructions, 101, 0]
                };
                sample(tid, time, 100, read)
            },
        );
        let records = [&attributes[..], &samples].concat();
        assert_eq!([import(&records, "").1, import(&records, "-e instructions").1], [3100, 130]);
    }
}
