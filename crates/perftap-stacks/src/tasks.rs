//! The processes and threads that the recorder knows.
//!
//! Each is written to the recording only when something refers to it, so that a storm of short
//! threads which are never sampled costs nothing.

use std::io::Write;

use perftap_format::{self as format, Exit, Nanos, ProcessId, Rename, Task, ThreadId, Writer};
use rustc_hash::FxHashMap;

use crate::Mapping;
use crate::generated::JitCodeMap;
use crate::space::CodeMappings;

/// The kernel cuts a program's name to this many bytes.
const COMM_LENGTH: usize = 15;

pub(crate) struct Process {
    definition: format::Process,
    id: Option<ProcessId>,
    pub(crate) space: CodeMappings,
    pub(crate) generated: JitCodeMap,
    /// Between an exec and the new program's first instruction, the user registers are the old
    /// one's.
    pub(crate) loading: bool,
    threads: FxHashMap<u32, Thread>,
    /// A pseudo-thread for costs that cannot be attributed to one thread.
    any_thread: Option<ThreadId>,
    has_had_several_threads: bool,
    /// When the last thread ended.
    pub(crate) ended: Option<Nanos>,
}

struct Thread {
    name: String,
    start: Nanos,
    id: Option<ThreadId>,
}

impl Process {
    pub(crate) fn new(pid: u32, parent_pid: u32, name: String, start: Nanos) -> Self {
        Self {
            definition: format::Process { pid, parent_pid, name, start },
            id: None,
            space: CodeMappings::default(),
            generated: JitCodeMap::default(),
            loading: false,
            threads: FxHashMap::default(),
            any_thread: None,
            has_had_several_threads: false,
            ended: None,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.definition.name
    }

    pub(crate) fn parent_pid(&self) -> u32 {
        self.definition.parent_pid
    }

    pub(crate) fn tids(&self) -> impl Iterator<Item = u32> {
        self.threads.keys().copied()
    }

    pub(crate) fn has_thread(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    pub(crate) fn thread_start(&self, tid: u32) -> Option<Nanos> {
        self.threads.get(&tid).map(|thread| thread.start)
    }

    pub(crate) fn delay_thread_start(&mut self, tid: u32, start: Nanos) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|it| it.id.is_none()) {
            thread.start = thread.start.max(start);
        }
    }

    /// The name that a thread started by `tid` is born with.
    pub(crate) fn thread_name(&self, tid: u32) -> &str {
        self.threads.get(&tid).map_or(self.name(), |thread| &thread.name)
    }

    pub(crate) fn id(&mut self, writer: &mut Writer<impl Write>) -> ProcessId {
        *self.id.get_or_insert_with(|| writer.process(self.definition.clone()))
    }

    /// The id of a thread, or with a `tid` of 0 that of the process as a whole.
    pub(crate) fn thread_id(
        &mut self,
        tid: u32,
        time: Nanos,
        writer: &mut Writer<impl Write>,
    ) -> ThreadId {
        let process = self.id(writer);
        let only_thread = self.tids().next().filter(|_| !self.has_had_several_threads);
        let Some(tid) = Some(tid).filter(|&tid| tid != 0).or(only_thread) else {
            let format::Process { name, start, .. } = &self.definition;
            let define = || {
                writer.thread(format::Thread { process, tid, name: name.clone(), start: *start })
            };
            return *self.any_thread.get_or_insert_with(define);
        };
        let Thread { name, start, id } = self.thread(tid, time);
        *id.get_or_insert_with(|| {
            writer.thread(format::Thread { process, tid, name: name.clone(), start: *start })
        })
    }

    pub(crate) fn name_thread(
        &mut self,
        tid: u32,
        name: String,
        time: Nanos,
        writer: &mut Writer<impl Write>,
    ) {
        let thread = self.thread(tid, time);
        if let Some(id) = thread.id.filter(|_| thread.name != name) {
            writer.add(Rename { task: Task::Thread(id), name: name.clone() });
        }
        thread.name = name;
    }

    pub(crate) fn rename(&mut self, name: String, writer: &mut Writer<impl Write>) {
        if let Some(id) = self.id {
            writer.add(Rename { task: Task::Process(id), name: name.clone() });
        }
        self.definition.name = name;
    }

    pub(crate) fn map(&mut self, mapping: Mapping, writer: &mut Writer<impl Write>) {
        if self.name().len() == COMM_LENGTH
            && let Some(file) = &mapping.file
            && let Some(whole_name) = file.location.path.file_name().and_then(|name| name.to_str())
            && whole_name.len() > COMM_LENGTH
            && whole_name.starts_with(self.name())
        {
            self.rename(whole_name.to_owned(), writer);
        }
        self.space.map(mapping);
    }

    pub(crate) fn end_thread(&mut self, tid: u32, time: Nanos, writer: &mut Writer<impl Write>) {
        let time = time.max(self.thread_start(tid).unwrap_or(0));
        if self.threads.len() == 1 && self.threads.contains_key(&tid) {
            // The last thread is kept until `close`: the process's final CPU time is still to be
            // recorded.
            self.ended = Some(time);
        } else if let Some(Thread { id: Some(id), .. }) = self.threads.remove(&tid) {
            writer.add(Exit { time, task: Task::Thread(id) });
        }
    }

    pub(crate) fn close(self, time: Nanos, writer: &mut Writer<impl Write>) {
        let time =
            self.threads.values().fold(self.ended.unwrap_or(time), |end, it| end.max(it.start));
        let threads = self.threads.values().filter_map(|thread| thread.id).chain(self.any_thread);
        for task in threads.map(Task::Thread).chain(self.id.map(Task::Process)) {
            writer.add(Exit { time, task });
        }
    }

    fn thread(&mut self, tid: u32, time: Nanos) -> &mut Thread {
        self.has_had_several_threads |=
            !self.threads.is_empty() && !self.threads.contains_key(&tid);
        let new = || Thread { name: self.definition.name.clone(), start: time, id: None };
        self.threads.entry(tid).or_insert_with(new)
    }
}
