//! With `--all`, a process becomes a target at its first event. So the many that only sleep cost
//! nothing.

use std::ops::Range;

use perftap_proc::{self as proc, snapshot};
use perftap_stacks::{Event, EventKind};

use super::Pipeline;
use crate::accounting::Usage;

/// The process that stands for the interrupts of idle CPUs. Its pid is the idle task's.
const INTERRUPTS: &str = "[interrupts]";
/// One that was running before the session, and exited just after its first sample.
const EXITED: &str = "[exited]";

impl Pipeline {
    /// Makes an event's process known. Returns false if the event is to be dropped.
    pub(super) fn admit(&mut self, event: &Event) -> bool {
        let pid = match event.kind {
            EventKind::Fork { parent_pid, .. } => parent_pid,
            _ => event.pid,
        };
        let name = self.context.recorder.name(pid);
        match &event.kind {
            EventKind::Sample(sample) if pid == 0 => {
                return self.admit_idle(&sample.kernel, event.time);
            }
            // Such an event without a process is about all of them.
            EventKind::Scheduling(_) if pid == 0 => {}
            _ if pid == 0 => return false,
            EventKind::Exit if name.is_none() => {
                self.collectors.detach(pid);
                return false;
            }
            // A new kernel thread has the name of kthreadd.
            EventKind::Named(new) if event.tid == pid && name == Some("[kthreadd]") => {
                self.context.recorder.rename(pid, kernel_thread_name(new));
            }
            _ if name.is_none() => self.discover(pid, event),
            _ => {}
        }
        true
    }

    /// After lost forks or mappings, every process is looked at anew at its next event.
    pub(crate) fn forget_discovered(&mut self) {
        let targets = self.context.targets.iter();
        for pid in Vec::from_iter(targets.filter(|it| !it.1.is_explicit).map(|it| *it.0)) {
            self.reconciler.accounting.abandon(pid);
            self.remove_target(pid);
        }
    }

    fn discover(&mut self, pid: u32, &Event { time, ref kind, .. }: &Event) {
        let stat = proc::stat(pid);
        let name = stat.as_ref().map_or(EXITED.into(), |stat| {
            let name = String::from_utf8_lossy(&stat.name);
            if stat.is_kernel_thread { kernel_thread_name(&name) } else { name.into() }
        });
        let found = EventKind::Found { parent_pid: stat.map_or(0, |it| it.parent), name };
        self.context.recorder.apply(Event { time, pid, tid: pid, kind: found });
        self.context.targets.entry(pid).or_default();
        self.reconciler
            .accounting
            .open(pid, Usage::read(pid, &Usage::default()).unwrap_or_default());
        // The mappings of a new program follow as events.
        if !matches!(kind, EventKind::Exec(_)) {
            // It cannot fail, since the process is followed already.
            self.collectors.attach(pid, "".as_ref()).ok();
            self.snapshot_process_at(pid, time);
            self.api.discover_later(pid);
        }
    }

    /// An idle CPU uses no CPU time, except for the interrupts that it handles.
    fn admit_idle(&mut self, kernel_frames: &[u64], time: u64) -> bool {
        let find =
            || snapshot::kernel(&self.collectors.access()).map(|it| snapshot::interrupt_code(&it));
        let code: &[Range<u64>] =
            self.interrupt_code.get_or_insert_with(|| find().unwrap_or_default());
        let is_interrupt = kernel_frames.iter().any(|it| code.iter().any(|code| code.contains(it)));
        if is_interrupt && self.context.recorder.name(0).is_none() {
            let kind = EventKind::Found { parent_pid: 0, name: INTERRUPTS.into() };
            self.context.recorder.apply(Event { time, pid: 0, tid: 0, kind });
        }
        is_interrupt
    }
}

/// `kworker/3:1` and `ksoftirqd/3` are threads of the programs `[kworker]` and `[ksoftirqd]`.
fn kernel_thread_name(comm: &str) -> String {
    format!("[{}]", comm.split('/').next().unwrap_or(comm))
}
