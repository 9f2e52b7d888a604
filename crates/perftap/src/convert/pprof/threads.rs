//! Derives processes and threads from the samples' labels.

use anyhow::Result;
use perftap_format::{Process, ProcessId, Rename, SegmentBuilder, Task, Thread, ThreadId};
use perftap_report::proto::pprof::Label;
use rustc_hash::FxHashMap;

use super::strings::Strings;

/// The keys of a pid, a process's name, a tid and a thread's name. pprof defines none, so these are
/// perftap's own, then those of other profilers and of OpenTelemetry.
const KEYS: [&[&str]; 4] = [
    &["pid", "process_id", "process.pid"],
    &["process", "process_name", "comm", "process.executable.name"],
    &["tid", "thread_id", "thread id", "thread.id"],
    &["thread", "thread_name", "thread name", "thread.name", "thread_comm"],
];

/// A label's value: an index into the strings, or else a number.
type Value = Option<(u64, i64)>;

pub(super) struct Threads<'a> {
    strings: &'a Strings<'a>,
    /// The name of a process without a label.
    program: String,
    processes: FxHashMap<[Value; 2], ProcessId>,
    threads: FxHashMap<[Value; 4], ThreadId>,
}

impl<'a> Threads<'a> {
    pub(super) fn new(strings: &'a Strings<'a>, program: &str) -> Self {
        let (processes, threads) = Default::default();
        Self { strings, program: format!("{program:.255}"), processes, threads }
    }

    pub(super) fn of(&mut self, labels: &[Label], writer: &mut SegmentBuilder) -> Result<ThreadId> {
        let mut values = [None; 4];
        for label in labels {
            let key = self.strings.bytes(label.key)?;
            if let Some(index) =
                KEYS.iter().position(|keys| keys.iter().any(|it| it.as_bytes() == key))
            {
                values[index] = Some((label.str, label.num));
            }
        }
        if let Some(&thread) = self.threads.get(&values) {
            return Ok(thread);
        }
        let [pid, process_name, tid, name] =
            values.map(|value| value.map(|it| self.text(it)).transpose());
        let number = |text: Option<String>| text.and_then(|it| it.parse().ok()).unwrap_or(0);
        let (pid, tid, name) = (number(pid?), number(tid?), name?);
        let program = process_name?.unwrap_or_else(|| self.program.clone());
        let define =
            || writer.process(Process { pid, parent_pid: 0, name: program.clone(), start: 0 });
        let process = *self.processes.entry([values[0], values[1]]).or_insert_with(define);
        let thread = writer.thread(Thread { process, tid, name: program, start: 0 });
        // Readers show a thread's initial name only if it has a tid, so set the name with a rename.
        name.into_iter().for_each(|name| writer.add(Rename { task: Task::Thread(thread), name }));
        self.threads.insert(values, thread);
        Ok(thread)
    }

    fn text(&self, (string, number): (u64, i64)) -> Result<String> {
        if number == 0 { self.strings.text(string) } else { Ok(number.to_string()) }
    }
}
