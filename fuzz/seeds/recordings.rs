//! The recordings that the tests keep or make, unpacked, once for each output.

#![allow(dead_code, reason = "the tests' builders can make more than this needs")]

#[path = "../../crates/perftap-report/tests/views/recording.rs"]
pub mod recording;
#[path = "../../crates/perftap-report/tests/views/simulation.rs"]
mod simulation;

#[path = "../targets/chunk/mod.rs"]
mod chunk;

use std::io::Write;

use anyhow::Result;
use perftap_format::index::IndexLimits;
use perftap_format::{Encoder, Reader, Record, encode_call_index};
use simulation::{MACHINE, Machine, convoy};

/// More than there are views, summaries, exports and comparisons.
const OUTPUTS: u8 = 72;

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut files = crate::samples("perftap")?;
    files.extend(files.iter().map(|it| indexed(it)).collect::<Result<Vec<_>>>()?);
    files.extend([recording::shop(), convoy(Machine { length: 20, ..MACHINE })]);
    files.extend([
        indexed(&recording::shop())?,
        indexed(&convoy(Machine { length: 200, ..MACHINE }))?,
    ]);
    let mut seeds = Vec::new();
    for file in files {
        let records = records_of(&file)?;
        for output in 0..OUTPUTS {
            seeds.push([&[output, 0, (output % 2) << 7], &records[..]].concat());
        }
        seeds.push([&[0; 3], &file[..]].concat());
    }
    Ok(seeds)
}

fn records_of(file: &[u8]) -> Result<Vec<u8>> {
    let (mut rest, mut records) = (&file[12..], Vec::new());
    while let Some(&length) = rest.first_chunk() {
        let packed;
        (packed, rest) = rest[12..].split_at(u32::from_le_bytes(length) as usize);
        records.extend(zstd::decode_all(packed)?);
        records.extend(chunk::SEPARATOR);
    }
    Ok(records)
}

/// The same recording with an index of tiny blocks.
fn indexed(file: &[u8]) -> Result<Vec<u8>> {
    const ROWS: usize = 16;
    let limits = IndexLimits { unindexed: 1, block: ROWS, per_sum: 0, window: ROWS, calls_size: 1 };
    let mut encoder = Encoder::with_limits(Vec::new(), limits)?;
    for record in Reader::new(file)? {
        match record? {
            Record::Samples(rows) => {
                encoder.write(rows.chunks(4 * ROWS).map(|it| Record::Samples(it.into())))
            }
            Record::Intervals(mut rows) => {
                rows.sort_by_key(|it| it.end);
                encoder.write(rows.chunks(ROWS).map(|it| Record::Intervals(it.into())))
            }
            other => encoder.write([other]),
        }
    }
    let (mut bytes, mut file) = (encoder.finish()?, tempfile::tempfile()?);
    file.write_all(&bytes)?;
    bytes.extend(encode_call_index(&file, &bytes[..])?);
    Ok(bytes)
}
