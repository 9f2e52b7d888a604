//! Gathers the names of one program's generated code, from wherever its runtime leaves them.

mod dumps;
mod notices;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_stacks::{CodeChange, CodeEvent, GeneratedCode, Mapping, Recorder};
use perftap_sys::{arch, clock};

use super::jvm::{self, Jvm};
use super::litter::remove_isolate_logs;
use super::tail::Tail;
use super::{Habitat, Jitdump, Kind, Litter, Runtime, parse_perf_map};
use crate::proc;

/// How long a JVM's last map is waited for.
const LAST_PATIENCE: Duration = Duration::from_secs(3);

/// How far perftap may go to get a JVM's map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    /// It reads what is there.
    Read,
    /// It asks one that listens already.
    Ask,
    /// It sends the signal that makes one listen.
    Signal,
}

/// Follows a program from when it is first seen to have generated code or a runtime.
pub struct Follower {
    habitat: Habitat,
    runtime: Option<Runtime>,
    /// Whether its map is there only for us.
    is_littering: bool,
    /// Whether its own options ask for one.
    wants_map: bool,
    memory: Option<Arc<File>>,
    map: Tail,
    dumps: Vec<(Tail, Jitdump)>,
    may_have_new_dump: bool,
    jvm: Option<Jvm>,
    /// When the files were last read, and a time before the map last had news.
    read_at: u64,
    listed_at: u64,
    has_listed: bool,
    has_dumped: bool,
    /// The processor's counter and the time, at one moment.
    first_ticks: (u64, u64),
}

impl Follower {
    /// Begins to follow a process that the recorder knows, or is about to.
    pub fn new(habitat: Habitat) -> Self {
        Self {
            map: Tail::new(habitat.temporary("perf-", ".map")),
            habitat,
            runtime: None,
            is_littering: false,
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

    /// That of a child which the process has forked at a time.
    pub fn fork(&self, pid: u32, time: u64, litter: &Litter) -> Option<Self> {
        let mut child = Self::new(self.habitat.of_descendant(pid, time)?);
        (child.runtime, child.has_listed) = (self.runtime, self.has_listed);
        // Of the runtimes, only Python goes on in a child, which then writes a map of its own.
        if self.is_littering && self.kind() == Some(Kind::Python) {
            child.litter(litter);
        }
        Some(child)
    }

    /// Notes a runtime that the process has mapped. With `litter`, the launch has set that up.
    pub fn host(
        &mut self,
        runtime: Runtime,
        mapping: &Mapping,
        consent: Consent,
        litter: Option<&Litter>,
    ) {
        if self.kind().is_some_and(|kind| kind <= runtime.kind) {
            return;
        }
        self.runtime = Some(runtime);
        if runtime.kind == Kind::Jvm {
            (self.jvm, self.map.is_snapshot) = (Some(Jvm::new(mapping.clone(), consent)), true);
        }
        // Where the launch has set the variables, it has seen what the user had in them.
        let options = self.habitat.options(if litter.is_some() { &[] } else { &jvm::VARIABLES });
        self.wants_map = options.is_some_and(|it| runtime.kind.is_asked_for_files(&it));
        if let Some(litter) = litter {
            self.litter(litter);
        }
    }

    /// Notes a mapping that may be the one by which a runtime announces its jitdump.
    pub fn look_for_jitdump(&mut self) {
        self.may_have_new_dump = true;
    }

    /// Reads the files, unless that has been done since `time`.
    pub fn catch_up(&mut self, time: u64, recorder: &mut Recorder<impl Write>) {
        if self.read_at >= time {
            return;
        }
        let (pid, now) = (self.habitat.pid, clock::now());
        if self.read_at == 0 {
            self.begin(recorder);
        }
        if let Some(jvm) = &mut self.jvm {
            let interpreter = jvm.study(&self.habitat, self.memory.as_ref());
            recorder.apply_code(pid, interpreter.map(listed_all_along));
            if jvm.keeps_frame_pointers() == Some(false) {
                recorder.distrust_frame_pointers(pid);
            }
        }
        self.read_dumps(recorder);
        // A jitdump says the same with times, but Node holds it back for long.
        if (!self.has_dumped || self.kind() == Some(Kind::Node))
            && !self.jvm.as_ref().is_some_and(Jvm::is_busy)
        {
            self.read_map(recorder);
        }
        self.read_at = now;
    }

    /// Keeps a JVM's names up to date, if it `has_run` since its last map. Returns whether it has written one.
    pub fn tick(
        &mut self,
        has_run: bool,
        litter: &Litter,
        recorder: &mut Recorder<impl Write>,
    ) -> bool {
        let Some(jvm) = &mut self.jvm else { return false };
        recorder.name_methods(self.habitat.pid, |method| jvm.method(method));
        let answered = jvm.ask(&self.habitat, has_run && !self.has_dumped);
        if jvm.is_busy() && !self.map.is_open() {
            self.litter(litter);
        }
        if let Some(asked_at) = answered {
            self.catch_up(u64::MAX, recorder);
            self.listed_at = asked_at;
        }
        answered.is_some()
    }

    /// Gives the recorder the last names. `is_detached` if the program goes on.
    pub fn conclude(
        &mut self,
        is_detached: bool,
        litter: &Litter,
        recorder: &mut Recorder<impl Write>,
    ) {
        let deadline = Instant::now() + LAST_PATIENCE;
        self.jvm.iter_mut().for_each(Jvm::hurry);
        while !self.tick(is_detached, litter, recorder)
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

    fn litter(&mut self, litter: &Litter) {
        if !self.wants_map
            && let Some(kind) =
                self.kind().filter(|_| !std::mem::replace(&mut self.is_littering, true))
        {
            litter.add(&self.habitat, kind);
        }
    }

    fn begin(&mut self, recorder: &mut Recorder<impl Write>) {
        let pid = self.habitat.pid;
        self.memory = self.habitat.memory().map(Arc::new);
        if let Some(memory) = self.memory.clone() {
            recorder.lend_memory(
                pid,
                Box::new(move |address, bytes| memory.read_at(bytes, address).unwrap_or(0)),
            );
        }
        // A worker that was forked before we came runs code that only its parent's map lists.
        let parent =
            proc::stat(pid).filter(|it| it.is_bare_fork && !self.has_listed).map(|it| it.parent);
        if let Some(parent) = parent.and_then(Habitat::of) {
            let mut inherited = Tail::new(parent.temporary("perf-", ".map"));
            self.has_listed |=
                list(&mut inherited, &parent, self.kind(), listed_all_along, pid, recorder);
        }
    }

    fn read_map(&mut self, recorder: &mut Recorder<impl Write>) {
        let (kind, was_open) = (self.kind(), self.map.is_open());
        let since = if self.map.is_snapshot { self.listed_at } else { self.read_at };
        // What ran before a map that we asked for, and was not in it, had been freed: no later map names it.
        let is_asked = self.jvm.as_ref().is_some_and(|jvm| jvm.has_answered);
        let change = if is_asked { CodeChange::Loaded } else { CodeChange::Listed };
        let event = |code| CodeEvent { time: since, change: change(code) };
        if list(&mut self.map, &self.habitat, kind, event, self.habitat.pid, recorder) {
            self.has_listed = true;
            self.listed_at = if is_asked { since } else { self.read_at };
        }
        if self.is_littering && kind == Some(Kind::Node) && self.map.is_open() && !was_open {
            remove_isolate_logs(&self.habitat);
        }
    }
}

fn listed_all_along(code: GeneratedCode) -> CodeEvent {
    CodeEvent { time: 0, change: CodeChange::Listed(code) }
}

/// Gives a process the news of a map, and returns whether there was any.
fn list(
    map: &mut Tail,
    habitat: &Habitat,
    kind: Option<Kind>,
    event: impl Fn(GeneratedCode) -> CodeEvent,
    pid: u32,
    recorder: &mut Recorder<impl Write>,
) -> bool {
    let mut has_news = false;
    map.read(habitat, |bytes, _| {
        let (code, used) = parse_perf_map(bytes, kind)?;
        has_news |= !code.is_empty();
        recorder.apply_code(pid, code.into_iter().map(&event));
        Ok(used)
    });
    has_news
}
