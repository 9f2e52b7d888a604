//! Imports a perf.data file.

mod event_names;
mod events;
mod files;
mod header;
mod losses;
mod read_values;
mod rounds;
mod samples;
mod translate;
mod validate;

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result};
use events::SelectedEvent;
use files::Files;
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};
use losses::Loss;
use perftap_binary::names::Search;
use perftap_format::{Coverage, End, FileSink, Notice};
use perftap_stacks::Recorder;
use translate::Translator;
use validate::ValidatingReader;

const DAMAGED: &str = "the file is damaged or cut; see whether `perf report` reads it";
const TRUNCATED: &str =
    "the output of `perf record` was cut short, so its last samples are missing";
/// The bit of an attribute's `read_format` that adds a count of lost samples to each value.
const PERF_FORMAT_LOST: u64 = 1 << 4;

/// Returns the recorder and the `End` record, whose time is 0 if the samples have no timestamps.
pub(super) fn convert(
    input: BufReader<File>,
    output: File,
    search: Search,
    event: Option<&str>,
) -> Result<(Recorder, End)> {
    let written = input.get_ref().metadata()?.modified()?;
    let input = ValidatingReader::new(input)?;
    let observed = input.observed();
    let PerfFileReader { mut perf_file, mut record_iter } = header::open(input)?;
    let has_format_lost = observed.get().read_formats & PERF_FORMAT_LOST != 0;
    let selected = SelectedEvent::select(perf_file.event_attributes(), event)?;
    let files = Files::new(&perf_file, written, search.clone());
    let mut translator = Translator::new(files, selected, has_format_lost);
    let mut next_events = |translator: &mut Translator, perf_file: &mut PerfFile| {
        let Some(record) = record_iter.next_record(perf_file).context(DAMAGED)? else {
            return Ok(false);
        };
        if let PerfFileRecord::EventRecord { attr_index, record } = record {
            translator.add(record, attr_index)?;
        }
        anyhow::Ok(true)
    };
    // The recording's time begins with the first sample.
    while translator.last_sample.is_none() && next_events(&mut translator, &mut perf_file)? {}
    let origin = header::origin(&perf_file, translator.time);
    let mut recorder =
        Recorder::new(FileSink::new(output)?, origin, search, translator.files.kernel())?;
    recorder.writer().setup(translator.selected.setup.clone());
    translator.selected.notices.drain(..).for_each(|text| recorder.writer().add(Notice { text }));
    loop {
        translator.drain_into(&mut recorder);
        if !next_events(&mut translator, &mut perf_file)? {
            break;
        }
    }
    let has_losses = translator.losses.has_any();
    let whole = has_losses
        .then(|| translator.loss(1, &mut recorder))
        .flatten()
        .map(|it| Loss { start: 0, ..it });
    let Translator { selected, losses, processes, time, command, .. } = translator;
    losses.write(whole, selected.read_ids.is_some(), recorder.writer());
    let is_whole_run = selected.covers_launch && command.is_some_and(|(_, has_exited)| has_exited);
    recorder.writer().add(Coverage { is_whole_run });
    processes.into_iter().for_each(|pid| recorder.close(pid, time));
    // Samples' times are rounded down, and one at the very end must lie inside.
    let length = if time == 0 { 0 } else { recorder.relative(time) + 1 };
    let cut_short = observed.get().rounds.is_truncated().then(|| TRUNCATED.into());
    Ok((recorder, End { time: length, cut_short }))
}
