//! Turns the events of the collectors, the agent and the API into records, in time order.

mod api_calls;
mod counters;
mod labels;
mod observers;
mod reconciler;
mod switch_samples;
mod system_wide;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use api_calls::ApiCalls;
pub(crate) use counters::CounterReadings;
use labels::Labeller;
use observers::Observers;
use perftap_capture::api::Scope;
use perftap_capture::{ExecMatch, Reconciliation};
use perftap_format::{PreviousSegment, WallClock, label};
use perftap_proc::files::Files;
use perftap_proc::snapshot;
use perftap_runtimes::jit::TempFiles;
use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use reconciler::Reconciler;

use crate::accounting::Usage;
use crate::collectors::Collectors;
use crate::modes::Sampling;
use crate::observer::{Context, Driver, TargetProcess};
use crate::runtimes::Runtimes;
use crate::settings::{RecordOptions, Settings};
use crate::trigger::TriggerInputs;

/// A larger change of the system clock against the monotonic one is a step, or a suspend.
const MAX_CLOCK_DRIFT: u64 = 500_000_000;

pub(crate) struct Pipeline {
    pub(crate) context: Context,
    pub(crate) collectors: Collectors,
    pub(crate) observers: Observers,
    pub(crate) files: Files,
    pub(crate) api: ApiCalls,
    pub(crate) reconciler: Reconciler,
    pub(crate) counters: CounterReadings,
    pub(crate) temp_files: TempFiles,
    /// Set by the listener's thread when it removes the agent from all targets.
    pub(crate) agent_removed_at: Arc<OnceLock<u64>>,
    /// The awaited names whose programs the sampler has caught, until they are taken.
    pub(crate) caught_names: Vec<String>,
    /// Whether fork or mapping events have been lost, until `/proc` is scanned for them.
    pub(crate) needs_rescan: bool,
    /// Why processes could not be restored, since that was last reported.
    detach_failures: Vec<String>,
    labeller: Labeller,
    is_history: bool,
    /// By how much the system clock was last found ahead of the monotonic one.
    wall_clock_offset: u64,
    /// The kernel's entry code for interrupts, once an idle CPU has been sampled.
    interrupt_code: Option<Vec<Range<u64>>>,
}

impl Pipeline {
    pub(crate) fn new(
        mut context: Context,
        collectors: Collectors,
        mode: Box<dyn Driver>,
        counters: CounterReadings,
        settings: &Settings,
    ) -> Self {
        let temp_files = TempFiles::default();
        let (files, observers) = open(&collectors, mode, &temp_files, &mut context);
        let mut pipeline = Self {
            labeller: Labeller::new(
                &settings.labels,
                settings.push.as_ref().map(|it| it.secrets()).unwrap_or_default(),
            ),
            is_history: settings.history.is_some(),
            wall_clock_offset: wall_clock_offset(),
            interrupt_code: None,
            reconciler: Reconciler::new(context.now),
            context,
            collectors,
            observers,
            files,
            api: ApiCalls::default(),
            counters,
            temp_files,
            agent_removed_at: Arc::default(),
            caught_names: Vec::new(),
            needs_rescan: false,
            detach_failures: Vec::new(),
        };
        pipeline.write_wall_clock();
        pipeline.labeller.write_session(&mut pipeline.context.recorder);
        pipeline
    }

    /// Whether it is always on, and samples so seldom that its periodic work would be most of its cost.
    pub(crate) fn is_slow(&self) -> bool {
        self.is_history && self.collectors.has_low_rate()
    }

    /// Records a step of the system clock, and returns whether there was one.
    pub(crate) fn follow_wall_clock(&mut self) -> bool {
        let offset = wall_clock_offset();
        let has_stepped =
            (offset.wrapping_sub(self.wall_clock_offset) as i64).unsigned_abs() > MAX_CLOCK_DRIFT;
        if has_stepped {
            self.wall_clock_offset = offset;
            self.write_wall_clock();
        }
        has_stepped
    }

    fn write_wall_clock(&mut self) {
        let Context { recorder, now, .. } = &mut self.context;
        let (time, unix_time) = (recorder.relative(*now), now.wrapping_add(self.wall_clock_offset));
        recorder.writer().wall_clock(WallClock { time, unix_time });
    }

    /// Labels the processes that have been defined since the last call.
    pub(crate) fn label_new_processes(&mut self) {
        let (runtimes, recorder) = (&self.observers.runtimes, &mut self.context.recorder);
        // Its process may have been defined before it loaded the runtime.
        for pid in std::mem::take(&mut self.observers.with_new_runtime) {
            if let Some((name, id)) = runtimes.name_of(pid).zip(recorder.defined_process(pid)) {
                self.labeller.write(id, vec![(label::RUNTIME.into(), name)], recorder);
            }
        }
        self.labeller.write_new(runtimes, self.collectors.options.command_lines, recorder);
    }

    pub(crate) fn trigger_inputs(&mut self) -> TriggerInputs {
        TriggerInputs {
            cpu_time: self.reconciler.cpu_time(),
            cpus: if self.collectors.options.all { self.context.recorder.cpus().max(1) } else { 1 },
            longest_span: self.api.take_longest_span(),
        }
    }

    /// Records in another way. Nothing may be attached.
    pub(crate) fn reconfigure(&mut self, options: RecordOptions) -> Result<()> {
        let (mode, result) = match self.collectors.reconfigure(options) {
            Ok(mode) => (mode, Ok(())),
            // The old collectors have been opened again, with a new connection to the service.
            Err(error) => {
                (std::mem::replace(&mut self.observers.mode, Box::new(Sampling)), Err(error))
            }
        };
        (self.files, self.observers) =
            open(&self.collectors, mode, &self.temp_files, &mut self.context);
        result
    }

    /// Processes all events up to now.
    pub(crate) fn advance(&mut self) {
        self.poll(None);
    }

    /// Processes all events up to now, reconciles CPU time, and removes the targets that have
    /// exited. `closing` is set if some collection stops here.
    pub(crate) fn reconcile(&mut self, closing: bool) {
        let accounting = &self.reconciler.accounting;
        let (readings, user_share) = (accounting.read(), accounting.user_share());
        let exited = readings.iter().filter(|(_, usage)| usage.is_none_or(|it| it.has_exited));
        let mut exited: Vec<u32> = exited.map(|&(pid, _)| pid).collect();
        self.poll(Some(Reconciliation { user_share, closing }));

        let coverage = self.collectors.sampler_coverage();
        let samples = self.reconciler.end_period(readings, coverage, &mut self.context);
        self.count_samples(samples);
        self.label_new_processes();
        // A process stays in the CPU accounting after it leaves, until its parent has reaped it.
        exited.retain(|pid| self.context.targets.contains_key(pid));
        self.observers.all().for_each(|it| it.reconciled(&mut self.context));
        exited.into_iter().for_each(|pid| self.remove_target(pid));
    }

    /// Makes the kernel's events follow the enable state.
    pub(crate) fn apply_enable_state(&mut self) {
        self.collectors.set_enabled(&|pid, tid| self.context.enable_state.is_on(pid, tid));
        let unknown = self.observers.mode.kernel_state_applied(clock::now(), &mut self.context);
        unknown.into_iter().for_each(|pid| self.collectors.request_thread_snapshot(pid));
    }

    /// Tells the recorder of a process's present threads and mappings.
    pub(crate) fn snapshot_process(&mut self, pid: u32) {
        self.snapshot_process_at(pid, clock::now());
    }

    fn snapshot_process_at(&mut self, pid: u32, time: u64) {
        for mut event in snapshot::process(pid, time, &mut self.files) {
            self.observers.notify_runtimes(&mut event, &mut self.context);
            self.context.recorder.apply(event);
        }
        self.follow_interpreters();
        self.observers.mode.snapshot_taken(pid, &mut self.context);
    }

    /// Has the frames of new interpreters captured.
    fn follow_interpreters(&mut self) {
        let mut has_new = false;
        self.observers.runtimes.send_frame_chains(|pid, chain| {
            has_new = true;
            self.collectors.follow_interpreter(pid, chain)
        });
        if has_new {
            self.collectors
                .enable_interpreters(&|pid, tid| self.context.enable_state.is_on(pid, tid));
        }
    }

    /// Removes the agent and the collectors' events from a process.
    pub(crate) fn detach_process(&mut self, pid: u32) {
        if let Err(error) = self.observers.mode.remove_agent(pid) {
            self.context.notice(format!("{error:#}."));
            self.detach_failures.push(format!("{error:#}"));
        }
        self.collectors.detach(pid);
    }

    pub(crate) fn take_detach_failure(&mut self) -> Option<String> {
        Some(std::mem::take(&mut self.detach_failures).join("\n")).filter(|it| !it.is_empty())
    }

    /// Detaches from a process, and ends it in the recording.
    pub(crate) fn remove_target(&mut self, pid: u32) {
        self.label_new_processes();
        self.labeller.forget(pid);
        self.detach_process(pid);
        let context = &mut self.context;
        self.observers.end_program(pid, context.now, context);
        self.observers.all().for_each(|it| it.target_removed(pid, context));
        self.api.remove_target(pid, context);
        let threads = context.recorder.tids(pid).into_iter().map(Scope::Thread);
        threads.chain([Scope::Process(pid)]).for_each(|it| context.enable_state.forget(it));
        context.recorder.close(pid, context.now);
        context.targets.remove(&pid);
    }

    /// Repeats the session's state in a new segment, and renews every id that is held.
    pub(crate) fn begin_segment(&mut self, mut previous: PreviousSegment) {
        self.write_wall_clock();
        let context = &mut self.context;
        self.labeller.write_session(&mut context.recorder);
        context.recorder.writer().setup(self.collectors.setup());
        context.restate();
        self.observers.all().for_each(|it| it.begin_segment(&mut previous, context));
        self.api.begin_segment(context);
        self.counters.forget_ids();
    }

    fn poll(&mut self, reconciliation: Option<Reconciliation>) {
        let mut batch = self.collectors.poll(&mut self.files, reconciliation);
        // The recording ends when the agent was removed, however far behind this thread is.
        if let Some(&end) = self.agent_removed_at.get() {
            batch.until = batch.until.min(end).max(self.context.now);
            batch.events.retain(|event| event.time <= batch.until);
        }
        self.collectors.drain_caught_execs().into_iter().for_each(|it| self.add_caught_exec(it));
        self.observers.mode.fetch(&mut self.context);
        self.api.fetch(&batch.events, &mut self.context);
        let mut has_new_tasks = false;
        for mut event in batch.events {
            if self.context.is_system_wide && !self.admit(&event) {
                continue;
            }
            self.apply_api_calls(event.time);
            // What is known of a program is forgotten at its exec.
            if let EventKind::Exec(_) = event.kind {
                self.labeller.exec_follows(event.pid);
                self.label_new_processes();
            }
            self.labeller.event(&event);
            has_new_tasks |= matches!(event.kind, EventKind::Fork { .. });
            self.observers.event(&mut event, &mut self.context);
            self.context.recorder.advance(event.time);
            self.handle_event(event);
        }
        self.apply_api_calls(batch.until);
        self.observers.all().for_each(|it| it.catch_up(batch.until, &mut self.context));
        self.context.now = batch.until;
        self.context.recorder.advance(batch.until);
        self.observers.poll_runtime_watchers(&mut self.context);
        self.follow_interpreters();
        self.label_new_processes();
        self.reconciler.accounting.ignores_children = self.context.is_system_wide;
        self.reconciler.accounting.note(batch.loss_flags);
        self.needs_rescan |= batch.loss_flags.sideband_lost;
        batch.notices.into_iter().for_each(|text| self.context.notice(text));
        let was_enabled = self.api.take_was_enabled();
        if was_enabled {
            // Sums cannot be divided at the times when a program has switched collection itself.
            self.collectors.report_every_switch();
        }
        // A new task starts enabled, though it may have inherited disabled events.
        if was_enabled || has_new_tasks && self.context.enable_state.is_selective() {
            self.apply_enable_state();
        }
        self.api.acknowledge(&self.context.enable_state);
    }

    fn apply_api_calls(&mut self, until: u64) {
        self.api.apply(until, &mut self.observers, &mut self.reconciler, &mut self.context);
    }

    /// Adds a program that the sampler has caught at its exec as a target. Its events follow.
    fn add_caught_exec(&mut self, ExecMatch { pid, parent_pid, name, time, cpu_time }: ExecMatch) {
        self.caught_names.push(name.clone());
        let kind = EventKind::Found { parent_pid, name };
        self.context.recorder.apply(Event { time, pid, tid: pid, kind });
        self.context.targets.insert(pid, TargetProcess { is_explicit: true, is_launching: true });
        let mut usage = Usage::read(pid, &Usage::default()).unwrap_or_default();
        (usage.own.total, usage.start_time) = (cpu_time, 0);
        usage.own.system = usage.own.system.min(cpu_time);
        self.reconciler.accounting.open(pid, usage);
        self.api.discover(pid);
    }

    fn handle_event(&mut self, mut event: Event) {
        if self.context.is_system_wide
            && self.collectors.has_low_rate()
            && let EventKind::Sample(sample) = &mut event.kind
        {
            sample.weight = self.reconciler.accounting.corrected_weight(event.pid, sample.weight);
        }
        let (context, Event { pid, tid, time, .. }) = (&mut self.context, &event);
        let (pid, tid, time, accounting) = (*pid, *tid, *time, &mut self.reconciler.accounting);
        let is_launching = || context.targets.get(&pid).is_some_and(|target| target.is_launching);
        match &event.kind {
            EventKind::Sample(_)
            | EventKind::SwitchSample(..)
            | EventKind::Logged(..)
            | EventKind::Overflow { .. }
                if is_launching() || !context.enable_state.is_on(pid, tid) =>
            {
                return;
            }
            EventKind::Missed { .. } if !context.enable_state.is_process_on(pid) => return,
            EventKind::Sample(sample) => {
                if self.collectors.event.is_cpu() {
                    accounting.sampled(pid, sample.weight);
                }
                self.count_samples(1);
            }
            EventKind::SwitchSample(sample, max_extra) => {
                return self.reconciler.add_switch_sample(&event, sample, *max_extra, context);
            }
            &EventKind::Fork { parent_pid, .. } if parent_pid != pid => {
                context.targets.insert(pid, TargetProcess::default());
                accounting.open(pid, Usage { parent: parent_pid, ..Usage::default() });
            }
            EventKind::Fork { .. } => accounting.churn(pid),
            EventKind::Exit => {
                // A paused thread's time is on its process's clock, and must not become a gap.
                if !context.enable_state.level(Scope::Thread(tid)).is_on() {
                    self.reconciler.note_toggled(Some(pid));
                }
                context.enable_state.forget(Scope::Thread(tid));
            }
            EventKind::Exec(_) if is_launching() => {
                context.targets.entry(pid).and_modify(|target| target.is_launching = false);
                self.observers.mode.record(event, context);
                context.recorder.process(pid);
                return context.begin(time, &self.collectors.event.notices);
            }
            _ => {}
        }
        self.observers.mode.record(event, &mut self.context);
    }

    /// With the agent, the count is that of its calls or allocations.
    fn count_samples(&mut self, count: u64) {
        if !self.collectors.options.needs_agent() {
            self.context.samples += count;
        }
    }
}

fn wall_clock_offset() -> u64 {
    // Of two readings, at most one is likely to be preempted halfway.
    let read = |_| {
        let before = clock::now();
        (clock::unix_time().wrapping_sub(before), clock::now() - before)
    };
    (0..2).map(read).min_by_key(|it| it.1).map_or(0, |it| it.0)
}

/// The parts that depend on the collectors' options, and on whether they use the service.
fn open(
    collectors: &Collectors,
    mode: Box<dyn Driver>,
    temp_files: &TempFiles,
    context: &mut Context,
) -> (Files, Observers) {
    context.recorder.writer().setup(collectors.setup());
    let runtimes = Runtimes::new(&collectors.options, collectors.access(), temp_files.clone());
    (Files::new(collectors.search.clone(), collectors.access()), Observers::new(runtimes, mode))
}
