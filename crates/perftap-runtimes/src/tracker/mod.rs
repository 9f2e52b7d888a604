//! Detects the runtimes of a session's targets, and passes each process's events to its instances.

mod frame_reader;
mod launches;
mod program;

use anyhow::Result;
use launches::Launches;
use perftap_proc::Access;
use perftap_stacks::{
    Event, EventKind, FrameChain, ManagedObjectTable, Mapping, RawSample, Scheduling, WakeSource,
};
use program::Program;
use rustc_hash::FxHashMap;

use crate::go::{GoHeap, GoroutineSampler};
use crate::jit::TempFiles;
use crate::launch::RecordingKind;
use crate::registry::{Detected, RUNTIMES};
use crate::runtime::{AttachOptions, LaunchWatcher, Runtime, SessionContext};

/// Above it lies only the kernel's `[vsyscall]`.
const END_OF_USER_MEMORY: u64 = 1 << 63;

const MAX_KNOWN_FILES: usize = 4096;

/// What a session wants of its targets' runtimes.
pub struct TrackerConfig {
    /// `None` if they are only to be detected.
    pub purpose: Option<RecordingKind>,
    /// Whether stacks arrive as events. Those of allocations do not.
    pub has_samples: bool,
    /// Whether calls are recorded.
    pub has_calls: bool,
    /// Whether waits are recorded, and so those of goroutines too.
    pub has_waits: bool,
    /// The bytes between samples of a heap, if the user has chosen that.
    pub heap_interval: Option<u32>,
    /// How the files of other users' processes are opened.
    pub access: Access,
    /// Takes the files that runtimes write only for this session.
    pub temp_files: TempFiles,
}

/// The runtimes of all targets.
pub struct Tracker {
    config: TrackerConfig,
    /// The names of the runtimes that each target has shown since its last exec.
    detected: FxHashMap<u32, Vec<&'static str>>,
    newly_detected: Vec<(u32, Detected)>,
    /// The runtime in each file that has been mapped, by its key.
    in_files: FxHashMap<u64, Option<Detected>>,
    programs: FxHashMap<u32, Program>,
    /// `None` for a Go program whose goroutines cannot be read.
    goroutines: FxHashMap<u32, Option<GoroutineSampler>>,
    /// An error is kept until it has been reported.
    go_heaps: FxHashMap<u32, Result<GoHeap, Option<anyhow::Error>>>,
    launches: Launches,
    watchers: Vec<(&'static dyn Runtime, Box<dyn LaunchWatcher>)>,
    objects: ManagedObjectTable,
}

impl Tracker {
    /// A tracker without targets.
    pub fn new(config: TrackerConfig) -> Self {
        let (detected, newly_detected, in_files, programs, watchers, objects) = Default::default();
        let launches = Launches::new(config.access.clone());
        let (goroutines, go_heaps) = Default::default();
        Self {
            config,
            detected,
            newly_detected,
            in_files,
            programs,
            goroutines,
            go_heaps,
            launches,
            watchers,
            objects,
        }
    }

    /// Adds a target that is about to exec. `set_up` names the runtimes that a launch has set up;
    /// it is `None` for a program that someone else has started.
    pub fn add_starting(&mut self, pid: u32, set_up: Option<&[String]>) {
        let Some(purpose) = self.config.purpose else { return };
        set_up.into_iter().for_each(|names| self.launches.launch(pid, names));
        for &runtime in RUNTIMES {
            if self.watchers.iter().all(|it| it.0.name() != runtime.name()) {
                let watcher = runtime.watch_launches(purpose, &self.config.access);
                self.watchers.extend(watcher.map(|it| (runtime, it)));
            }
        }
        self.watchers.iter().for_each(|(_, watcher)| watcher.watch(pid));
    }

    /// Blocks until the runtimes of a target that was running are ready to be recorded.
    pub fn wait_until_ready(&mut self, pid: u32) -> Result<()> {
        match self.go_heaps.get_mut(&pid) {
            Some(Ok(heap)) => heap.skip_earlier()?,
            Some(Err(error)) => error.take().map_or(Ok(()), Err)?,
            None => {}
        }
        self.programs.get(&pid).map_or(Ok(()), Program::wait_until_ready)
    }

    /// Begins to follow a runtime of a target, unless it is known already.
    pub fn add_runtime(&mut self, pid: u32, detected: Detected, session: &mut dyn SessionContext) {
        let (name, known) = (detected.runtime.name(), self.detected.entry(pid).or_default());
        if known.contains(&name) {
            return;
        }
        known.push(name);
        self.newly_detected.push((pid, detected));
        let has_heap = self.config.has_calls && detected.runtime.has_heap_in_trace(pid);
        let purpose = has_heap.then_some(RecordingKind::Memory);
        let Some(purpose) = purpose.or(self.config.purpose) else { return };
        let is_set_up = self.launches.is_set_up(pid, name);
        let (version, heap_interval) = (detected.version, self.config.heap_interval);
        let attach = AttachOptions { purpose, version, is_set_up, heap_interval };
        let watcher =
            self.watchers.iter().find(|it| it.0.name() == name && !has_heap).map(|it| &it.1);
        let program = program_of(&mut self.programs, pid, &self.launches, &self.config);
        program.add_runtime(detected, &mut self.objects, session, |process| {
            let claimed = watcher.and_then(|it| it.claim(process));
            claimed.unwrap_or_else(|| detected.runtime.attach(attach, process))
        });
    }

    /// Adds the runtimes that launch watchers have found.
    pub fn poll_watchers(&mut self, session: &mut dyn SessionContext) {
        let mut found = Vec::new();
        for (runtime, watcher) in &self.watchers {
            for pid in watcher.found_before(session.now()) {
                match session.is_target(pid) {
                    true => found.push((pid, Detected { runtime: *runtime, version: None })),
                    false => watcher.forget(pid),
                }
            }
        }
        found.into_iter().for_each(|(pid, detected)| self.add_runtime(pid, detected, session));
    }

    /// The main runtime of a target.
    pub fn runtime_of(&self, pid: u32) -> Option<Detected> {
        self.programs.get(&pid)?.main_runtime()
    }

    /// The runtimes that have been added since the last call.
    pub fn take_detected(&mut self) -> Vec<(u32, Detected)> {
        std::mem::take(&mut self.newly_detected)
    }

    /// Takes an event before the recorder does, and loads the names of the code that existed at
    /// its time. For a fork or an exec, the caller has ended the pid's previous program.
    pub fn event(&mut self, event: &mut Event, session: &mut dyn SessionContext) {
        let (pid, time) = (event.pid, event.time);
        match event.kind {
            EventKind::Mapped(ref mapping) if session.recorder().name(pid).is_some() => {
                self.map(pid, mapping, session)
            }
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.launches.fork(parent_pid, pid, time);
                let parent = self.programs.get_mut(&parent_pid);
                let child = parent.and_then(|it| it.fork(pid, time, &mut self.objects, session));
                self.programs.extend(child.map(|it| (pid, it)));
            }
            EventKind::Exec(_) => self.launches.exec(pid, time),
            _ => {}
        }
        if self.programs.is_empty() {
            return;
        }
        if let Some(program) = self.programs.get_mut(&pid) {
            program.event(event, &mut self.objects, session);
        }
        if let Some((owner, sample)) = sample_in(event)
            && let Some(program) = self.programs.get_mut(&owner)
        {
            program.fix_stack(sample, time, &mut self.objects, session);
        }
    }

    /// Gives `follow` the way to the frames of each new interpreter, with its pid. It returns whether
    /// they will be captured. Call this after each batch of events.
    pub fn send_frame_chains(&mut self, mut follow: impl FnMut(u32, &FrameChain) -> bool) {
        for (&pid, program) in &mut self.programs {
            program.send_chains(|chain| follow(pid, chain));
        }
    }

    /// The stacks of allocations do not arrive as events. Call this before they are recorded.
    pub fn prepare_for_heap_stacks(&mut self, session: &mut dyn SessionContext) {
        if self.config.purpose == Some(RecordingKind::Memory) {
            self.programs.values_mut().for_each(|it| it.add_unwinders(session));
        }
    }

    /// Whether stacks should be processed soon, since they refer to memory that may change or vanish.
    pub fn reads_frames(&self) -> bool {
        self.programs.values().any(Program::reads_frames)
            || !self.goroutines.is_empty()
            || !self.go_heaps.is_empty()
    }

    /// Call this in each iteration of the session's loop.
    pub fn tick(&mut self, session: &mut dyn SessionContext) {
        for program in self.programs.values_mut() {
            // The stacks of allocations do not arrive as events.
            if self.config.purpose == Some(RecordingKind::Memory) {
                program.note_stack(session.now(), &mut self.objects, session);
            }
            program.tick(&mut self.objects, session);
        }
        for (&pid, sampler) in &mut self.goroutines {
            sampler.iter_mut().for_each(|it| it.tick(pid, session));
        }
        for pid in Vec::from_iter(self.go_heaps.keys().copied()) {
            self.read_go_heap(pid, false, session);
        }
        self.config.temp_files.sweep(|pid| session.is_target(pid));
    }

    /// Whether [`SessionContext::was_enabled`] may be asked about the past.
    pub fn has_late_events(&self) -> bool {
        self.programs.values().any(Program::has_late_events)
    }

    /// Writes the buffered records.
    pub fn flush(&mut self, session: &mut dyn SessionContext) {
        self.objects.write(session.recorder().writer());
    }

    /// Forgets the ids of a segment that has ended.
    pub fn forget_ids(&mut self) {
        self.objects.forget_ids();
        self.programs.values_mut().for_each(Program::forget_ids);
    }

    /// Gives the recorder the last names of a program that has ended, has been replaced, or is being
    /// detached.
    pub fn end_program(&mut self, pid: u32, session: &mut dyn SessionContext) {
        self.detected.remove(&pid);
        self.goroutines.remove(&pid);
        self.read_go_heap(pid, true, session);
        self.go_heaps.remove(&pid);
        if let Some(program) = self.programs.remove(&pid) {
            program.finish(self.launches.has_seen_start(pid), &mut self.objects, session);
            self.watchers.iter().for_each(|(_, watcher)| watcher.release(pid));
        }
        let (now, recorder) = (session.now(), session.recorder());
        self.objects.end_process(pid, recorder.relative(now), recorder.writer());
    }

    /// Forgets a target that has left the session.
    pub fn remove_target(&mut self, pid: u32) {
        self.launches.forget(pid);
        self.watchers.iter().for_each(|(_, watcher)| watcher.forget(pid));
    }

    /// Lets all runtimes send their last events in parallel, before their programs are ended.
    pub fn stop(&mut self) {
        self.watchers.clear();
        self.programs.values_mut().for_each(Program::stop);
    }

    fn read_go_heap(&mut self, pid: u32, is_last: bool, session: &mut dyn SessionContext) {
        let Some(heap) = self.go_heaps.get_mut(&pid) else { return };
        let error = match heap {
            Ok(heap) => heap.tick((pid, is_last), &mut self.objects, session).err(),
            Err(error) => error.take(),
        };
        if let Some(error) = error {
            let name = session.recorder().name(pid).unwrap_or_default().to_owned();
            session.notice(format!("Allocations of {name} are missing: {error:#}."));
            *heap = Err(None);
        }
    }

    fn map_go(&mut self, pid: u32, mapping: &Mapping, session: &mut dyn SessionContext) {
        self.goroutines.entry(pid).or_insert_with(|| {
            let sampler =
                GoroutineSampler::new(mapping, &self.launches.process_fs(pid), session.now());
            let name = session.recorder().name(pid).unwrap_or_default().to_owned();
            let notice =
                |why| format!("The waits of the goroutines of {name} are not seen: {why}.");
            sampler.map_err(|why| session.notice(notice(why))).ok()
        });
    }

    fn map(&mut self, pid: u32, mapping: &Mapping, session: &mut dyn SessionContext) {
        match &mapping.file {
            Some(file) => {
                if self.config.has_waits && file.image.as_ref().is_some_and(|it| it.is_go()) {
                    self.map_go(pid, mapping, session);
                }
                let is_go_program =
                    file.image.as_ref().is_some_and(|it| it.is_go() && !it.is_library());
                if is_go_program && self.config.purpose == Some(RecordingKind::Memory) {
                    let (files, interval) =
                        (self.launches.process_fs(pid), self.config.heap_interval);
                    self.go_heaps
                        .entry(pid)
                        .or_insert_with(|| GoHeap::new(mapping, &files, interval).map_err(Some));
                }
                if self.in_files.len() >= MAX_KNOWN_FILES {
                    self.in_files.clear();
                }
                let known = self.in_files.entry(file.key());
                let Some(detected) = *known.or_insert_with(|| Detected::in_code(file)) else {
                    return;
                };
                self.add_runtime(pid, detected, session);
                self.programs.entry(pid).and_modify(|it| it.map_runtime(detected, mapping));
            }
            None if mapping.start < END_OF_USER_MEMORY && self.config.purpose.is_some() => {
                program_of(&mut self.programs, pid, &self.launches, &self.config)
                    .map_anonymous(mapping);
            }
            None => {}
        }
    }
}

fn program_of<'a>(
    programs: &'a mut FxHashMap<u32, Program>,
    pid: u32,
    launches: &Launches,
    config: &TrackerConfig,
) -> &'a mut Program {
    let new =
        || Program::new(launches.process_fs(pid), config.temp_files.clone(), config.has_samples);
    programs.entry(pid).or_insert_with(new)
}

/// An event's stack, and the process that it belongs to.
fn sample_in(event: &mut Event) -> Option<(u32, &mut RawSample)> {
    match &mut event.kind {
        EventKind::Sample(sample) | EventKind::SwitchSample(sample, _) => Some((event.pid, sample)),
        EventKind::Scheduling(
            Scheduling::SwitchOut(off_cpu) | Scheduling::FoundOffCpu(off_cpu),
        ) => Some((event.pid, off_cpu.stack.as_mut()?)),
        EventKind::Scheduling(Scheduling::Woken(WakeSource::Thread { pid, stack, .. })) => {
            Some((*pid, stack.as_mut()?))
        }
        _ => None,
    }
}
