//! Names generated code from what runtimes write for any profiler: perf maps and jitdumps.

use anyhow::Result;
use perftap_runtimes::{AttachPolicy, Follower, Kind, ProcessFs, Runtime, TempFiles};
use perftap_stacks::{Event, EventKind, Mapping, Scheduling};
use rustc_hash::FxHashMap;

use crate::observer::{AttachKind, Context, Observer};

/// A runtime announces its jitdump by mapping the file's first page.
const PAGE: u64 = 4096;

/// Above it lies only the kernel's `[vsyscall]`.
const END_OF_USER_MEMORY: u64 = 1 << 63;

/// A program that was set up to write names, but has fewer stacks than this, may have exited before
/// it could write any.
const FEW_STACKS: u64 = 50;

pub(super) struct Jit {
    /// Whether stacks arrive as collector events. Allocation stacks do not.
    has_samples: bool,
    programs: FxHashMap<u32, Program>,
    /// For targets whose start we saw: their parent, and when their program began.
    starts: FxHashMap<u32, (u32, u64)>,
    /// For launched targets. They and their children may exit before we see their code mappings.
    launches: FxHashMap<u32, ProcessFs>,
    /// For launched targets and their descendants, the runtimes that the launch has set up.
    set_up: FxHashMap<u32, Vec<Kind>>,
    temp_files: TempFiles,
    access: perftap_proc::Access,
}

struct Program {
    follower: Follower,
    stacks: u64,
    /// Whether it has had a stack since its JVM's last map.
    has_run: bool,
}

impl Program {
    fn new(follower: Follower) -> Self {
        Self { follower, stacks: 0, has_run: false }
    }

    fn note_stack(&mut self, time: u64, context: &mut Context) {
        (self.stacks, self.has_run) = (self.stacks + 1, true);
        self.follower.catch_up(time, &mut context.recorder);
    }
}

impl Observer for Jit {
    fn target_added(&mut self, pid: u32, attach_kind: AttachKind, _: &mut Context) -> Result<()> {
        if let AttachKind::Launched(set_up) = attach_kind {
            self.set_up.insert(pid, set_up.to_vec());
            self.launches.extend(ProcessFs::of(pid, &self.access).map(|it| (pid, it)));
        }
        Ok(())
    }

    /// Loads the names of the code that existed at the event's time.
    fn event(&mut self, &mut Event { time, pid, ref kind, .. }: &mut Event, context: &mut Context) {
        match *kind {
            EventKind::Sample(_)
            | EventKind::SwitchSample(..)
            | EventKind::Scheduling(Scheduling::SwitchOut(_) | Scheduling::FoundOffCpu(_)) => {
                if let Some(program) = self.programs.get_mut(&pid) {
                    program.note_stack(time, context);
                }
            }
            EventKind::Mapped(ref mapping) if context.recorder.name(pid).is_some() => {
                self.map(pid, mapping, context.may_signal)
            }
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.target_removed(pid, context);
                self.set_up.extend(self.set_up.get(&parent_pid).cloned().map(|it| (pid, it)));
                self.starts.insert(pid, (parent_pid, time));
                if let Some(Program { follower, .. }) = self.programs.get_mut(&parent_pid) {
                    follower.catch_up(time, &mut context.recorder);
                    let child = follower.fork(pid, time, &self.temp_files);
                    self.programs.extend(child.map(|it| (pid, Program::new(it))));
                }
            }
            EventKind::Exec(_) => self.starts.entry(pid).or_insert((pid, 0)).1 = time,
            _ => {}
        }
    }

    fn tick(&mut self, context: &mut Context) {
        for program in self.programs.values_mut() {
            if !self.has_samples {
                program.note_stack(context.now, context);
            }
            let Program { follower, has_run, .. } = program;
            *has_run &= !follower.tick(*has_run, &self.temp_files, &mut context.recorder);
        }
        self.temp_files.sweep(|pid| context.targets.contains_key(&pid));
    }

    fn program_ended(&mut self, pid: u32, _time: u64, context: &mut Context) {
        let program = self.programs.remove(&pid).filter(|it| it.stacks > 0);
        let Some(Program { mut follower, stacks, has_run }) = program else { return };
        let is_detached = has_run && !context.recorder.has_ended(pid);
        follower.conclude(is_detached, &self.temp_files, &mut context.recorder);
        let Some(outcome) = context.recorder.finish_generated_code(pid) else { return };
        let is_short_lived = stacks < FEW_STACKS && self.starts.contains_key(&pid);
        let has_generated_frames = outcome.named + outcome.unnamed > 0;
        if !is_short_lived && (has_generated_frames || self.has_samples) {
            let notices = follower.notices(&context.named(pid).name, outcome);
            notices.into_iter().for_each(|it| context.notice(it));
        }
    }

    fn target_removed(&mut self, pid: u32, _: &mut Context) {
        self.set_up.remove(&pid);
        self.starts.remove(&pid);
        self.launches.remove(&pid);
    }
}

impl Jit {
    pub(super) fn new(
        has_samples: bool,
        temp_files: TempFiles,
        access: perftap_proc::Access,
    ) -> Self {
        let (programs, starts, launches, set_up) = Default::default();
        Self { has_samples, programs, starts, launches, set_up, temp_files, access }
    }

    fn map(&mut self, pid: u32, mapping: &Mapping, may_signal: bool) {
        let runtime = mapping.file.as_ref().and_then(|it| Runtime::of_file(&it.location.path));
        let is_generated = mapping.file.is_none() && mapping.start < END_OF_USER_MEMORY;
        if runtime.is_none() && !is_generated {
            return;
        }
        if !self.programs.contains_key(&pid) {
            let process_fs = self.process_fs_of(pid);
            self.programs.extend(process_fs.map(|it| (pid, Program::new(Follower::new(it)))));
        }
        let Some(Program { follower, .. }) = self.programs.get_mut(&pid) else { return };
        let is_set_up = |kind| self.set_up.get(&pid).is_some_and(|kinds| kinds.contains(&kind));
        if let Some(runtime) = runtime {
            let consent = match () {
                () if may_signal => AttachPolicy::Signal,
                () if is_set_up(Kind::Jvm) => AttachPolicy::Ask,
                () => AttachPolicy::Read,
            };
            follower.set_runtime(
                runtime,
                mapping,
                consent,
                is_set_up(runtime.kind).then_some(&self.temp_files),
            );
        } else if mapping.end - mapping.start == PAGE && mapping.offset == 0 {
            follower.look_for_jitdump();
        }
    }

    fn process_fs_of(&self, pid: u32) -> Option<ProcessFs> {
        let Some(&(parent, started)) = self.starts.get(&pid) else {
            return ProcessFs::of(pid, &self.access);
        };
        let ancestors = std::iter::successors(Some(parent), |it| Some(self.starts.get(it)?.0));
        let known =
            |pid| ProcessFs::of(pid, &self.access).or_else(|| self.launches.get(&pid).cloned());
        let nearest = self
            .launches
            .get(&pid)
            .cloned()
            .or_else(|| ancestors.take(self.starts.len()).find_map(known));
        nearest
            .map_or_else(|| ProcessFs::of(pid, &self.access), |it| it.of_descendant(pid, started))
    }
}
