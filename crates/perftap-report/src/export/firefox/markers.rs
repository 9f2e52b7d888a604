//! Each thread's markers. There may be millions of states, so each column is a pass over its lane.

use std::borrow::Cow;
use std::io::{self, Write};

use perftap_format::{Nanos, ThreadId};
use serde::Serialize;

use super::{milliseconds, write_column};
use crate::Selection;
use crate::analysis::timeline::fields;
use crate::display::escape::printable;
use crate::export::StringTable;
use crate::export::states::{State, WakeUp, details, states};
use crate::model::{Interval, ThreadActivity};

const WAKE_UP: &str = "wake-up";

pub(super) struct MarkerTables<'a, 'p> {
    selection: &'a Selection<'p>,
    threads: Vec<ThreadMarkers>,
    flow_count: usize,
}

#[derive(Default)]
struct ThreadMarkers {
    texts: Vec<TextMarker>,
    /// The wake-ups that it performs, each with its time and the number of its flow.
    wake_ups: Vec<(WakeUp, Nanos, u32)>,
    /// The number of the flow that ends at its own first wake-up.
    first_flow: usize,
}

/// A mark, span, pause or logged event.
struct TextMarker {
    name: String,
    start: Nanos,
    end: Option<Nanos>,
    schema: &'static str,
    text: String,
}

/// The flows are by number.
#[derive(Clone, Copy)]
enum MarkerRow<'a> {
    TextMarker(&'a TextMarker),
    WakeUp(WakeUp, Nanos, usize),
    State(Interval, Option<usize>),
}

#[derive(Serialize)]
struct MarkerData {
    r#type: &'static str,
    text: String,
    /// An index into the strings.
    #[serde(skip_serializing_if = "Option::is_none")]
    flow: Option<usize>,
}

impl<'a, 'p> MarkerTables<'a, 'p> {
    /// Those of the session or of a process go to the costliest thread.
    pub(super) fn new(selection: &'a Selection<'p>) -> Self {
        let profile = selection.profile;
        let mut threads = Vec::from_iter(profile.threads.iter().map(|_| ThreadMarkers::default()));
        let costliest = (0..threads.len()).max_by_key(|&index| selection.by_thread[index]);
        for it in selection.timeline_markers() {
            if let Some(thread) = it.thread().map(ThreadId::index).or(costliest) {
                let (name, text) = (it.label(), it.kind.into());
                threads[thread].texts.push(TextMarker {
                    name,
                    start: it.start,
                    end: it.end,
                    schema: "Mark",
                    text,
                });
            }
        }
        for it in selection.logged_events() {
            let (name, text) =
                (profile.event_types[it.kind.index()].name.clone(), fields(profile, it));
            let marker = TextMarker { name, start: it.time, end: None, schema: "Event", text };
            threads[it.thread.index()].texts.push(marker);
        }
        let mut flow_count = 0;
        for thread in profile.schedule.threads() {
            threads[thread.index()].first_flow = flow_count;
            for State { interval, wake_up } in states(selection, thread) {
                let Some(it) = wake_up else { continue };
                threads[it.waker.index()].wake_ups.push((it, interval.start, flow_count as u32));
                flow_count += 1;
            }
        }
        Self { selection, threads, flow_count }
    }

    pub(super) fn add_names(&self, strings: &mut StringTable) {
        let texts = self.threads.iter().flat_map(|it| &it.texts).map(|it| &*it.name);
        for name in texts.chain(ThreadActivity::ALL.map(ThreadActivity::name)).chain([WAKE_UP]) {
            strings.index(name);
        }
    }

    /// The strings that follow those in the table.
    pub(super) fn flow_ids(&self) -> impl Iterator<Item = String> {
        (1..=self.flow_count).map(|it| format!("{it:x}"))
    }

    pub(super) fn has(&self, thread: ThreadId) -> bool {
        self.of(thread).next().is_some()
    }

    /// Writes a field of a thread's object. `strings` has all names already.
    pub(super) fn write(
        &self,
        thread: ThreadId,
        strings: &mut StringTable,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (all, first_flow_id) = (|| self.of(thread), strings.all.len());
        write!(out, r#","markers":{{"length":{}"#, all().count())?;
        write_column("name", all().map(|it| strings.index(it.name())), out)?;
        write_column("startTime", all().map(|it| milliseconds(it.period().0)), out)?;
        write_column("endTime", all().map(|it| it.period().1.map(milliseconds)), out)?;
        write_column("phase", all().map(|it| u8::from(it.period().1.is_some())), out)?;
        write_column("category", all().map(|_| 0), out)?;
        write_column("data", all().map(|it| self.data(it, first_flow_id)), out)?;
        out.write_all(b"}")
    }

    fn of(&self, thread: ThreadId) -> impl Iterator<Item = MarkerRow<'_>> {
        let ThreadMarkers { texts, wake_ups, first_flow } = &self.threads[thread.index()];
        let mut flows = *first_flow..;
        let states = states(self.selection, thread)
            .map(move |it| MarkerRow::State(it.interval, it.wake_up.and_then(|_| flows.next())));
        let wake_ups =
            wake_ups.iter().map(|&(it, time, flow)| MarkerRow::WakeUp(it, time, flow as usize));
        texts.iter().map(MarkerRow::TextMarker).chain(wake_ups).chain(states)
    }

    fn data(&self, marker: MarkerRow, first_flow_id: usize) -> MarkerData {
        let profile = self.selection.profile;
        let (r#type, text, flow) = match marker {
            MarkerRow::TextMarker(it) => (it.schema, Cow::from(&it.text), None),
            MarkerRow::WakeUp(it, _, flow) => ("WakeUp", it.details(profile).into(), Some(flow)),
            MarkerRow::State(it, flow) => ("State", details(profile, &it).into(), flow),
        };
        MarkerData {
            r#type,
            text: printable(&text).into(),
            flow: flow.map(|it| first_flow_id + it),
        }
    }
}

impl<'a> MarkerRow<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::TextMarker(it) => &it.name,
            Self::WakeUp(..) => WAKE_UP,
            Self::State(it, _) => it.name(),
        }
    }

    fn period(self) -> (Nanos, Option<Nanos>) {
        match self {
            Self::TextMarker(it) => (it.start, it.end),
            Self::WakeUp(_, time, _) => (time, None),
            Self::State(it, _) => (it.start, Some(it.end)),
        }
    }
}
