//! The recordings that the tests keep or make, unpacked, once for each output.

#![allow(dead_code, reason = "the tests' builders can make more than this needs")]

#[path = "../../crates/perftap-report/tests/views/recording.rs"]
pub mod recording;
#[path = "../../crates/perftap-report/tests/views/simulation.rs"]
mod simulation;

use anyhow::Result;
use simulation::{MACHINE, Machine, convoy};

/// More than there are views, summaries, exports and comparisons.
const OUTPUTS: u8 = 72;

pub fn seeds() -> Result<Vec<Vec<u8>>> {
    let mut files = crate::samples("perftap")?;
    files.extend([recording::shop(), convoy(Machine { length: 20, ..MACHINE })]);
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
    }
    Ok(records)
}
