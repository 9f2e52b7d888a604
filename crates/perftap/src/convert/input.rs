//! Detects a file's format from its first bytes, and converts it.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::names::Search;
use perftap_format::{End, MAGIC};

use super::destination::Destination;
use super::gunzip::Gunzip;
use super::{folded, perf_data, pprof, unsupported};

const PERF_MAGIC: &[u8] = b"PERFILE2";
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// How many bytes are read to detect the format.
const HEAD_SIZE: u64 = 8192;

/// Writes a complete recording. `event` selects one of the file's events or sample types.
pub(super) fn convert(
    input: File,
    output: File,
    search: Search,
    event: Option<&str>,
) -> Result<()> {
    let mut input = BufReader::with_capacity(1 << 20, input);
    let (mut recorder, end) = if input.fill_buf()?.starts_with(PERF_MAGIC) {
        perf_data::convert(input, output, search, event)?
    } else {
        let mut unpacked: Box<dyn Read> = match input.buffer().starts_with(GZIP_MAGIC) {
            true => Box::new(Gunzip::new(input)),
            false => Box::new(input),
        };
        let mut head = Vec::new();
        unpacked.by_ref().take(HEAD_SIZE).read_to_end(&mut head)?;
        ensure!(
            !head.starts_with(PERF_MAGIC),
            "it is a gzipped perf.data file; unpack it with gunzip"
        );
        ensure!(
            !head.starts_with(&MAGIC),
            "it is a perftap recording already; read it with `perftap report`"
        );
        if let Some(refusal) = unsupported::recognize(&head) {
            bail!(refusal);
        }
        let is_pprof = pprof::may_begin_with(&head);
        let whole = Cursor::new(head).chain(unpacked);
        let destination = Destination { file: output, search };
        let recorder = match is_pprof {
            true => pprof::convert(whole, destination, event)?,
            false => folded::convert(whole, destination, event)?,
        };
        (recorder, End { time: 0, cut_short: None })
    };
    while !recorder.wait_for_names(Duration::from_secs(1)) {}
    recorder.writer().add(end);
    recorder.flush().context("cannot write the recording")
}
