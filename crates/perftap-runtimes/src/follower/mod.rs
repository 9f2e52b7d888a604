//! Collects the symbols of one program's JIT-compiled code from perf maps, jitdumps and the JVM.

mod dumps;
mod notices;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_proc as proc;
use perftap_stacks::{CodeChange, CodeEvent, GeneratedCode, Mapping, Recorder};
use perftap_sys::{arch, clock};

use super::jvm::{self, Jvm};
use super::tail::Tail;
use super::temp_files::remove_isolate_logs;
use super::{Jitdump, Kind, ProcessFs, Runtime, TempFiles, parse_perf_map};

/// How long to wait for a JVM's final perf map.
const FINAL_MAP_TIMEOUT: Duration = Duration::from_secs(3);

/// What perftap may do to get a JVM's perf map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachPolicy {
    /// Only read an existing map.
    Read,
    /// Request a map if the JVM's attach listener is already running.
    Ask,
    /// Send SIGQUIT to start the attach listener.
    Signal,
}

/// Follows a program from when it is first seen to have generated code or a runtime.
pub struct Follower {
    process_fs: ProcessFs,
    runtime: Option<Runtime>,
    /// Whether its perf map exists only for perftap, and so must be removed.
    owns_map_file: bool,
    /// Whether the user's own options ask for a perf map.
    wants_map: bool,
    memory: Option<Arc<File>>,
    map: Tail,
    dumps: Vec<(Tail, Jitdump)>,
    may_have_new_dump: bool,
    jvm: Option<Jvm>,
    /// When the files were last read, and a time before the map's last new entries.
    read_at: u64,
    listed_at: u64,
    has_listed: bool,
    has_dumped: bool,
    /// The timestamp counter and our clock, read at the same moment.
    first_ticks: (u64, u64),
}

impl Follower {
    /// Begins to follow a process that the recorder knows, or is about to.
    pub fn new(process_fs: ProcessFs) -> Self {
        Self {
            map: Tail::new(process_fs.tmp_path("perf-", ".map")),
            process_fs,
            runtime: None,
            owns_map_file: false,
            wants_map: false,
            memory: None,
            dumps: Vec::new(),
            may_have_new_dump: true,
            jvm: None,
            read_at: 0,
            listed_at: 0,
            has_listed: false,
            has_dumped: false,
            first_ticks: (arch::ticks(), clock::now()),
        }
    }

    /// The follower for a child that the process forked at `time`.
    pub fn fork(&self, pid: u32, time: u64, temp_files: &TempFiles) -> Option<Self> {
        let mut child = Self::new(self.process_fs.of_descendant(pid, time)?);
        (child.runtime, child.has_listed) = (self.runtime, self.has_listed);
        // Only Python keeps running in a forked child, which then writes its own map.
        if self.owns_map_file && self.kind() == Some(Kind::Python) {
            child.register_temp_files(temp_files);
        }
        Some(child)
    }

    /// Records a runtime that the process has mapped. `temp_files` is given if the launch set up
    /// that runtime.
    pub fn set_runtime(
        &mut self,
        runtime: Runtime,
        mapping: &Mapping,
        policy: AttachPolicy,
        temp_files: Option<&TempFiles>,
    ) {
        if self.kind().is_some_and(|kind| kind <= runtime.kind) {
            return;
        }
        self.runtime = Some(runtime);
        if runtime.kind == Kind::Jvm {
            (self.jvm, self.map.is_snapshot) = (Some(Jvm::new(mapping.clone(), policy)), true);
        }
        // If the launch set the variables, it has already checked the user's values.
        let options =
            self.process_fs.options(if temp_files.is_some() { &[] } else { &jvm::VARIABLES });
        self.wants_map = options.is_some_and(|it| runtime.kind.is_asked_for_files(&it));
        if let Some(temp_files) = temp_files {
            self.register_temp_files(temp_files);
        }
    }

    /// Reports a new mapping, which may be the one by which a runtime announces its jitdump.
    pub fn look_for_jitdump(&mut self) {
        self.may_have_new_dump = true;
    }

    /// Reads the files, unless that has been done since `time`.
    pub fn catch_up(&mut self, time: u64, recorder: &mut Recorder<impl Write>) {
        if self.read_at >= time {
            return;
        }
        let (pid, now) = (self.process_fs.pid, clock::now());
        if self.read_at == 0 {
            self.begin(recorder);
        }
        if let Some(jvm) = &mut self.jvm {
            let interpreter = jvm.inspect(&self.process_fs, self.memory.as_ref());
            recorder.apply_code(pid, interpreter.map(listed_from_start));
            if jvm.keeps_frame_pointers() == Some(false) {
                recorder.distrust_frame_pointers(pid);
            }
        }
        self.read_dumps(recorder);
        // A jitdump has the same symbols with timestamps, but Node buffers it for a long time.
        if (!self.has_dumped || self.kind() == Some(Kind::Node))
            && !self.jvm.as_ref().is_some_and(Jvm::is_busy)
        {
            self.read_map(recorder);
        }
        self.read_at = now;
    }

    /// Keeps a JVM's symbols up to date, if it `has_run` since its last map. Returns whether it has
    /// written a new map.
    pub fn tick(
        &mut self,
        has_run: bool,
        temp_files: &TempFiles,
        recorder: &mut Recorder<impl Write>,
    ) -> bool {
        let Some(jvm) = &mut self.jvm else { return false };
        recorder.name_methods(self.process_fs.pid, |method| jvm.method(method));
        let answered = jvm.request_map(&self.process_fs, has_run && !self.has_dumped);
        if jvm.is_busy() && !self.map.is_open() {
            self.register_temp_files(temp_files);
        }
        if let Some(asked_at) = answered {
            self.catch_up(u64::MAX, recorder);
            self.listed_at = asked_at;
        }
        answered.is_some()
    }

    /// Gives the recorder the final symbols. `is_detached` means that the program keeps running.
    pub fn conclude(
        &mut self,
        is_detached: bool,
        temp_files: &TempFiles,
        recorder: &mut Recorder<impl Write>,
    ) {
        let deadline = Instant::now() + FINAL_MAP_TIMEOUT;
        self.jvm.iter_mut().for_each(Jvm::expire_pause);
        while !self.tick(is_detached, temp_files, recorder)
            && self.jvm.as_ref().is_some_and(Jvm::is_busy)
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.catch_up(u64::MAX, recorder);
    }

    fn kind(&self) -> Option<Kind> {
        self.runtime.map(|runtime| runtime.kind)
    }

    fn register_temp_files(&mut self, temp_files: &TempFiles) {
        if !self.wants_map
            && let Some(kind) =
                self.kind().filter(|_| !std::mem::replace(&mut self.owns_map_file, true))
        {
            temp_files.add(&self.process_fs, kind);
        }
    }

    fn begin(&mut self, recorder: &mut Recorder<impl Write>) {
        let pid = self.process_fs.pid;
        self.memory = self.process_fs.memory().map(Arc::new);
        if let Some(memory) = self.memory.clone() {
            recorder.set_memory_reader(
                pid,
                Box::new(move |address, bytes| memory.read_at(bytes, address).unwrap_or(0)),
            );
        }
        // A worker forked before the attach runs code that only its parent's map lists.
        let parent =
            proc::stat(pid).filter(|it| it.is_fork_no_exec && !self.has_listed).map(|it| it.parent);
        if let Some(parent) = parent.and_then(|it| ProcessFs::of(it, &self.process_fs.access)) {
            let mut inherited = Tail::new(parent.tmp_path("perf-", ".map"));
            self.has_listed |=
                list(&mut inherited, &parent, self.kind(), listed_from_start, pid, recorder);
        }
    }

    fn read_map(&mut self, recorder: &mut Recorder<impl Write>) {
        let (kind, was_open) = (self.kind(), self.map.is_open());
        let since = if self.map.is_snapshot { self.listed_at } else { self.read_at };
        // Code that ran before a requested map and is not in it had been freed, so no later map may
        // name it.
        let is_asked = self.jvm.as_ref().is_some_and(|jvm| jvm.has_answered);
        let change = if is_asked { CodeChange::Loaded } else { CodeChange::Listed };
        let event = |code| CodeEvent { time: since, change: change(code) };
        if list(&mut self.map, &self.process_fs, kind, event, self.process_fs.pid, recorder) {
            self.has_listed = true;
            self.listed_at = if is_asked { since } else { self.read_at };
        }
        if self.owns_map_file && kind == Some(Kind::Node) && self.map.is_open() && !was_open {
            remove_isolate_logs(&self.process_fs);
        }
    }
}

fn listed_from_start(code: GeneratedCode) -> CodeEvent {
    CodeEvent { time: 0, change: CodeChange::Listed(code) }
}

/// Gives the recorder a perf map's new entries, and returns whether there were any.
fn list(
    map: &mut Tail,
    process_fs: &ProcessFs,
    kind: Option<Kind>,
    event: impl Fn(GeneratedCode) -> CodeEvent,
    pid: u32,
    recorder: &mut Recorder<impl Write>,
) -> bool {
    let mut has_new_entries = false;
    map.read(process_fs, |bytes, _| {
        let (code, used) = parse_perf_map(bytes, kind)?;
        has_new_entries |= !code.is_empty();
        recorder.apply_code(pid, code.into_iter().map(&event));
        Ok(used)
    });
    has_new_entries
}
