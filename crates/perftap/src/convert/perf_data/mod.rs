//! Reads a file of `perf record` as the events that a live collector would have reported.

mod claims;
mod files;
mod header;
mod samples;

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use files::Files;
use header::Chosen;
use linux_perf_data::linux_perf_event_reader::{CpuMode, EventRecord, RawData};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};
use perftap_binary::names::Search;
use perftap_format::{GapCause, Nanos, Notice};
use perftap_stacks::{Event, EventKind, Recorder};
use rustc_hash::FxHashSet;

const DAMAGED: &str = "the file is damaged or cut; see whether `perf report` reads it";

/// Returns the recorder, and the length of the recording.
pub(super) fn convert(
    input: BufReader<File>,
    output: File,
    search: Search,
    event: Option<&str>,
) -> Result<(Recorder<File>, Nanos)> {
    let written = input.get_ref().metadata()?.modified()?;
    let PerfFileReader { mut perf_file, mut record_iter } = header::open(input)?;
    let chosen = Chosen::among(perf_file.event_attributes(), event)?;
    let files = Files::new(&perf_file, written, search.clone());
    let mut translator = Translator {
        files,
        chosen,
        events: Vec::new(),
        time: 0,
        processes: FxHashSet::default(),
        last_sample: None,
    };
    let mut next_events = |translator: &mut Translator, perf_file: &mut PerfFile| {
        let Some(record) = record_iter.next_record(perf_file).context(DAMAGED)? else {
            return Ok(false);
        };
        if let PerfFileRecord::EventRecord { attr_index, record } = record {
            ensure!(!claims::has_overlong_build_id(&record), DAMAGED);
            translator.time = record.timestamp().unwrap_or(translator.time);
            translator.translate(record.parse().context(DAMAGED)?, attr_index);
        }
        anyhow::Ok(true)
    };
    // The recording's time begins with the first sample.
    while translator.last_sample.is_none() && next_events(&mut translator, &mut perf_file)? {}
    let origin = header::origin(&perf_file, translator.time);
    let mut recorder = Recorder::new(output, origin, search, translator.files.kernel())?;
    recorder.writer().setup(translator.chosen.setup.clone());
    if let Some(text) = translator.chosen.notice.take() {
        recorder.writer().add(Notice { text });
    }
    loop {
        translator.events.drain(..).for_each(|event| recorder.apply(event));
        if !next_events(&mut translator, &mut perf_file)? {
            break;
        }
    }
    for &pid in &translator.processes {
        recorder.close(pid, translator.time);
    }
    // Samples' times are rounded down, and one at the very end must lie inside.
    let length = recorder.relative(translator.time) + 1;
    Ok((recorder, length))
}

struct Translator {
    files: Files,
    chosen: Chosen,
    events: Vec<Event>,
    time: u64,
    /// Those that the recorder has been told of.
    processes: FxHashSet<u32>,
    /// The process, the time and the weight of the last sample, which lost ones are taken to be like.
    last_sample: Option<(u32, u64, u64)>,
}

impl Translator {
    fn translate(&mut self, record: EventRecord, attr_index: usize) {
        match record {
            EventRecord::Sample(sample) => {
                let Some(raw) = self
                    .chosen
                    .weigh(attr_index, &sample)
                    .map(|weight| samples::raw(&sample, weight))
                else {
                    return;
                };
                let pid = sample.pid.unwrap_or(0);
                self.last_sample = Some((pid as u32, self.time, raw.weight));
                self.push(pid, sample.tid.unwrap_or(pid), EventKind::Sample(raw));
            }
            EventRecord::Comm(comm) => {
                let name = text(comm.name);
                self.introduce(comm.pid as u32, Some(&name).filter(|_| comm.pid == comm.tid));
                let kind =
                    if comm.is_execve { EventKind::Exec(name) } else { EventKind::Named(name) };
                self.push(comm.pid, comm.tid, kind);
            }
            // For what ran before, perf makes up forks at time 0, followed by names and mappings.
            EventRecord::Fork(fork) if fork.timestamp != 0 => {
                let (parent_pid, parent_tid) = (fork.ppid as u32, fork.ptid as u32);
                self.introduce(parent_pid, None);
                self.processes.insert(fork.pid as u32);
                self.push(fork.pid, fork.tid, EventKind::Fork { parent_pid, parent_tid });
            }
            EventRecord::Exit(exit) => self.push(exit.pid, exit.tid, EventKind::Exit),
            EventRecord::Mmap(map) if map.cpu_mode == CpuMode::Kernel => {
                self.files.note_kernel(&map.path.as_slice(), map.page_offset);
            }
            EventRecord::Mmap(map) if map.is_executable => {
                let mapping = self.files.mapping(
                    map.address,
                    map.length,
                    map.page_offset,
                    &map.path.as_slice(),
                    None,
                );
                self.push(map.pid, map.tid, EventKind::Mapped(mapping));
            }
            EventRecord::Mmap2(map) if map.cpu_mode == CpuMode::Kernel => {
                self.files.note_kernel(&map.path.as_slice(), map.page_offset);
            }
            EventRecord::Mmap2(map) if map.protection & PROT_EXEC != 0 => {
                let (path, id) = (map.path.as_slice(), Some(&map.file_id));
                let mapping =
                    self.files.mapping(map.address, map.length, map.page_offset, &path, id);
                self.push(map.pid, map.tid, EventKind::Mapped(mapping));
            }
            EventRecord::Lost(lost) => {
                if let Some((pid, since, weight)) = self.last_sample {
                    let weight = weight.saturating_mul(lost.count);
                    self.push(
                        pid as i32,
                        0,
                        EventKind::Missed { since, weight, cause: GapCause::Lost },
                    );
                }
            }
            _ => {}
        }
    }

    fn push(&mut self, pid: i32, tid: i32, kind: EventKind) {
        self.introduce(pid as u32, None);
        self.events.push(Event { time: self.time, pid: pid as u32, tid: tid as u32, kind });
    }

    fn introduce(&mut self, pid: u32, name: Option<&String>) {
        if self.processes.insert(pid) {
            let unnamed =
                || if pid == 0 { "swapper".into() } else { format!("pid {}", pid as i32) };
            let kind =
                EventKind::Found { parent_pid: 0, name: name.cloned().unwrap_or_else(unnamed) };
            self.events.push(Event { time: self.time, pid, tid: pid, kind });
        }
    }
}

const PROT_EXEC: u32 = 4;

fn text(bytes: RawData) -> String {
    String::from_utf8_lossy(&bytes.as_slice()).into_owned()
}
