//! Names generated code from what runtimes write for any profiler: perf maps and jitdumps.

use perftap_collect::runtimes::{Consent, Follower, Habitat, Kind, Litter, Runtime};
use perftap_stacks::{Event, EventKind, Mapping, Scheduling};
use rustc_hash::FxHashMap;

use crate::engine::Session;

/// A runtime announces its jitdump by mapping the file's first page.
const PAGE: u64 = 4096;

/// Above it lies only the kernel's `[vsyscall]`.
const END_OF_USER_MEMORY: u64 = 1 << 63;

/// A program that was set up for names, and has fewer stacks, may have ended before it could give any.
const FEW_STACKS: u64 = 50;

#[derive(Default)]
pub(super) struct Jit {
    programs: FxHashMap<u32, Program>,
    /// For members whose start we saw: their parent, and when their program began.
    births: FxHashMap<u32, (u32, u64)>,
    /// For launched members. They and their children may be gone before we hear of their code.
    launches: FxHashMap<u32, Habitat>,
    /// Whether the JVMs that are found now may be sent a signal.
    may_signal: bool,
    litter: Litter,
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
}

impl Session {
    /// The files that runtimes write for the session's sake. A clone keeps them for as long as it lives.
    pub fn litter(&self) -> Litter {
        self.runtimes.jit.litter.clone()
    }

    /// Says whether the JVMs that are found from now on may be sent a signal, and returns what held before.
    pub(crate) fn allow_runtime_attach(&mut self, is_allowed: bool) -> bool {
        std::mem::replace(&mut self.runtimes.jit.may_signal, is_allowed)
    }

    pub(super) fn jit_launch(&mut self, pid: u32) {
        self.runtimes.jit.launches.extend(Habitat::of(pid).map(|it| (pid, it)));
    }

    /// Looks at an event before the recorder does, so that the names of its moment are known by then.
    pub(super) fn jit_event(&mut self, &Event { time, pid, ref kind, .. }: &Event) {
        let jit = &mut self.runtimes.jit;
        match *kind {
            EventKind::Sample(_)
            | EventKind::Scheduling(Scheduling::Left(_) | Scheduling::FoundHalted(_)) => {
                if let Some(program) = jit.programs.get_mut(&pid) {
                    (program.stacks, program.has_run) = (program.stacks + 1, true);
                    program.follower.catch_up(time, &mut self.recorder);
                }
            }
            EventKind::Mapped(ref mapping) if self.recorder.name(pid).is_some() => {
                self.jit_mapping(pid, mapping)
            }
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                jit.births.insert(pid, (parent_pid, time));
                if let Some(Program { follower, .. }) = jit.programs.get_mut(&parent_pid) {
                    follower.catch_up(time, &mut self.recorder);
                    let child = follower.fork(pid, time, &jit.litter);
                    jit.programs.extend(child.map(|it| (pid, Program::new(it))));
                }
            }
            EventKind::Exec(_) => jit.births.entry(pid).or_insert((pid, 0)).1 = time,
            _ => {}
        }
    }

    pub(super) fn tick_jit(&mut self) {
        let has_samples = !self.sources.how.needs_agent();
        let Jit { programs, litter, .. } = &mut self.runtimes.jit;
        for Program { follower, stacks, has_run } in programs.values_mut() {
            // The heap's stacks do not come as events.
            if !has_samples {
                (*stacks, *has_run) = (*stacks + 1, true);
                follower.catch_up(self.now, &mut self.recorder);
            }
            *has_run &= !follower.tick(*has_run, litter, &mut self.recorder);
        }
        litter.sweep(|pid| self.members.contains_key(&pid));
    }

    /// Called as a member's program ends, or the member is detached.
    pub(super) fn end_jit(&mut self, pid: u32) {
        let Some(Program { mut follower, stacks, has_run }) =
            self.runtimes.jit.programs.remove(&pid)
        else {
            return;
        };
        if stacks == 0 {
            return;
        }
        let is_detached = has_run && !self.recorder.has_ended(pid);
        follower.conclude(is_detached, &self.runtimes.jit.litter, &mut self.recorder);
        let Some(outcome) = self.recorder.conclude_code(pid) else { return };
        let is_fleeting = stacks < FEW_STACKS && self.runtimes.jit.births.contains_key(&pid);
        let has_generated_frames = outcome.named + outcome.unnamed > 0;
        if !is_fleeting && (has_generated_frames || !self.sources.how.needs_agent()) {
            follower
                .notices(&self.named(pid).name, outcome)
                .into_iter()
                .for_each(|it| self.notice(it));
        }
    }

    pub(super) fn forget_jit_of(&mut self, pid: u32) {
        self.runtimes.jit.births.remove(&pid);
        self.runtimes.jit.launches.remove(&pid);
    }

    fn jit_mapping(&mut self, pid: u32, mapping: &Mapping) {
        let runtime = mapping.file.as_ref().and_then(|it| Runtime::of_file(&it.location.path));
        let is_generated = mapping.file.is_none() && mapping.start < END_OF_USER_MEMORY;
        if runtime.is_none() && !is_generated || self.sources.how.is_trace() {
            return;
        }
        let set_up = self.runtimes.set_up.get(&pid);
        let is_set_up = |kind| set_up.is_some_and(|kinds| kinds.contains(&kind));
        let jit = &mut self.runtimes.jit;
        if !jit.programs.contains_key(&pid) {
            let habitat = jit.habitat(pid);
            jit.programs.extend(habitat.map(|it| (pid, Program::new(Follower::new(it)))));
        }
        let Some(Program { follower, .. }) = jit.programs.get_mut(&pid) else { return };
        if let Some(runtime) = runtime {
            let consent = match () {
                () if jit.may_signal || self.settings.how.runtime_attach => Consent::Signal,
                () if is_set_up(Kind::Jvm) => Consent::Ask,
                () => Consent::Read,
            };
            follower.host(
                runtime,
                mapping,
                consent,
                is_set_up(runtime.kind).then_some(&jit.litter),
            );
        } else if mapping.end - mapping.start == PAGE && mapping.offset == 0 {
            follower.look_for_jitdump();
        }
    }
}

impl Jit {
    fn habitat(&self, pid: u32) -> Option<Habitat> {
        let Some(&(parent, started)) = self.births.get(&pid) else { return Habitat::of(pid) };
        let ancestors = std::iter::successors(Some(parent), |it| Some(self.births.get(it)?.0));
        let known = |pid| Habitat::of(pid).or_else(|| self.launches.get(&pid).cloned());
        let nearest = self
            .launches
            .get(&pid)
            .cloned()
            .or_else(|| ancestors.take(self.births.len()).find_map(known));
        nearest.map_or_else(|| Habitat::of(pid), |it| it.of_descendant(pid, started))
    }
}
