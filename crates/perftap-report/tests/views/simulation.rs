//! A small scheduler that runs scripted threads and records them. The `perftap` crate's tests use
//! it too.

use std::collections::VecDeque;

use perftap_format::*;

use crate::recording::{MS, Recording};

/// A step of a script. Times are in milliseconds, and stacks are space-separated calls.
#[derive(Clone, Copy)]
pub enum Step {
    Work(u64, &'static str),
    /// Takes the one mutex, `cache_lock`, in `update`.
    Lock,
    /// Releases it, in `publish`.
    Unlock,
    /// Waits for this many threads.
    Barrier(usize),
    /// Waits on a condition variable for one of the tokens that `Give` adds.
    Take,
    Give(usize),
    /// A system call that a timer or an interrupt ends.
    Call(u64, WaitCategory, &'static str),
}

/// A machine, and how it is recorded.
#[derive(Clone, Copy)]
pub struct Machine {
    pub cores: usize,
    /// How many more CPUs other processes keep busy.
    pub taken: u32,
    /// The CPU time that the threads may use in each 100 ms.
    pub quota: Option<u64>,
    /// When the recording begins.
    pub attach: u64,
    pub length: u64,
    /// Whether only context switches are recorded, as for an unprivileged user.
    pub plain_user: bool,
}

pub const MACHINE: Machine =
    Machine { cores: 4, taken: 0, quota: None, attach: 0, length: 1000, plain_user: false };

struct Task {
    id: ThreadId,
    script: Vec<Step>,
    next: usize,
    /// What is left of the present `Work`, and its stack.
    work: (u64, StackId),
    blocked: Option<WaitId>,
    alarm: Option<(u64, Waker)>,
    recorded: Option<State>,
}

struct Simulation {
    machine: Machine,
    it: Recording,
    process: ProcessId,
    now: u64,
    tasks: Vec<Task>,
    /// The holder of the mutex, then those that wait for it.
    lock: VecDeque<usize>,
    barrier: Vec<usize>,
    takers: VecDeque<usize>,
    tokens: usize,
}

/// Runs each named script over and over, a millisecond at a time.
pub fn simulate(machine: Machine, scripts: &[(&str, &[Step])]) -> Vec<u8> {
    let mut it = Recording::concurrency();
    let process = it.process(10, "app");
    let task = |(tid, (name, script)): (u32, &(&str, &[Step]))| Task {
        id: it.thread(process, tid, name),
        script: script.to_vec(),
        next: 0,
        work: (0, StackId::WHOLE),
        blocked: None,
        alarm: None,
        recorded: None,
    };
    let tasks = (10..).zip(scripts).map(task).collect();
    let (lock, barrier, takers) = Default::default();
    let mut simulation =
        Simulation { machine, it, process, now: 0, tasks, lock, barrier, takers, tokens: 0 };
    let (mut queue, mut budget): (Vec<_>, _) = ((0..scripts.len()).collect(), 0);
    for now in 0..machine.attach + machine.length {
        simulation.now = now;
        if now % 100 == 0 {
            budget = machine.quota.map_or(usize::MAX, |quota| quota as usize);
        }
        simulation.run_instant_steps();
        let ready = queue.iter().copied().filter(|&task| simulation.tasks[task].blocked.is_none());
        let mut running: Vec<_> = ready.take(machine.cores).collect();
        let throttled = running.split_off(running.len().min(budget)).len();
        budget -= running.len();
        queue.sort_by_key(|task| running.contains(task));
        running.sort_unstable();
        running.iter().for_each(|&task| simulation.tasks[task].work.0 -= 1);
        if now >= machine.attach {
            simulation.record(&running, throttled);
        }
    }
    simulation.it.end(machine.length)
}

impl Simulation {
    /// Runs all pending steps that take no time.
    fn run_instant_steps(&mut self) {
        for task in 0..self.tasks.len() {
            if let Some((_, waker)) = self.tasks[task].alarm.take_if(|alarm| alarm.0 == self.now) {
                self.wake(task, waker);
            }
        }
        while let Some(task) =
            self.tasks.iter().position(|it| it.blocked.is_none() && it.work.0 == 0)
        {
            let it = &mut self.tasks[task];
            let step = it.script[it.next % it.script.len()];
            it.next += 1;
            self.step(task, step);
        }
    }

    fn step(&mut self, task: usize, step: Step) {
        match step {
            Step::Work(length, calls) => self.tasks[task].work = (length, self.stack(calls)),
            Step::Lock => {
                self.lock.push_back(task);
                if self.lock.len() > 1 {
                    self.futex(task, "update LIBC!pthread_mutex_lock", 0x10, "cache_lock");
                }
            }
            Step::Unlock => {
                self.lock.pop_front();
                self.wake_all(
                    task,
                    self.lock.front().copied(),
                    "publish LIBC!pthread_mutex_unlock",
                );
            }
            Step::Barrier(count) if self.barrier.len() + 1 < count => {
                self.barrier.push(task);
                self.futex(task, "worker LIBC!pthread_barrier_wait", 0x20, "sweep_done");
            }
            Step::Barrier(_) => {
                let waiting = std::mem::take(&mut self.barrier);
                self.wake_all(task, waiting, "worker LIBC!pthread_barrier_wait");
            }
            Step::Take if self.tokens > 0 => self.tokens -= 1,
            Step::Take => {
                self.takers.push_back(task);
                self.futex(task, "next_job LIBC!pthread_cond_wait", 0x30, "has_jobs");
            }
            Step::Give(count) => {
                let woken: Vec<_> = self.takers.drain(..count.min(self.takers.len())).collect();
                self.tokens += count - woken.len();
                self.wake_all(task, woken, "submit LIBC!pthread_cond_signal");
            }
            Step::Call(length, category, call) => {
                let file = Resource::File("/data/log".into());
                let resource = (call == "fsync").then(|| self.it.writer.resource(file).0);
                let stack = self.stack(&format!("do_{call} LIBC!{call}"));
                self.block(
                    task,
                    Wait { category, stack, system_call: Some(call.into()), futex: None, resource },
                );
                let waker =
                    if category == WaitCategory::Sleep { Waker::Timer } else { Waker::Interrupt };
                self.tasks[task].alarm = Some((self.now + length, waker));
            }
        }
    }

    fn stack(&mut self, calls: &str) -> StackId {
        let calls = format!("start {calls}").replace("LIBC", "/usr/lib/libc.so.6");
        self.it.stack(&calls.split(' ').collect::<Vec<_>>())
    }

    fn futex(&mut self, task: usize, calls: &str, address: u64, name: &str) {
        let (resource, new) =
            self.it.writer.resource(Resource::Futex { process: Some(self.process), address });
        if new {
            self.it.writer.name_resource(ResourceName { resource, name: name.into() });
        }
        let (category, stack) = (WaitCategory::Synchronization, self.stack(calls));
        let system_call = Some("futex".into());
        self.block(
            task,
            Wait { category, stack, system_call, futex: None, resource: Some(resource) },
        );
    }

    fn block(&mut self, task: usize, wait: Wait) {
        let wait = if self.machine.plain_user {
            bare(WaitCategory::Unknown, StackId::TRUNCATED)
        } else {
            wait
        };
        self.tasks[task].blocked = Some(self.it.writer.wait(wait));
    }

    fn wake_all(&mut self, from: usize, to: impl IntoIterator<Item = usize>, calls: &str) {
        let waker = Waker::Thread { thread: self.tasks[from].id, stack: self.stack(calls) };
        to.into_iter().for_each(|task| self.wake(task, waker.clone()));
    }

    /// Ends a wait with a zero-length final interval that carries the waker.
    fn wake(&mut self, task: usize, waker: Waker) {
        let task = &mut self.tasks[task];
        let wait = task.blocked.take().unwrap();
        if task.recorded == Some(State::Waiting { wait, waker: None }) {
            let waker = (!self.machine.plain_user).then(|| self.it.writer.waker(waker));
            let (time, state) =
                ((self.now - self.machine.attach) * MS, State::Waiting { wait, waker });
            self.it.writer.interval(Interval {
                start: time,
                end: time,
                thread: task.id,
                state,
                onset: Onset::Continued,
            });
            task.recorded = Some(State::Lost);
        }
    }

    fn record(&mut self, running: &[usize], throttled: usize) {
        let (writer, start) = (&mut self.it.writer, (self.now - self.machine.attach) * MS);
        let end = start + MS;
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let (thread, stack) = (task.id, task.work.1);
            let state = match running.iter().position(|&it| it == index).map(|cpu| cpu as u32) {
                Some(cpu) => {
                    writer.sample(Sample { time: start + MS / 2, thread, stack, weight: MS, cpu });
                    State::Running { cpu }
                }
                None => {
                    let wait = task
                        .blocked
                        .unwrap_or_else(|| writer.wait(bare(WaitCategory::Preempted, stack)));
                    State::Waiting { wait, waker: None }
                }
            };
            let onset = match task.recorded.replace(state) {
                None => Onset::Earlier,
                Some(before) if before == state => Onset::Continued,
                Some(_) => Onset::Seen,
            };
            writer.interval(Interval { start, end, thread, state, onset });
        }
        let (cores, idle) =
            (self.machine.cores as u32 + self.machine.taken, self.machine.cores - running.len());
        writer.add(CoreUse { start, end, cores, idle: idle as u64 * MS });
        if let Some(quota) = self.machine.quota {
            let (millicores, throttled) = (quota as u32 * 10, throttled as u64 * MS);
            writer.add(Throttling { start, end, cgroup: "/pod".into(), millicores, throttled });
        }
    }
}

pub fn bare(category: WaitCategory, stack: StackId) -> Wait {
    Wait { category, stack, system_call: None, futex: None, resource: None }
}

/// Two workers take turns at a lock, 10 ms each, beside a poller and a worker that never gets a
/// job.
pub fn convoy(machine: Machine) -> Vec<u8> {
    let worker = [Step::Lock, Step::Work(10, "update rehash"), Step::Unlock];
    let poller = [Step::Call(400, WaitCategory::Io, "epoll_wait")];
    simulate(
        machine,
        &[("left", &worker), ("right", &worker), ("poller", &poller), ("spare", &[Step::Take])],
    )
}
