//! The processes that are followed, and what has been seen of them.

use std::sync::Arc;

use perftap_stacks::{Event, EventKind};
use perftap_sys::clock;
use rustc_hash::FxHashMap;

use super::bias::Bias;
use super::process::{Process, Sight};
use crate::Harvest;
use crate::files::Files;
use crate::proc::{self, MapsEntry};

pub(super) struct Family {
    pub processes: FxHashMap<u32, Process>,
    pub news: News,
    /// The mean time between two rounds.
    pub period: u64,
    pub bias: Bias,
}

/// What the session has not been told yet.
#[derive(Default)]
pub(super) struct News {
    items: Vec<Item>,
    pub notices: Vec<String>,
    pub takes_samples: bool,
    /// What follows has not been looked for.
    until: u64,
}

struct Item {
    time: u64,
    pid: u32,
    tid: u32,
    what: What,
}

enum What {
    Event(EventKind),
    /// Its file is for the session to open.
    /// All mappings of the process, and the index of the one that is new.
    Mapped(Arc<Vec<MapsEntry>>, usize),
}

/// While the session stands still, samples past this many are not taken.
const LONGEST_BACKLOG: usize = 10_000;

impl Family {
    pub fn new(period: u64, takes_samples: bool) -> Self {
        let news = News { takes_samples, ..News::default() };
        Self { processes: FxHashMap::default(), news, period, bias: Bias::default() }
    }

    pub fn attach(&mut self, pid: u32, launching: Option<String>) {
        // If we have found it first, the session is about to describe it afresh.
        self.news.items.retain(|item| item.pid != pid);
        let mut process = Process::found(pid);
        process.launching = launching;
        self.processes.insert(pid, process);
    }

    /// Notes what has changed, and returns the pid and tid of each thread that may be running.
    pub fn look(&mut self, is_thorough: bool) -> Vec<(u32, u32)> {
        let mut running = Vec::new();
        let mut due: Vec<u32> = self.processes.keys().copied().collect();
        while let Some(pid) = due.pop() {
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            let sight = process.look(self.period, is_thorough, &mut self.news);
            running.extend(sight.running.iter().map(|&tid| (pid, tid)));
            for (parent_tid, child) in sight.children {
                if !self.processes.contains_key(&child) && child != std::process::id() {
                    let process = self.processes[&pid].fork(parent_tid, child, &mut self.news);
                    self.processes.insert(child, process);
                    due.push(child);
                }
            }
        }
        self.processes.retain(|_, process| !process.has_ended());
        running
    }

    /// See [`super::lookout::look_at`].
    pub fn look_at(&mut self, pid: u32, kin: &[u32]) {
        self.admit(pid, kin);
        if let Some(process) = self.processes.get_mut(&pid) {
            process.look_at_code(&mut self.news);
        }
    }

    pub fn note_thread(&mut self, pid: u32, tid: u32) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|_| tid != pid) {
            process.add_thread(tid, &mut self.news);
        }
    }

    /// Follows a process that no look has found yet, and those between it and a known one.
    fn admit(&mut self, pid: u32, kin: &[u32]) {
        let is_known = |pid: &u32| self.processes.contains_key(pid);
        let (mut line, mut ancestor) = (Vec::new(), Some(pid));
        while let Some(new) = ancestor.filter(|it| !is_known(it)) {
            line.push(new);
            ancestor = proc::stat(new).map(|it| it.parent).filter(|it| !line.contains(it));
        }
        if ancestor.is_none() {
            (line, ancestor) = (vec![pid], kin.iter().copied().find(is_known));
        }
        let Some(mut parent) = ancestor else { return };
        for child in line.into_iter().rev() {
            let adopt = |it: &mut Process| it.adopt(child, &mut self.news);
            let Some(process) = self.processes.get_mut(&parent).and_then(adopt) else { return };
            self.processes.insert(child, process);
            parent = child;
        }
    }

    /// Everything up to now.
    pub fn take(&mut self) -> News {
        let until = clock::now();
        // The API's calls and a tracer's steps are written up to this time, with what they depend on.
        if self.news.takes_samples {
            for process in self.processes.values_mut() {
                process.list_threads(false, &mut Sight::default(), &mut self.news);
            }
        } else {
            self.look(true);
        }
        let News { items, notices, takes_samples, .. } = &mut self.news;
        let items = items.extract_if(.., |item| item.time <= until).collect();
        News { items, notices: std::mem::take(notices), takes_samples: *takes_samples, until }
    }
}

impl News {
    /// The time to give a change that came after `unchanged`. Every sample so far precedes it, whereas
    /// the steps that a tracer gets by other means may follow it at once.
    pub fn time_of_change(&self, unchanged: u64) -> u64 {
        if self.takes_samples { clock::now() } else { unchanged }
    }

    pub fn add(&mut self, time: u64, (pid, tid): (u32, u32), kind: EventKind) {
        self.items.push(Item { time, pid, tid, what: What::Event(kind) });
    }

    pub fn add_mapping(
        &mut self,
        time: u64,
        (pid, tid): (u32, u32),
        maps: Arc<Vec<MapsEntry>>,
        index: usize,
    ) {
        self.items.push(Item { time, pid, tid, what: What::Mapped(maps, index) });
    }

    pub fn notice(&mut self, text: String) {
        if !self.notices.contains(&text) {
            self.notices.push(text);
        }
    }

    pub fn wants_samples(&self) -> bool {
        self.takes_samples && self.items.len() < LONGEST_BACKLOG
    }

    pub fn into_harvest(mut self, files: &mut Files) -> Harvest {
        self.items.sort_by_key(|item| item.time);
        let event = |Item { time, pid, tid, what }| {
            let kind = match what {
                What::Event(kind) => kind,
                What::Mapped(maps, index) => {
                    EventKind::Mapped(files.mapping_among(tid, &maps[index], &maps))
                }
            };
            Event { time, pid, tid, kind }
        };
        let events = self.items.into_iter().map(event).collect();
        Harvest { events, until: self.until, notices: self.notices, ..Harvest::default() }
    }
}
