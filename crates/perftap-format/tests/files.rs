//! Writes recordings and reads them back: whole, cut and damaged.

use perftap_format::*;

fn read(bytes: &[u8]) -> (Vec<Record>, Ending) {
    let mut reader = Reader::new(bytes).unwrap();
    let records = reader.by_ref().map(Result::unwrap).collect();
    (records, reader.ending().unwrap())
}

/// A sample, with its stack resolved to addresses and names.
type Resolved = (Nanos, u64, u32, Vec<(Frame, Option<String>, u32)>);

fn random_recording(seed: u64, chunks: usize) -> (Vec<u8>, Vec<Resolved>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
    let module = writer.module(Module {
        path: "m".into(),
        build_id: vec![1],
        kind: ModuleKind::Elf,
        modified: 0,
    });
    let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
    let thread = writer.thread(Thread { process, tid: 1, name: "t".into(), start: 0 });
    let addresses: Vec<u64> = (0..30).map(|_| random.u64(..) >> random.u32(0..64)).collect();
    let mut truth = Vec::new();
    for _ in 0..chunks {
        for _ in 0..random.usize(1..20) {
            let (mut stack, mut resolved) = (StackId::WHOLE, Vec::new());
            for _ in 0..random.usize(0..6) {
                let address = addresses[random.usize(..addresses.len())];
                let found =
                    [Found::Interrupted, Found::ByTable, Found::ByFramePointer][random.usize(..3)];
                let (name, line) =
                    ((!address.is_multiple_of(3)).then(|| format!("f{address}")), address as u32);
                let (frame, is_new) = writer.frame(Frame { module, address, found });
                if is_new {
                    let file =
                        writer.file(SourceFile { path: format!("{}.c", address % 4), md5: None });
                    let extent =
                        address.is_multiple_of(2).then_some(Extent { start: address, size: 9 });
                    let function = writer.function(Function {
                        module,
                        name: name.clone(),
                        extent,
                        source: None,
                    });
                    writer.name(FrameName {
                        frame,
                        calls: vec![Call { function, at: Some(SourceLine { file, line }) }],
                    });
                }
                stack = writer.stack(stack, frame);
                resolved.insert(0, (Frame { module, address, found }, name, line));
            }
            let (time, weight, cpu) =
                (random.u64(..1 << 40) * 1000, random.u64(..1 << 40), random.u32(..));
            writer.sample(Sample { time, thread, stack, weight, cpu });
            truth.push((time, weight, cpu, resolved));
        }
        writer.flush().unwrap();
    }
    (writer.finish().unwrap(), truth)
}

/// It indexes without checks, as readers may.
fn resolve(records: Vec<Record>) -> Vec<Resolved> {
    let (mut frames, mut nodes, mut functions, mut samples) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for record in records {
        match record {
            Record::Frames(new) => frames.extend(new.into_iter().map(|frame| (frame, None, 0))),
            Record::Stacks(new) => nodes.extend(new),
            Record::Functions(new) => functions.extend(new),
            Record::Names(names) => {
                for FrameName { frame, calls } in names {
                    let frame = &mut frames[frame.index()];
                    (frame.1, frame.2) = (
                        functions[calls[0].function.index()].name.clone(),
                        calls[0].at.map_or(0, |at| at.line),
                    );
                }
            }
            Record::Samples(new) => samples.extend(new),
            _ => {}
        }
    }
    let node = |stack: StackId| {
        stack.index().checked_sub(StackId::FIRST.index()).map(|index| nodes[index])
    };
    let resolved = |sample: Sample| {
        let stack = std::iter::successors(node(sample.stack), |it| node(it.parent));
        (
            sample.time,
            sample.weight,
            sample.cpu,
            stack.map(|it| frames[it.frame.index()].clone()).collect(),
        )
    };
    samples.into_iter().map(resolved).collect()
}

/// A file of one chunk with these records in it.
fn file_of(records: &[u8]) -> Vec<u8> {
    let packed = zstd::bulk::compress(records, 1).unwrap();
    let sizes = [packed.len() as u32, records.len() as u32].map(u32::to_le_bytes).concat();
    let checksum = crc32fast::hash(&[&sizes[..], &packed].concat());
    [&MAGIC[..], &VERSION.to_le_bytes(), &sizes, &checksum.to_le_bytes(), &packed].concat()
}

fn records_in(file_of_one_chunk: &[u8]) -> Vec<u8> {
    zstd::bulk::decompress(&file_of_one_chunk[24..], 1 << 20).unwrap()
}

#[test]
fn what_is_written_is_read() {
    for seed in 0..50 {
        let (bytes, truth) = random_recording(seed, 5);
        let (records, ending) = read(&bytes);
        assert_eq!((resolve(records), ending), (truth, Ending::Clean));
    }
}

#[test]
fn a_cut_or_a_flipped_bit_at_any_byte_keeps_the_chunks_before_it() {
    let (bytes, truth) = random_recording(1, 4);
    let mut lengths = Vec::new();
    for position in 12..bytes.len() {
        let samples = resolve(read(&bytes[..position]).0);
        assert!(truth.starts_with(&samples));
        let mut damaged = bytes.clone();
        damaged[position] ^= 1 << (position % 8);
        let (records, ending) = read(&damaged);
        assert!(resolve(records) == samples && ending != Ending::Clean, "at {position}");
        lengths.push(samples.len());
    }
    lengths.dedup();
    assert_eq!(lengths.len(), 4);
}

#[test]
fn corrupt_data_with_a_valid_checksum_never_yields_a_dangling_id() {
    let records = records_in(&random_recording(2, 1).0);
    let mut random = fastrand::Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut mutant = records.clone();
        mutant[random.usize(..records.len())] = random.u8(..);
        let (read, ending) = read(&file_of(&mutant));
        resolve(read);
        refused += usize::from(ending == Ending::Damaged);
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn an_unknown_record_kind_is_skipped() {
    let (bytes, truth) = random_recording(4, 1);
    let (records, ending) = read(&file_of(&[&[127, 3, 9, 9, 9], &records_in(&bytes)[..]].concat()));
    assert_eq!((resolve(records), ending), (truth, Ending::Clean));
}

#[test]
fn a_chunk_that_claims_to_be_huge_is_refused() {
    let mut bytes = file_of(&[]);
    bytes[12..20].fill(0xff);
    assert_eq!(read(&bytes), (Vec::new(), Ending::Damaged));
}

#[test]
fn other_files_are_told_apart() {
    let error = |bytes: &[u8]| Reader::new(bytes).err().unwrap().to_string();
    assert!(error(b"#!/bin/sh\necho hello\n").contains("not a perftap recording"));
    assert!(error(b"PERFILE2\x68\0\0\0").contains("perftap import"));
    assert!(error(b"PERFT").contains("empty"));
    assert!(error(&[&MAGIC[..], &(VERSION + 1).to_le_bytes()].concat()).contains("upgrade"));
}
