//! Symbolizes a recording's frames again, with debug files that were not available while recording.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use perftap_binary::names::{Call, Location, Names, Search, find_image};
use perftap_format::{Ending, Frame, FrameId, Module, ModuleKind, Reader, Record, Writer};
use perftap_stacks::write_name;

/// The result of symbolizing a recording again.
#[derive(Default)]
pub struct SymbolizeStats {
    /// How many frames gained an extent, a name or a source line.
    pub frames: usize,
    /// The modules that still have code without a name.
    pub still_unnamed: Vec<String>,
}

/// Copies a recording to `output`, followed by whatever better names can be found for its frames.
pub fn copy_with_symbols(
    mut input: File,
    mut output: impl Write,
    search: &Search,
) -> Result<SymbolizeStats> {
    let mut reader = Reader::new(BufReader::new(&input))?;
    let modules = unresolved_frames(&mut reader)?;
    ensure!(
        reader.ending() != Some(Ending::Damaged),
        "it is damaged, and what follows the damage would be lost"
    );
    let (length, definitions) = (reader.whole_bytes(), reader.definitions());
    input.rewind()?;
    io::copy(&mut input.take(length), &mut output)?;

    let (mut writer, mut stats) = (Writer::resume(output, definitions)?, SymbolizeStats::default());
    for (module, mut unresolved) in modules {
        if let Some(mut look_up) =
            (!unresolved.is_empty()).then(|| symbolizer(&module, search)).flatten()
        {
            for (id, frame, known) in &mut unresolved {
                let calls = look_up(frame.address);
                let found = calls.first().map_or(SymbolDetail::Nothing, |it| {
                    SymbolDetail::of(it.name.is_some(), it.at.is_some())
                });
                if found > *known {
                    (*known, stats.frames) = (found, stats.frames + 1);
                    write_name(frame.module, *id, calls, &mut writer);
                }
            }
        }
        if matches!(module.kind, ModuleKind::Elf | ModuleKind::Unreadable)
            && unresolved.iter().any(|it| it.2 < SymbolDetail::Name)
        {
            stats.still_unnamed.push(module.path);
        }
    }
    writer.finish()?;
    Ok(stats)
}

/// How much a recording says about a frame.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SymbolDetail {
    Nothing,
    Extent,
    Name,
    Line,
}

impl SymbolDetail {
    fn of(has_name: bool, has_line: bool) -> Self {
        match (has_name, has_line) {
            (false, _) => Self::Extent,
            (true, false) => Self::Name,
            (true, true) => Self::Line,
        }
    }
}

type UnresolvedFrames = Vec<(FrameId, Frame, SymbolDetail)>;

/// Each module, with its frames that have no source line yet.
fn unresolved_frames(
    reader: &mut Reader<impl Read>,
) -> io::Result<Vec<(Module, UnresolvedFrames)>> {
    let (mut modules, mut frames, mut has_name) = (Vec::new(), Vec::new(), Vec::new());
    for record in reader {
        match record? {
            Record::Module(module) => modules.push((module, Vec::new())),
            Record::Frames(new) => {
                frames.extend(new.into_iter().map(|frame| (frame, SymbolDetail::Nothing)))
            }
            Record::Functions(new) => {
                has_name.extend(new.iter().map(|function| function.name.is_some()))
            }
            Record::Names(names) => {
                for name in names {
                    let call = name.calls[0];
                    frames[name.frame.index()].1 =
                        SymbolDetail::of(has_name[call.function.index()], call.at.is_some());
                }
            }
            _ => {}
        }
    }
    for (id, (frame, known)) in
        (0..).zip(frames).filter(|(_, (_, known))| *known < SymbolDetail::Line)
    {
        modules[frame.module.index()].1.push((FrameId(id), frame, known));
    }
    Ok(modules)
}

fn symbolizer(module: &Module, search: &Search) -> Option<impl FnMut(u64) -> Vec<Call> + use<>> {
    let has_offsets = module.kind == ModuleKind::Unreadable;
    let path =
        Some(Path::new(&module.path)).filter(|_| has_offsets || module.kind == ModuleKind::Elf)?;
    // A debug file alone cannot translate file offsets into addresses.
    let image = find_image(&module.build_id, path, search)
        .filter(|it| !(has_offsets && it.is_debug_only()))?;
    let image = Arc::new(image);
    let mut names =
        Names::with_debug_info(image.clone(), &Location { path: path.into(), root: None }, search);
    Some(move |address| {
        let address = if has_offsets { image.address_of_offset(address) } else { Some(address) };
        address.map(|address| names.lookup(address)).unwrap_or_default()
    })
}
