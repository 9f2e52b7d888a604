//! Gathers the names of one program's generated code, from wherever its runtime leaves them.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perftap_stacks::{CodeChange, CodeEvent, CodeOutcome, Mapping, Recorder};
use perftap_sys::{arch, clock};
use rustix::time::ClockId;

use super::habitat::lead_of;
use super::jvm::Jvm;
use super::litter::remove_isolate_logs;
use super::tail::Tail;
use super::{Clocks, Habitat, Jitdump, Kind, Litter, Runtime, parse_perf_map};
use crate::proc;

const MOST_JITDUMPS: usize = 16;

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
    memory: Option<Arc<File>>,
    map: Tail,
    dumps: Vec<(Tail, Jitdump)>,
    may_have_new_dump: bool,
    jvm: Option<Jvm>,
    /// When the files were last read, and when the map last had news.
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
        let is_wanted =
            || self.habitat.options(&[]).is_some_and(|it| runtime.kind.is_asked_for_files(&it));
        if let Some(litter) = litter.filter(|_| !is_wanted()) {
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
            recorder.apply_code(
                pid,
                interpreter.map(|it| CodeEvent { time: 0, change: CodeChange::Listed(it) }),
            );
            if jvm.keeps_frame_pointers() == Some(false) {
                recorder.distrust_frame_pointers(pid);
            }
        }
        self.read_dumps(recorder);
        // A jitdump says the same with times, but Node holds it back for long.
        if (!self.has_dumped || self.kind() == Some(Kind::Node))
            && !self.jvm.as_ref().is_some_and(Jvm::is_busy)
        {
            self.read_map(now, recorder);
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
        let has_come = jvm.ask(&self.habitat, has_run && !self.has_dumped);
        if jvm.is_busy() && !self.map.is_open() {
            self.litter(litter);
        }
        if has_come {
            self.catch_up(u64::MAX, recorder);
        }
        has_come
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

    /// What the reader of the recording should know of a program of this name, whose stacks it holds.
    pub fn notices(&self, name: &str, outcome: CodeOutcome) -> Vec<String> {
        let mut notices = Vec::new();
        let has_names = self.has_listed || self.has_dumped;
        for tail in self.dumps.iter().map(|it| &it.0).chain([&self.map]) {
            if let Some(problem) = tail.problem.as_ref().filter(|_| outcome.unnamed > 0) {
                notices.push(format!(
                    "Names for {name} were not taken from {}: {problem}.",
                    tail.path.display()
                ));
            }
        }
        if outcome.is_contested && has_names {
            notices.push(format!(
                "The generated code of {name} overlaps: an address was reused, and its perf map does not say \
                 when, so the samples of that moment may have the other function's name. A jitdump has times."
            ));
        }
        match self.runtime {
            Some(Runtime { kind: Kind::Python, version: Some(version) }) if version < (3, 12) => {
                notices.push(format!("The Python functions of {name} have no frames: that takes Python 3.12 or later."));
            }
            Some(Runtime { kind: Kind::Python, .. }) if !has_names => notices.push(format!(
                "The Python functions of {name} have no frames. Start it with `-X perf` or PYTHONPERFSUPPORT=1, \
                 which take Python 3.12 or later."
            )),
            Some(Runtime { kind: Kind::Node, .. }) if !has_names => notices.push(format!(
                "The JavaScript functions of {name} have no names. Start it with \
                 `--perf-basic-prof --interpreted-frames-native-stack`."
            )),
            _ => {}
        }
        let Some(jvm) = &self.jvm else { return notices };
        notices.extend(
            jvm.problem
                .iter()
                .map(|it| format!("The JVM of {name} could not be asked for a map: {it}.")),
        );
        if !jvm.has_answered && !self.has_dumped && outcome.unnamed > 0 {
            notices.push(format!(
                "Compiled Java methods of {name} have no names{}. Attach with --runtime-attach, or start it with \
                 `-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit` and record until it exits.",
                if self.has_listed { " if they are newer than its map" } else { "" }
            ));
        }
        if jvm.keeps_frame_pointers() == Some(false) {
            notices.push(format!("The stacks of {name} end at compiled Java code. Start it with `-XX:+PreserveFramePointer`."));
        }
        notices
    }

    fn kind(&self) -> Option<Kind> {
        self.runtime.map(|runtime| runtime.kind)
    }

    fn litter(&mut self, litter: &Litter) {
        if let Some(kind) = self.kind().filter(|_| !std::mem::replace(&mut self.is_littering, true))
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
            self.has_listed |= list(&mut inherited, &parent, self.kind(), 0, pid, recorder);
        }
    }

    fn read_map(&mut self, now: u64, recorder: &mut Recorder<impl Write>) {
        let (kind, was_open) = (self.kind(), self.map.is_open());
        let since = if self.map.is_snapshot { self.listed_at } else { self.read_at };
        if list(&mut self.map, &self.habitat, kind, since, self.habitat.pid, recorder) {
            (self.has_listed, self.listed_at) = (true, now);
        }
        if self.is_littering && kind == Some(Kind::Node) && self.map.is_open() && !was_open {
            remove_isolate_logs(&self.habitat);
        }
    }

    fn read_dumps(&mut self, recorder: &mut Recorder<impl Write>) {
        let (pid, kind) = (self.habitat.pid, self.kind());
        if std::mem::take(&mut self.may_have_new_dump) {
            for entry in proc::maps(pid)
                .into_iter()
                .filter(|it| self.is_jitdump(&it.path))
                .collect::<Vec<_>>()
            {
                if self.dumps.len() < MOST_JITDUMPS
                    && self.dumps.iter().all(|it| it.0.path != entry.path)
                {
                    self.dumps.push((Tail::new(entry.path), Jitdump::default()));
                }
            }
        }
        for (tail, dump) in &mut self.dumps {
            tail.read(&self.habitat, |bytes, is_start| {
                if is_start {
                    *dump = Jitdump::default();
                }
                let (ticks, now) = (arch::ticks(), clock::now());
                let clocks = Clocks {
                    started: self.habitat.started,
                    last_read: self.read_at,
                    now,
                    monotonic_lead: self.habitat.clock_lead,
                    realtime_lead: lead_of(ClockId::Realtime),
                    ticks,
                    tick_length: (now - self.first_ticks.1) as f64
                        / ticks.wrapping_sub(self.first_ticks.0) as f64,
                };
                let (events, used) = dump.parse(bytes, kind, &clocks)?;
                self.has_dumped |= !events.is_empty();
                recorder.apply_code(pid, events);
                Ok(used)
            });
        }
    }

    fn is_jitdump(&self, path: &Path) -> bool {
        let name = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_prefix("jit-")?.strip_suffix(".dump"));
        name.and_then(|it| it.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok())
            == Some(self.habitat.inner_pid)
    }
}

/// Gives a process the news of a map, and returns whether there was any.
fn list(
    map: &mut Tail,
    habitat: &Habitat,
    kind: Option<Kind>,
    time: u64,
    pid: u32,
    recorder: &mut Recorder<impl Write>,
) -> bool {
    let mut has_news = false;
    map.read(habitat, |bytes, _| {
        let (code, used) = parse_perf_map(bytes, kind)?;
        has_news |= !code.is_empty();
        recorder.apply_code(
            pid,
            code.into_iter().map(|it| CodeEvent { time, change: CodeChange::Listed(it) }),
        );
        Ok(used)
    });
    has_news
}
