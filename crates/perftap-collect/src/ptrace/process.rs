//! Follows one process through `/proc`: its threads, children, execs and mappings.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use perftap_stacks::EventKind;
use perftap_sys::clock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::family::News;
use super::restart::has_io_uring_and_random_device;
use super::sweep::Sweep;
use super::thread::{Activity, Thread};
use crate::IsOn;
use crate::proc::{self, MapsEntry};

/// Of a process with more threads, those that have long slept are not looked at in every round.
const FEW_THREADS: usize = 64;
/// So many take next to no time to read.
const FEW_MAPPINGS: usize = 200;
const FEW_DESCRIPTORS: usize = 8;
/// How often everything is read, in case a shortcut has missed something.
const REVIEW_PERIOD: u64 = 500_000_000;
/// What takes long to read is read again only after so many times that long.
const THRIFT: u64 = 60;

pub(super) struct Process {
    pid: u32,
    pub threads: FxHashMap<u32, Thread>,
    /// Whether its new threads and children are sampled.
    is_on: bool,
    /// Those that have been reported, or are not ours to report.
    children: FxHashSet<u32>,
    /// The auxiliary vector, which an exec changes.
    program: Vec<u8>,
    /// The program that it has been launched to run, until it is seen to.
    pub launching: Option<String>,
    pub is_go: bool,
    pub maps: Arc<Vec<MapsEntry>>,
    /// When the latest look began.
    looking: u64,
    /// When its threads, its program and its mappings were last seen as they are known.
    looked: u64,
    same_program: u64,
    same_maps: u64,
    /// Whether it has run since its mappings were read.
    may_have_mapped: bool,
    /// What reading them takes, and how much code a sample last found.
    maps_cost: u64,
    code_size: u64,
    sweep: Sweep,
    next_review: u64,
    /// Whether it had both an io_uring and a device such as `/dev/urandom` open, and until when that holds.
    has_io_uring_and_random_device: (bool, u64),
}

/// What a look has found.
#[derive(Default)]
pub(super) struct Sight {
    pub running: Vec<u32>,
    /// Each with the thread that started it.
    pub children: Vec<(u32, u32)>,
}

impl Process {
    fn new(pid: u32, time: u64) -> Self {
        let (threads, children, program, maps) = Default::default();
        Self {
            pid,
            threads,
            children,
            program,
            maps,
            is_on: false,
            launching: None,
            is_go: false,
            looking: time,
            looked: time,
            same_program: time,
            same_maps: time,
            may_have_mapped: true,
            maps_cost: 0,
            code_size: 0,
            sweep: Sweep::default(),
            next_review: time + REVIEW_PERIOD,
            has_io_uring_and_random_device: (false, 0),
        }
    }

    /// A process as it is now, which the session describes.
    pub fn found(pid: u32) -> Self {
        let mut process = Self::new(pid, clock::now());
        let live = proc::live_thread(pid).unwrap_or(pid);
        process.program = fs::read(format!("/proc/{live}/auxv")).unwrap_or_default();
        process.is_go = runs_go(live);
        process.maps = Arc::new(proc::maps(pid));
        process.children = proc::children(pid).into_iter().collect();
        let tids = proc::tasks(pid).into_iter().filter(|&tid| tid != pid || live == pid);
        process.threads = tids.map(|tid| (tid, Thread::found(pid, tid))).collect();
        process
    }

    /// A new child, as it was at the fork. The first look at it finds any exec.
    pub fn fork(&self, parent_tid: u32, pid: u32, news: &mut News) -> Self {
        let time = news.time_of_change(self.looked);
        news.add(time, (pid, pid), EventKind::Fork { parent_pid: self.pid, parent_tid });
        Self {
            threads: FxHashMap::from_iter([(pid, Thread::born(pid, pid, self.is_on))]),
            is_on: self.is_on,
            program: self.program.clone(),
            is_go: self.is_go,
            maps: self.maps.clone(),
            ..Self::new(pid, time)
        }
    }

    /// The same for a child that we are told of; `None` if it is not ours to report.
    pub fn adopt(&mut self, child: u32, news: &mut News) -> Option<Self> {
        self.children.insert(child).then(|| self.fork(self.pid, child, news))
    }

    pub fn has_ended(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn switch(&mut self, is_on: IsOn) {
        self.is_on = is_on(self.pid, 0);
        self.threads.iter_mut().for_each(|(&tid, thread)| thread.switch(is_on(self.pid, tid)));
    }

    pub fn look(&mut self, period: u64, is_thorough: bool, news: &mut News) -> Sight {
        let now = clock::now();
        self.looked = std::mem::replace(&mut self.looking, now);
        let is_review = now >= self.next_review;
        let swept = self.threads_to_sweep(now, period, is_review);
        let (mut sight, ended) = self.look_at_threads(now, &swept);
        let reviewed = if self.sweep.is_review { &swept[..] } else { &[] };
        let has_run = !sight.running.is_empty() || !ended.is_empty();
        if has_run || is_review {
            self.list_threads(!ended.is_empty() || is_review, &mut sight, news);
            sight.children = self.new_children(&sight.running, !ended.is_empty() || is_review);
            self.may_have_mapped = true;
        }
        sight.children.extend(self.new_children(reviewed, false));
        self.next_review = if is_review { now + REVIEW_PERIOD } else { self.next_review };
        ended.iter().for_each(|tid| drop(self.threads.remove(tid)));
        let is_same = !self.may_have_mapped || self.check_program(now, news);
        for tid in ended.into_iter().filter(|tid| !self.threads.contains_key(tid)) {
            news.add(clock::now(), (self.pid, tid), EventKind::Exit);
        }
        if !is_same {
            sight.running.clear();
        } else if !self.may_have_mapped {
            (self.same_program, self.same_maps) = (now, now);
        } else if is_thorough || now >= self.same_maps + THRIFT * self.maps_cost {
            self.read_maps(news);
        }
        if is_same && self.threads.len() <= FEW_THREADS {
            let may_wake = self.threads.iter().filter(|(_, thread)| thread.may_wake(now));
            sight.running.extend(may_wake.map(|(&tid, _)| tid));
        }
        sight.running.retain(|&tid| {
            let Some(thread) = self.threads.get_mut(&tid) else { return false };
            if let Some(name) = thread.new_name(now) {
                news.add(clock::now(), (self.pid, tid), EventKind::Named(name));
            }
            thread.is_on && self.launching.is_none()
        });
        sight
    }

    /// Looks at its program and its mappings, whatever its clocks say.
    pub fn look_at_code(&mut self, news: &mut News) {
        let now = clock::now();
        self.may_have_mapped = true;
        if !self.has_ended() && self.check_program(now, news) && self.may_have_mapped {
            self.read_maps(news);
        }
        // Its next children are of this program.
        (self.looked, self.looking) = (now, now);
    }

    /// Whether it may still run the program that is known, which is not so in the midst of an exec.
    fn check_program(&mut self, now: u64, news: &mut News) -> bool {
        let read =
            |tid: u32| fs::read(format!("/proc/{tid}/auxv")).ok().filter(|it| !it.is_empty());
        let known = self.threads.keys().next().copied().unwrap_or(self.pid);
        let Some(program) = read(known).or_else(|| read(proc::live_thread(self.pid)?)) else {
            if proc::live_thread(self.pid).is_none() {
                self.give_up(news);
            }
            return false;
        };
        if program.iter().all(|&byte| byte == 0) {
            self.threads.entry(self.pid).or_insert_with(|| Thread::found(self.pid, self.pid));
            return false;
        }
        if program != self.program {
            let name = proc::thread_name(self.pid, self.pid).unwrap_or_default();
            let time = news.time_of_change(self.same_program);
            let name = String::from_utf8_lossy(&name).into_owned();
            news.add(time, (self.pid, self.pid), EventKind::Exec(name));
            // Whichever thread ran the exec has taken the first one's id, with its own clock.
            if self.threads.len() != 1 || !self.threads.contains_key(&self.pid) {
                let mut thread = Thread::found(self.pid, self.pid);
                thread.switch(self.is_on);
                self.threads = FxHashMap::from_iter([(self.pid, thread)]);
            }
            (self.program, self.maps, self.same_maps) = (program, Arc::default(), time);
            self.launching = None;
            self.is_go = news.takes_samples && runs_go(self.pid);
            self.read_maps(news);
        }
        self.same_program = now;
        true
    }

    /// It has exited, or is no longer ours to see. The session finds out which.
    pub fn give_up(&mut self, news: &mut News) {
        if let Some(name) = self.launching.take() {
            let time = news.time_of_change(self.same_program);
            news.add(time, (self.pid, self.pid), EventKind::Exec(name));
        }
        for (tid, _) in self.threads.drain() {
            news.add(clock::now(), (self.pid, tid), EventKind::Exit);
        }
    }

    /// The answer is kept for a while if it takes long to find.
    pub fn may_read_random_device_with_io_uring(&mut self) -> bool {
        let now = clock::now();
        if now >= self.has_io_uring_and_random_device.1 {
            let tid = self.threads.keys().copied().min().unwrap_or(self.pid);
            let descriptors = proc::descriptors(tid);
            let has_both = has_io_uring_and_random_device(tid, &descriptors, &self.maps);
            let pause =
                if descriptors.len() < FEW_DESCRIPTORS { 0 } else { THRIFT * (clock::now() - now) };
            self.has_io_uring_and_random_device = (has_both, now + pause);
        }
        self.has_io_uring_and_random_device.0
    }

    /// Makes sure of the mappings for a sample at `pc`. Returns false if the sample cannot be placed.
    pub fn prepare_for_sample(&mut self, pc: u64, code_size: u64, news: &mut News) -> bool {
        let now = clock::now();
        let has_grown = code_size != self.code_size
            && (self.maps.len() < FEW_MAPPINGS || now >= self.same_maps + 5 * self.maps_cost);
        if has_grown || !self.mapping(pc).is_some_and(|it| it.executable) {
            if !self.check_program(now, news) {
                return false;
            }
            self.code_size = code_size;
            self.read_maps(news);
        }
        true
    }

    fn read_maps(&mut self, news: &mut News) {
        let (start, maps) = (clock::now(), Arc::new(proc::maps(self.pid)));
        let cost = clock::now() - start;
        // Reading may have been preempted, which says nothing of its cost.
        self.maps_cost = cost.min(2000 * maps.len() as u64);
        let time = news.time_of_change(std::mem::replace(&mut self.same_maps, start));
        let live = self.threads.keys().copied().min().unwrap_or(self.pid);
        for (index, entry) in maps.iter().enumerate().filter(|it| it.1.executable) {
            if self.mapping(entry.start) != Some(entry) {
                news.add_mapping(time, (self.pid, live), maps.clone(), index);
            }
        }
        if !maps.is_empty() {
            (self.maps, self.may_have_mapped) = (maps, false);
        }
    }

    fn mapping(&self, address: u64) -> Option<&MapsEntry> {
        super::memory::mapping(&self.maps, address)
    }

    fn threads_to_sweep(&mut self, now: u64, period: u64, is_review: bool) -> Vec<u32> {
        let has_many = self.threads.len() > FEW_THREADS;
        let Some(cpu_time) = has_many.then(|| clock::process_cpu_time(self.pid)).flatten() else {
            return self.threads.keys().copied().filter(|_| has_many).collect();
        };
        if is_review {
            self.sweep.request_review();
        }
        let dormant = self.threads.iter().filter(|it| it.1.is_dormant(now)).map(|it| *it.0);
        self.sweep.next(now, period, cpu_time, dormant)
    }

    /// The threads that have run, and those that have ended.
    fn look_at_threads(&mut self, now: u64, swept: &[u32]) -> (Sight, Vec<u32>) {
        let (mut sight, mut ended) = (Sight::default(), Vec::new());
        let (has_few, swept) = (self.threads.len() <= FEW_THREADS, FxHashSet::from_iter(swept));
        for (&tid, thread) in &mut self.threads {
            let is_active = has_few || !thread.is_dormant(now);
            match (is_active || swept.contains(&tid)).then(|| thread.look(now)) {
                Some(Activity::Ran(used)) => {
                    self.sweep.explain(if is_active { used } else { 0 });
                    sight.running.push(tid);
                }
                Some(Activity::Ended) => ended.push(tid),
                Some(Activity::Idle) | None => {}
            }
        }
        (sight, ended)
    }

    pub fn list_threads(&mut self, is_needed: bool, sight: &mut Sight, news: &mut News) {
        // The folder has a link for each thread, an ended first one included, and two of its own.
        let expected = self.threads.len() + usize::from(!self.threads.contains_key(&self.pid)) + 2;
        let folder = fs::metadata(format!("/proc/{}/task", self.pid));
        if !is_needed && folder.is_ok_and(|it| it.nlink() == expected as u64) {
            return;
        }
        let pid = self.pid;
        let listed: FxHashSet<u32> = proc::tasks(pid).into_iter().collect();
        for &tid in listed.iter().filter(|&&tid| tid != pid) {
            sight.running.extend(self.add_thread(tid, news).then_some(tid));
        }
        let missing = self.threads.iter_mut().filter(|(tid, _)| !listed.contains(tid));
        missing.for_each(|(_, thread)| thread.suspect());
    }

    /// Returns whether it is new.
    pub fn add_thread(&mut self, tid: u32, news: &mut News) -> bool {
        let (pid, is_new) = (self.pid, !self.threads.contains_key(&tid));
        if is_new {
            // It may call the API before we find it, and must be known by then.
            news.add(self.looked, (pid, tid), EventKind::Fork { parent_pid: pid, parent_tid: pid });
            self.threads.insert(tid, Thread::born(pid, tid, self.is_on));
        }
        is_new
    }

    /// Only a thread that has run can have forked, but one that ends leaves its children to another.
    fn new_children(&mut self, running: &[u32], of_all: bool) -> Vec<(u32, u32)> {
        let pid = self.pid;
        let of_thread = |&tid: &u32| {
            let list = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children"));
            let list = list.unwrap_or_default();
            list.split(' ').flat_map(str::parse).map(|child| (tid, child)).collect::<Vec<_>>()
        };
        let mut found: Vec<(u32, u32)> = match of_all {
            true if self.threads.len() <= FEW_THREADS => {
                proc::children(pid).into_iter().map(|child| (pid, child)).collect()
            }
            // The kernel hands them to the first live thread. The sweep reads those of the others.
            true => running.iter().chain(&proc::live_thread(pid)).flat_map(of_thread).collect(),
            false => running.iter().flat_map(of_thread).collect(),
        };
        if of_all {
            // A list can skip a child while another is reaped.
            self.children.retain(|&child| clock::process_cpu_time(child).is_some());
        }
        found.retain(|&(_, child)| self.children.insert(child));
        found
    }
}

fn runs_go(tid: u32) -> bool {
    crate::files::is_go_program(format!("/proc/{tid}/exe").as_ref())
}
