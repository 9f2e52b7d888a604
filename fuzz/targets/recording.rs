//! A recording through the reader, the profile, and a view, export or comparison.
//!
//! The first three bytes choose the view, the metric and the filter. The rest is a whole file if it
//! begins like one, and otherwise the records of its chunks, which get their checksums here.

#![no_main]

mod chunk;

use std::io::{self, Write, sink};

use anyhow::Result;
use perftap_binary::arch::Arch;
use perftap_format::{Extent, Module};
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::views::{Binaries, Detail, MachineCode, SourceText, Sources};
use perftap_report::visual_studio::{self, SUMMARIES};
use perftap_report::{
    CodeRequest, Filter, IntervalUse, Metric, MyCode, Profile, Report, Selection, View, export,
    render,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[output, metric, filter], rest)) = input.split_first_chunk() else { return };
    let (bytes, mut file) = (chunk::file_of(rest), tempfile::tempfile().unwrap());
    file.write_all(&bytes).unwrap();
    let Ok(whole) = Profile::load(&bytes[..]) else { return };
    let usage = View::ALL.get(usize::from(output)).map_or(IntervalUse::InRange, View::interval_use);
    let (brief, filter) = (filter & 0x80 != 0, filter_of(filter, &whole));
    let Ok(profile) = Profile::load_part(&file, &bytes[..], &filter, usage) else { return };
    let metrics = Metric::available(&profile);
    let metric = metrics[usize::from(metric) % metrics.len()];
    if let Ok(selection) = Selection::new(&profile, metric, &filter) {
        show(&selection, output.into(), brief).ok();
    }
});

fn filter_of(bits: u8, profile: &Profile) -> Filter {
    let has = |bit: u8| bits >> bit & 1 == 1;
    let thread = profile.threads.last().filter(|_| has(2));
    let module = profile.code.modules.first().filter(|_| has(3));
    Filter {
        from: has(0).then(|| format!("{}ns", profile.duration / 3)),
        to: has(1).then(|| format!("{}ns", profile.duration / 2)),
        threads: Vec::from_iter(thread.map(|it| it.tid.to_string())),
        modules: Vec::from_iter(module.map(|it| it.name.clone())),
        my_code: has(4).then(MyCode::default),
        no_inline: has(5),
        interpreter_frames: has(6),
        ..Filter::default()
    }
}

fn show<'p>(selection: &'p Selection<'p>, output: usize, brief: bool) -> Result<()> {
    let (views, out) = (View::ALL, &mut sink());
    if let Some(view) = views.get(output) {
        let code =
            CodeRequest { label: None, function: None, sources: &FakeFiles, binaries: &FakeFiles };
        let detail = Detail { min_percent: if brief { view.min_percent } else { 0.0 }, brief };
        return Ok(print(&view.of(selection, &code, detail)?, brief)?);
    }
    let output = output - views.len();
    if let Some(summary) = SUMMARIES.get(output) {
        if (summary.applies)(selection.profile) {
            visual_studio::csv(&(summary.table)(selection), out)?;
        }
        return Ok(());
    }
    match output - SUMMARIES.len() {
        0 => export::svg(selection, out)?,
        1 => export::folded(selection, out)?,
        2 => export::pprof(selection, out)?,
        3 => export::firefox(selection, out)?,
        4 => export::speedscope(selection, out)?,
        5 => export::perfetto(selection, out)?,
        6 if selection.profile.holds.calls => {
            visual_studio::xml(&visual_studio::calltrace(selection)?, out)?
        }
        other => {
            let whole = Selection::new(selection.profile, selection.metric, &Filter::default())?;
            let comparison =
                Comparison::new(&whole, selection, brief.then_some(Compare::Relative))?;
            match [By::Function, By::Module, By::Line].get(other % 4) {
                Some(&by) => print(&comparison.report(by, brief, 0.0), brief)?,
                None => comparison.svg(0.0, out)?,
            }
        }
    }
    Ok(())
}

fn print(report: &Report, brief: bool) -> io::Result<()> {
    let style = render::TextStyle { width: Some(80), color: false, full_names: false };
    match brief {
        true => render::text(report, style, &mut sink()),
        false => render::json(report, &mut sink()).and(render::csv(report, &mut sink())),
    }
}

/// Stands in for the disk, so that no path in the input is opened.
struct FakeFiles;

impl Sources for FakeFiles {
    fn candidates(&self, path: &str) -> Vec<SourceText> {
        vec![SourceText { path: path.into(), bytes: b"line\n".repeat(100), modified: 0 }]
    }
}

impl Binaries for FakeFiles {
    fn code(&self, _: &Module, extents: &[Extent]) -> Result<MachineCode> {
        anyhow::ensure!(extents.iter().all(|it| it.size <= 1024), "no such code");
        let code = |extent: &Extent| (0..extent.size).map(|at| (at * 37) as u8).collect();
        Ok(MachineCode { bytes: extents.iter().map(code).collect(), arch: Some(Arch::X86_64) })
    }
}
