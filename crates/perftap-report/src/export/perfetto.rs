//! Perfetto's protocol buffer.
//!
//! A sample is written as an instant event with a call stack and a weight, because Perfetto's own
//! sample type has no weight and our samples' weights vary.

use std::io::{self, Write};

use perftap_format::{Nanos, ProcessId, Task, ThreadId};
use prost::Message;
use rustc_hash::FxHashMap;

use super::states::{State, details, states};
use crate::analysis::timeline::fields;
use crate::display::escape::printable;
use crate::model::Code;
use crate::proto::perfetto::*;
use crate::{Header, Selection};

/// Writes a track of samples or calls for each thread, and tracks for states, marks, logged events
/// and counters.
pub fn perfetto(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let mut trace = TraceWriter { selection, out, tracks: FxHashMap::default() };
    trace.packet(TracePacket {
        interned_data: Some(definitions(selection)),
        sequence_flags: SEQ_INCREMENTAL_STATE_CLEARED,
        ..Default::default()
    })?;
    if selection.metric.is_traced() {
        trace.calls()?
    } else {
        trace.samples()?
    }
    trace.states()?;
    trace.timeline_markers()?;
    trace.logged_events()?;
    trace.counters()
}

/// Interned ids count from 1.
fn iid(index: u32) -> u64 {
    u64::from(index) + 1
}

/// The names and frames of the stacks that are used.
fn definitions(selection: &Selection) -> InternedData {
    let code: &Code = selection.code();
    let string = |(index, text): (u32, &str)| InternedString {
        iid: iid(index),
        str: printable(text).into(),
    };
    let mut sites: Vec<_> =
        selection.stacks.nodes().map(|node| selection.stacks.label(node)).collect();
    sites.sort_unstable();
    sites.dedup();
    let mut functions: Vec<_> = sites.iter().map(|&site| code.site(site).function).collect();
    if selection.metric.is_traced() {
        // A call is drawn even if it has zero cost in the metric.
        functions = (0..code.functions.len() as u32).collect();
    }
    functions.sort_unstable();
    functions.dedup();
    let names: Vec<_> =
        functions.into_iter().map(|key| string((key, code.export_name(key)))).collect();
    // Every frame needs a mapping, so pseudo-frames get an extra one after the modules'.
    let modules =
        code.modules.iter().map(|it| it.file.path.trim_start_matches('/')).chain(["[perftap]"]);
    let no_module = code.modules.len() as u32;
    let frame = |index: u32| {
        let site = code.site(index);
        Frame {
            iid: iid(index),
            function_name_id: iid(site.function),
            mapping_id: iid(code
                .function(site.function)
                .module
                .map_or(no_module, |module| module.0)),
            rel_pc: site.address,
            source_path_iid: site.at.map_or(0, |at| iid(at.file.0)),
            line_number: site.at.map_or(0, |at| at.line),
        }
    };
    InternedData {
        event_names: names.clone(),
        function_names: names,
        frames: sites.into_iter().map(frame).collect(),
        mapping_paths: (0..).zip(modules).map(string).collect(),
        mappings: (0..=no_module)
            .map(|it| Mapping { iid: iid(it), path_string_ids: iid(it) })
            .collect(),
        source_paths: (0..).zip(code.files.iter().map(|file| &*file.path)).map(string).collect(),
        callstacks: Vec::new(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Task(Task),
    /// Slices on one track must nest, so those that overlap get lanes of their own.
    Marks {
        of: Option<Task>,
        lane: usize,
    },
    Events(ThreadId),
    States(ThreadId),
    WakeUps(ThreadId),
    Counter(usize),
}

struct TraceWriter<'a, 'p, W> {
    selection: &'a Selection<'p>,
    out: &'a mut W,
    tracks: FxHashMap<Track, u64>,
}

impl<W: Write> TraceWriter<'_, '_, W> {
    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = Some(TracePacket { trusted_packet_sequence_id: 1, ..packet });
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }

    fn event(&mut self, track: Track, time: Nanos, event: TrackEvent) -> io::Result<()> {
        let track_event = Some(TrackEvent { track_uuid: self.uuid(track)?, ..event });
        let sequence_flags = SEQ_NEEDS_INCREMENTAL_STATE;
        self.packet(TracePacket {
            timestamp: Some(time),
            track_event,
            sequence_flags,
            ..Default::default()
        })
    }

    /// A track's id. The track is described when it is first used.
    fn uuid(&mut self, track: Track) -> io::Result<u64> {
        if let Some(&uuid) = self.tracks.get(&track) {
            return Ok(uuid);
        }
        let (parent, descriptor) = self.describe(track);
        let parent_uuid = parent.map_or(Ok(0), |task| self.uuid(Track::Task(task)))?;
        let uuid = self.tracks.len() as u64 + 1;
        self.tracks.insert(track, uuid);
        let track_descriptor = Some(TrackDescriptor { uuid, parent_uuid, ..descriptor });
        self.packet(TracePacket { track_descriptor, ..Default::default() })?;
        Ok(uuid)
    }

    /// A track's parent task and descriptor. Perfetto treats pid or tid 0 as the idle task, so
    /// those get plain tracks.
    fn describe(&self, track: Track) -> (Option<Task>, TrackDescriptor) {
        let profile = self.selection.profile;
        let named =
            |name: &str| TrackDescriptor { name: printable(name).into(), ..Default::default() };
        match track {
            Track::Task(Task::Process(id)) => {
                let crate::model::Process { pid, ref name, .. } = profile.processes[id.index()];
                let process = ProcessDescriptor { pid, process_name: printable(name).into() };
                (None, TrackDescriptor { process: (pid != 0).then_some(process), ..named(name) })
            }
            Track::Task(Task::Thread(id)) => {
                let (it, pid) = (&profile.threads[id.index()], profile.process_of(id).pid);
                let thread =
                    ThreadDescriptor { pid, tid: it.tid, thread_name: printable(&it.name).into() };
                let thread = (pid != 0 && it.tid != 0).then_some(thread);
                (Some(Task::Process(it.process)), TrackDescriptor { thread, ..named(&it.name) })
            }
            Track::Marks { of, .. } => (of, named("Marks")),
            Track::Events(thread) => (Some(Task::Thread(thread)), named("Events")),
            Track::States(thread) => (Some(Task::Thread(thread)), named("State")),
            Track::WakeUps(thread) => (Some(Task::Thread(thread)), named("Wake-ups")),
            Track::Counter(index) => {
                let it = &profile.counters[index];
                let process =
                    profile.processes.iter().rposition(|process| Some(process.pid) == it.pid);
                let counter = Some(CounterDescriptor { unit_name: printable(&it.unit).into() });
                let parent = process.map(|index| Task::Process(ProcessId(index as u32)));
                (parent, TrackDescriptor { counter, ..named(&it.name) })
            }
        }
    }

    fn samples(&mut self) -> io::Result<()> {
        let (selection, stacks) = (self.selection, &self.selection.stacks);
        for node in stacks.nodes().filter(|&node| stacks.cost(node).own > 0) {
            let mut frame_ids: Vec<_> = stacks.path(node).map(iid).collect();
            frame_ids.reverse();
            let callstacks = vec![Callstack { iid: node.into(), frame_ids }];
            let interned_data = Some(InternedData { callstacks, ..Default::default() });
            let sequence_flags = SEQ_NEEDS_INCREMENTAL_STATE;
            self.packet(TracePacket { interned_data, sequence_flags, ..Default::default() })?;
        }
        let mut written = Ok(());
        selection.for_each_point(|charge| {
            let event = TrackEvent {
                r#type: TYPE_INSTANT,
                name_iid: iid(selection.site(charge.node).function),
                callstack_iid: charge.node.into(),
                callstack_weight: Some(charge.weight as f64),
                ..Default::default()
            };
            if written.is_ok() {
                written = self.event(Track::Task(Task::Thread(charge.thread)), charge.time, event);
            }
        });
        written
    }

    /// A slice for each state, and a flow from each wake-up to the state that follows it.
    fn states(&mut self) -> io::Result<()> {
        let (selection, profile) = (self.selection, self.selection.profile);
        // Each state's number is the id of the flow that ends at it.
        let all = || {
            let of_thread = |thread| states(selection, thread).map(move |it| (thread, it));
            profile.schedule.threads().flat_map(of_thread).zip(1..)
        };
        // Events with equal timestamps keep their file order, and a flow must begin before it ends.
        for ((_, State { interval, wake_up }), id) in all() {
            let Some(it) = wake_up else { continue };
            let event = instant("wake-up", "details", &it.details(profile));
            self.event(
                Track::WakeUps(it.waker),
                interval.start,
                TrackEvent { flow_ids: vec![id], ..event },
            )?;
        }
        for ((thread, State { interval, wake_up }), id) in all() {
            let mut begin = TrackEvent {
                r#type: TYPE_SLICE_BEGIN,
                ..instant(interval.name(), "details", &details(profile, &interval))
            };
            begin.terminating_flow_ids.extend(wake_up.map(|_| id));
            self.event(Track::States(thread), interval.start, begin)?;
            self.event(
                Track::States(thread),
                interval.end,
                TrackEvent { r#type: TYPE_SLICE_END, ..Default::default() },
            )?;
        }
        Ok(())
    }

    /// A slice for each call, which makes a flame chart.
    fn calls(&mut self) -> io::Result<()> {
        let (selection, mut written) = (self.selection, Ok(()));
        for thread in selection.traced_threads() {
            selection.for_each_call(thread, |call, is_exit| {
                let (time, r#type, name_iid) = match is_exit {
                    false => (call.start, TYPE_SLICE_BEGIN, iid(call.function)),
                    true => (call.end, TYPE_SLICE_END, 0),
                };
                if written.is_ok() {
                    let event = TrackEvent { r#type, name_iid, ..Default::default() };
                    written = self.event(Track::Task(Task::Thread(thread)), time, event);
                }
            });
        }
        written
    }

    fn timeline_markers(&mut self) -> io::Result<()> {
        let header = Header::of(self.selection);
        let notes = std::iter::once(header.method()).chain(header.warnings());
        let about = instant("perftap", "recording", &notes.collect::<Vec<_>>().join(" / "));
        self.event(Track::Marks { of: None, lane: 0 }, header.from_ns, about)?;
        let mut lanes = FxHashMap::<_, Vec<Nanos>>::default();
        for marker in self.selection.timeline_markers() {
            let event = instant(&marker.label(), "kind", marker.kind);
            let Some(end) = marker.end else {
                self.event(Track::Marks { of: marker.task, lane: 0 }, marker.start, event)?;
                continue;
            };
            let ends = lanes.entry(marker.task).or_default();
            let lane = ends.iter().position(|&busy| busy <= marker.start).unwrap_or(ends.len());
            ends.resize(ends.len().max(lane + 1), 0);
            ends[lane] = end;
            let track = Track::Marks { of: marker.task, lane };
            self.event(track, marker.start, TrackEvent { r#type: TYPE_SLICE_BEGIN, ..event })?;
            self.event(track, end, TrackEvent { r#type: TYPE_SLICE_END, ..Default::default() })?;
        }
        Ok(())
    }

    fn logged_events(&mut self) -> io::Result<()> {
        let (selection, profile) = (self.selection, self.selection.profile);
        selection.logged_events().try_for_each(|logged| {
            let name = &profile.event_types[logged.kind.index()].name;
            self.event(
                Track::Events(logged.thread),
                logged.time,
                instant(name, "fields", &fields(profile, logged)),
            )
        })
    }

    fn counters(&mut self) -> io::Result<()> {
        self.selection.readings().into_iter().try_for_each(|(time, id, value)| {
            let event = TrackEvent {
                r#type: TYPE_COUNTER,
                double_counter_value: Some(value),
                ..Default::default()
            };
            self.event(Track::Counter(id.index()), time, event)
        })
    }
}

/// An instant event with one argument.
fn instant(name: &str, key: &str, value: &str) -> TrackEvent {
    let argument = DebugAnnotation { name: key.into(), string_value: printable(value).into() };
    TrackEvent {
        r#type: TYPE_INSTANT,
        name: printable(name).into(),
        debug_annotations: vec![argument],
        ..Default::default()
    }
}
