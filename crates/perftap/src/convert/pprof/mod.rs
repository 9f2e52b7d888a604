//! Reads pprof's protocol buffer. It has sums for each stack and no times, as folded stacks do.

mod locations;
mod strings;
mod threads;
mod values;

use std::io::Read;

use anyhow::{Context, Result, ensure};
use locations::{Attribution, Locations};
use perftap_format::{Gap, Notice, Sample};
use perftap_report::model::base_name;
use perftap_report::proto::pprof;
use perftap_stacks::Recorder;
use prost::Message;
use prost::bytes::Bytes;
use strings::Strings;
use threads::Threads;
use values::Values;

use super::destination::Destination;

const DAMAGED: &str = "it is a damaged pprof profile, or a binary file of another kind; see \
    whether `go tool pprof` reads it";
const MAX_SIZE: u64 = 1 << 30;
/// Aggregated samples are split into single samples again if the total is at most this number plus
/// one per byte of input.
const SLACK_SAMPLES: u64 = 2_000_000;

/// The format has no magic number. But it begins with the tag of one of `Profile`'s fields, and its
/// field numbers and lengths are bytes that do not occur in text.
pub(super) fn may_begin_with(head: &[u8]) -> bool {
    let is_key =
        |key: &u8| matches!((key >> 3, key & 7), (1..=6 | 11 | 13, 2) | (7..=10 | 12..=15, 0));
    head.first().is_some_and(is_key) && head.iter().any(|&byte| byte < b'\t')
}

pub(super) fn convert(
    input: impl Read,
    destination: Destination,
    event: Option<&str>,
) -> Result<Recorder> {
    let mut bytes = Vec::new();
    let size = input.take(MAX_SIZE + 1).read_to_end(&mut bytes)?;
    ensure!(
        size as u64 <= MAX_SIZE,
        "it holds over 1 GiB; make it smaller with `go tool pprof -proto -focus REGEX`"
    );
    let profile = pprof::Profile::decode(Bytes::from(bytes)).context(DAMAGED)?;
    ensure!(
        !profile.sample_type.is_empty()
            && profile.string_table.first().is_some_and(Bytes::is_empty),
        DAMAGED
    );
    // Concatenated files decode as one message, in which the second profile's indices point into
    // the first one's strings.
    let mut types: Vec<_> = profile.sample_type.iter().map(|it| (it.r#type, it.unit)).collect();
    types.sort_unstable();
    ensure!(
        types.is_sorted_by(|a, b| a < b),
        "it holds several profiles; merge their files with `go tool pprof -proto FILE… > out.pb.gz`"
    );
    let strings = Strings::new(&profile.string_table, size);
    let values = Values::choose(&profile, &strings, event)?;
    let samples = || profile.sample.iter().map(|it| pprof::Sample::decode(&**it).context(DAMAGED));
    let (mut total, mut count) = (0i64, 0);
    for sample in samples() {
        let (weight, summed) = values.of(&sample?)?;
        total = total
            .checked_add_unsigned(weight)
            .with_context(|| format!("{DAMAGED}: its values are too large"))?;
        count += summed.min(weight);
    }
    let is_split = count <= SLACK_SAMPLES + size as u64;

    let mut recorder = destination.begin(profile.time_nanos.max(0) as u64)?;
    let writer = recorder.writer();
    writer.setup(values.setup(total as u64, count));
    values.unit.into_iter().for_each(|unit| writer.add(unit));
    let unsplit = (!is_split).then(|| {
        format!("The file sums up {count} samples. Here each of its stacks counts as one.")
    });
    values.notice.iter().cloned().chain(unsplit).for_each(|text| writer.add(Notice { text }));
    let locations = Locations::define(&profile, &strings, writer)?;
    // The first mapping is the main program's.
    let program = strings.text(profile.mapping.first().map_or(0, |it| it.filename))?;
    let mut threads = Threads::new(&strings, base_name(&program));
    for sample in samples() {
        let sample = sample?;
        let (weight, count) = values.of(&sample)?;
        if weight == 0 {
            continue;
        }
        let (thread, count) =
            (threads.of(&sample.label, writer)?, if is_split { count } else { 1 });
        match locations.resolve(&sample.location_id, writer)? {
            Attribution::Gap(cause) => writer.add(Gap { start: 0, end: 0, thread, cause, weight }),
            Attribution::Stack(stack) => (0..count).for_each(|index| {
                let weight = weight / count + u64::from(index < weight % count);
                writer.sample(Sample { time: 0, thread, stack, weight, cpu: 0 });
            }),
        }
    }
    Ok(recorder)
}
