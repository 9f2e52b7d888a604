//! Tells the code for each managed runtime what happens to the processes that have it.
//!
//! A runtime plugs into `runtime_found`, `tick_runtimes` and `runtime_left`.

mod jit;

use anyhow::Result;
use perftap_collect::runtimes::{Kind, Runtime, refuse_tracing};
use perftap_stacks::{Event, EventKind};
use rustc_hash::FxHashMap;

use super::Session;

#[derive(Default)]
pub(super) struct Runtimes {
    /// Those that each member has mapped since its last exec.
    found: FxHashMap<u32, Vec<Runtime>>,
    /// For launched members and their descendants, the runtimes that the launch has set up.
    set_up: FxHashMap<u32, Vec<Kind>>,
    jit: jit::Jit,
}

impl Session {
    /// A member has mapped a runtime, or was found with it. The runtime may not have started yet.
    fn runtime_found(&mut self, pid: u32, runtime: Runtime) {
        if runtime.kind == Kind::DotNet {
            self.dotnet_found(pid);
        }
        if self.sources.how.is_trace() {
            self.notice(format!(
                "Trace mode sees only the native functions of {}, and not the code that {runtime} runs; \
                 `--mode sample` shows that.",
                self.named(pid)
            ));
        }
    }

    /// Called at each step of the session, after the events up to `self.now`.
    pub(super) fn tick_runtimes(&mut self) {
        self.tick_jit();
        self.tick_dotnet();
    }

    /// A member has exited, is about to exec, or is being detached, as all are when the session closes.
    /// This is the last moment at which the recorder takes names for it.
    fn runtime_left(&mut self, pid: u32, runtime: Runtime) {
        if runtime.kind == Kind::DotNet {
            self.dotnet_left(pid);
        }
    }

    /// Fails, before anything is patched, if trace mode is asked for managed code.
    pub(super) fn check_traceable(&self, runtime: impl FnOnce() -> Option<Runtime>) -> Result<()> {
        let runtime = self.sources.how.is_trace().then(runtime).flatten();
        runtime.map_or(Ok(()), |it| refuse_tracing(it, &self.sources.how.functions.include))
    }

    /// Notes which runtimes a launch has set up.
    pub(super) fn note_set_up(&mut self, pid: u32, kinds: Vec<Kind>) {
        self.runtimes.set_up.insert(pid, kinds);
        self.jit_launch(pid);
    }

    /// Looks at an event before the recorder does.
    pub(super) fn runtimes_event(&mut self, event @ &Event { pid, ref kind, .. }: &Event) {
        match *kind {
            EventKind::Mapped(ref mapping) if self.recorder.name(pid).is_some() => {
                let file = mapping.file.as_ref();
                if let Some(runtime) = file.and_then(|it| Runtime::of_file(&it.location.path)) {
                    self.note_runtime(pid, runtime);
                }
            }
            EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                self.leave_runtimes(pid);
                let set_up = self.runtimes.set_up.get(&parent_pid).cloned();
                self.runtimes.set_up.extend(set_up.map(|kinds| (pid, kinds)));
            }
            EventKind::Exec(_) => self.end_program(pid),
            _ => {}
        }
        self.jit_event(event);
    }

    /// Notes a runtime of a member, unless that is known.
    pub(super) fn note_runtime(&mut self, pid: u32, runtime: Runtime) {
        let found = self.runtimes.found.entry(pid).or_default();
        if found.iter().all(|it| it.kind != runtime.kind) {
            found.push(runtime);
            self.runtime_found(pid, runtime);
        }
    }

    /// Called as a member leaves the session.
    pub(super) fn leave_runtimes(&mut self, pid: u32) {
        self.end_program(pid);
        self.runtimes.set_up.remove(&pid);
        self.forget_jit_of(pid);
    }

    /// Called as a member's program ends, or is found to have been replaced.
    pub(super) fn end_program(&mut self, pid: u32) {
        for runtime in self.runtimes.found.remove(&pid).unwrap_or_default() {
            self.runtime_left(pid, runtime);
        }
        self.end_jit(pid);
    }
}
