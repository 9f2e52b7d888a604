//! Names frames beside the recorder, so that slow debug data never holds up the samples.
//!
//! One thread gives each frame its full name. A frame for which that takes too long (a huge debug
//! file, a download) first gets its symbol's name from a second thread, so that a recording which is
//! cut short still has names.

mod worker;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_binary::names::{self, Search};
use perftap_format::{
    Call, Extent, FrameId, FrameName, Function, ModuleId, ResourceId, ResourceName, SourceFile,
    SourceLine, Writer,
};
use rustc_hash::FxHashMap;
use worker::{Answer, Depth, Question, Worker};

use crate::CodeFile;

/// How long a frame may wait for its full name before it is given a quick one.
const PATIENCE: Duration = Duration::from_millis(150);

/// How long questions gather. Waking a worker costs more than most answers do.
const SEND_PERIOD: Duration = Duration::from_millis(150);

/// What holds the frames to be named.
#[derive(Clone)]
pub(crate) enum Subject {
    File(Arc<CodeFile>),
    Kernel(PathBuf),
}

/// A question that the thorough worker has yet to answer.
struct Waiting {
    question: Arc<Question>,
    since: Instant,
    asked_quickly: bool,
}

pub(crate) struct Naming {
    unsent: FxHashMap<ModuleId, Question>,
    /// In the order of asking, which is also the order of the thorough answers.
    waiting: VecDeque<Waiting>,
    next_send: Instant,
    thorough: Worker,
    quick: Worker,
}

impl Naming {
    pub(crate) fn start(search: Search) -> io::Result<Self> {
        Ok(Self {
            unsent: FxHashMap::default(),
            waiting: VecDeque::new(),
            next_send: Instant::now(),
            thorough: Worker::start(Depth::Thorough(search))?,
            quick: Worker::start(Depth::Quick)?,
        })
    }

    pub(crate) fn ask(
        &mut self,
        module: ModuleId,
        subject: impl FnOnce() -> Subject,
        frame: FrameId,
        address: u64,
    ) {
        let new =
            || Question { module, subject: subject(), frames: Vec::new(), variables: Vec::new() };
        self.unsent.entry(module).or_insert_with(new).frames.push((frame, address));
    }

    pub(crate) fn ask_variable(
        &mut self,
        module: ModuleId,
        file: &Arc<CodeFile>,
        resource: ResourceId,
        address: u64,
    ) {
        let subject = Subject::File(file.clone());
        let new = Question { module, subject, frames: Vec::new(), variables: Vec::new() };
        self.unsent.entry(module).or_insert(new).variables.push((resource, address));
    }

    /// Sends the new questions, and writes the answers that have come.
    pub(crate) fn exchange(&mut self, writer: &mut Writer<impl Write>) {
        let now = Instant::now();
        let is_due = now >= self.next_send;
        for (_, question) in self.unsent.extract_if(|_, _| is_due) {
            self.next_send = now + SEND_PERIOD;
            let question = Arc::new(question);
            self.thorough.ask(question.clone());
            self.waiting.push_back(Waiting { question, since: now, asked_quickly: false });
        }
        while let Some(answer) = self.thorough.answer(Duration::ZERO) {
            self.write_thorough(answer, writer);
        }
        while let Some(answer) = self.quick.answer(Duration::ZERO) {
            // It must not replace a full name that overtook it.
            if self.waiting.iter().any(|it| Arc::ptr_eq(&it.question, &answer.question)) {
                write_answer(answer, writer);
            }
        }
        for waiting in self.waiting.iter_mut().rev().take_while(|it| !it.asked_quickly) {
            if now - waiting.since > PATIENCE {
                waiting.asked_quickly = true;
                // The kernel has only one kind of name, which the other worker is loading.
                if matches!(waiting.question.subject, Subject::File(_)) {
                    self.quick.ask(waiting.question.clone());
                }
            }
        }
    }

    /// Waits a moment for the names that are still due. Returns whether all have come.
    pub(crate) fn wait(&mut self, moment: Duration, writer: &mut Writer<impl Write>) -> bool {
        self.next_send = Instant::now();
        self.exchange(writer);
        if !self.waiting.is_empty()
            && let Some(answer) = self.thorough.answer(moment)
        {
            self.write_thorough(answer, writer);
        }
        self.waiting.is_empty()
    }

    fn write_thorough(&mut self, answer: Answer, writer: &mut Writer<impl Write>) {
        self.waiting.pop_front();
        write_answer(answer, writer);
    }
}

fn write_answer(answer: Answer, writer: &mut Writer<impl Write>) {
    answer
        .variables
        .into_iter()
        .for_each(|(resource, name)| writer.add(ResourceName { resource, name }));
    for (&(frame, _), calls) in answer.question.frames.iter().zip(answer.names) {
        write_name(answer.question.module, frame, calls, writer);
    }
}

/// Writes what a lookup found for a frame of `module`.
pub fn write_name(
    module: ModuleId,
    frame: FrameId,
    calls: Vec<names::Call>,
    writer: &mut Writer<impl Write>,
) {
    let call = |call: names::Call| {
        let mut source_line = |line: names::Line| SourceLine {
            file: writer.file(SourceFile { path: line.path, md5: line.md5 }),
            line: line.line,
        };
        let (source, at) = (call.defined.map(&mut source_line), call.at.map(&mut source_line));
        let extent = call
            .extent
            .map(|range| Extent { start: range.start, size: range.end.wrapping_sub(range.start) });
        Call { function: writer.function(Function { module, name: call.name, extent, source }), at }
    };
    let calls = calls.into_iter().map(call).collect();
    writer.name(FrameName { frame, calls });
}
