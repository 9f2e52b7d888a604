//! Records what .NET runtimes report: method names, and in memory mode their heaps.
//!
//! Their events arrive a few tenths of a second late, so exited threads and past enable states are
//! kept for a while.

mod history;
mod process;

use anyhow::Result;
use history::History;
use perftap_runtimes::dotnet::{EventPipeClient, EventSet, PLACEHOLDER_ADDRESSES, SocketWatcher};
use perftap_runtimes::{Kind, Runtime};
use perftap_stacks::{
    Callers, Event, EventKind, ManagedObjectTable, Mapping, RawSample, Scheduling, WakeSource,
};
use process::DotNetProcess;
use rustc_hash::FxHashMap;

use crate::observer::{AttachKind, Context, Observer};

/// No runtime event is expected to arrive later than this.
const MAX_EVENT_DELAY: u64 = 30_000_000_000;

pub(super) struct DotNet {
    event_set: EventSet,
    access: perftap_proc::Access,
    processes: FxHashMap<u32, DotNetProcess>,
    socket_watcher: Option<SocketWatcher>,
    objects: ManagedObjectTable,
    history: History,
}

impl DotNet {
    pub(super) fn new(event_set: EventSet, access: perftap_proc::Access) -> Self {
        let (processes, socket_watcher, objects, history) = Default::default();
        Self { event_set, access, processes, socket_watcher, objects, history }
    }
}

impl Observer for DotNet {
    fn target_added(&mut self, pid: u32, attach_kind: AttachKind, _: &mut Context) -> Result<()> {
        if let AttachKind::Running = attach_kind {
            // Memory mode needs the runtime's events, so the attach waits until its EventPipe
            // session has started.
            let process = self.processes.get(&pid).filter(|_| self.event_set == EventSet::Heap);
            return process.map_or(Ok(()), |it| it.client.wait());
        }
        // Where this fails, the runtimes are still found by their mappings, a moment later.
        self.socket_watcher = self
            .socket_watcher
            .take()
            .or_else(|| SocketWatcher::new(self.event_set, self.access.clone()).ok());
        self.socket_watcher.iter().for_each(|socket_watcher| drop(socket_watcher.watch(pid)));
        Ok(())
    }

    /// Only the socket watcher can detect the runtime of a single-file application.
    fn take_found(&mut self, context: &Context) -> Vec<(u32, Runtime)> {
        let Some(socket_watcher) = &self.socket_watcher else { return Vec::new() };
        let (targets, untracked): (Vec<_>, _) = socket_watcher
            .connected_before(context.now)
            .into_iter()
            .partition(|it| context.targets.contains_key(it));
        untracked.into_iter().for_each(|pid| socket_watcher.forget(pid));
        targets
            .into_iter()
            .map(|pid| (pid, Runtime { kind: Kind::DotNet, version: None }))
            .collect()
    }

    fn runtime_found(&mut self, pid: u32, runtime: Runtime, context: &mut Context) {
        if runtime.kind != Kind::DotNet {
            return;
        }
        let client =
            self.socket_watcher.as_ref().and_then(|socket_watcher| socket_watcher.claim(pid));
        let client = client
            .unwrap_or_else(|| EventPipeClient::open(pid, self.access.clone(), self.event_set));
        self.processes.insert(pid, DotNetProcess::new(pid, client, context));
        let placeholders = Mapping {
            start: PLACEHOLDER_ADDRESSES.start,
            end: PLACEHOLDER_ADDRESSES.end,
            offset: 0,
            file: None,
        };
        let kind = EventKind::Mapped(placeholders);
        context.recorder.apply(Event { time: context.now, pid, tid: pid, kind });
    }

    fn event(&mut self, event: &mut Event, context: &mut Context) {
        if self.processes.is_empty() {
            return;
        }
        let (pid, tid, time) = (event.pid, event.tid, event.time);
        if let Some((owner, RawSample { callers, .. })) = sample_in(event)
            && let Callers::Copied(copy) | Callers::MissingTables(copy, _) = callers
            && let Some(process) = self.processes.get_mut(&owner)
        {
            let read =
                |address, bytes: &mut [u8]| context.recorder.read_memory(owner, address, bytes);
            process.osr_fixup.fix_stack(
                copy.registers.pc(),
                copy.start,
                &mut copy.bytes,
                time,
                read,
            );
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match &mut event.kind {
            EventKind::Mapped(mapping) => process.map(mapping),
            _ if self.event_set != EventSet::Heap => {}
            EventKind::Fork { .. } | EventKind::Named(_) => process.begin_thread(tid),
            EventKind::Exit => process.end_thread(tid, time, context),
            _ => {}
        }
    }

    fn before_enable_change(&mut self, time: u64, context: &Context) {
        if self.event_set == EventSet::Heap && !self.processes.is_empty() {
            self.history.remember(time, &context.enable_state);
        }
    }

    fn tick(&mut self, context: &mut Context) {
        let horizon = context.now.saturating_sub(MAX_EVENT_DELAY);
        self.history.forget_before(horizon);
        for process in self.processes.values_mut() {
            process.forget_before(horizon);
            process.write_events(context.now, &mut self.objects, &self.history, context);
        }
    }

    fn flush(&mut self, context: &mut Context) {
        self.objects.write(context.recorder.writer());
    }

    fn program_ended(&mut self, pid: u32, _time: u64, context: &mut Context) {
        let Some(mut process) = self.processes.remove(&pid) else { return };
        process.client.finish();
        process.write_events(u64::MAX, &mut self.objects, &self.history, context);
        self.socket_watcher.iter().for_each(|socket_watcher| socket_watcher.release(pid));
        let time = context.recorder.relative(context.now);
        self.objects.end_process(pid, time, context.recorder.writer());
    }

    fn target_removed(&mut self, pid: u32, _: &mut Context) {
        self.socket_watcher.iter().for_each(|socket_watcher| socket_watcher.forget(pid));
    }

    /// Lets all the runtimes send their last events in parallel.
    fn closing(&mut self, _: &mut Context) {
        self.socket_watcher = None;
        self.processes.values().for_each(|it| it.client.stop());
    }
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
