//! What concurrency mode adds to a profile: each thread's lane, and the waits that lanes refer to.

use perftap_format as format;
use perftap_format::{
    Call, CoreUse, Found, Frame, FrameId, FunctionId, ModuleId, ModuleKind, Nanos, Onset, Resource,
    ResourceId, StackId, StackNode, State, ThreadId, Throttling, TransferCalls, Transfers,
    WaitCategory, WaitId, WakerId,
};
use rustc_hash::FxHashMap;

use super::merge::Definitions;
use super::purpose::StackReader;
use super::{Activity, FunctionKey, Interval, Lane, Profile, Purpose, Tips};

/// The module of the frames, such as `[futex]`, in which the stacks of waits end.
pub(super) const WAITS_MODULE: &str = "[waits]";

/// How the threads spent their time.
#[derive(Default)]
pub struct Schedule {
    lanes: Vec<Lane>,
    pub(crate) waits: Vec<Wait>,
    pub(crate) wakers: Vec<Waker>,
    /// Each resource, and the better name that it may have been given.
    pub(crate) resources: Vec<(Resource, Option<String>)>,
    /// Sums of reads and writes over periods. Only a recording without single calls has any.
    pub(crate) transfers: Vec<Transfers>,
    pub(crate) transfer_calls: Vec<TransferCalls>,
    pub(crate) core_use: Vec<CoreUse>,
    pub(crate) throttling: Vec<Throttling>,
    /// The runs by core, once they have been asked for.
    pub(crate) cores: std::sync::OnceLock<Vec<crate::concurrency::Core>>,
}

/// A reason to be off the cores, at one place in the code.
pub struct Wait {
    /// The sort of wait.
    pub activity: Activity,
    /// What the program meant by it.
    pub purpose: Purpose,
    /// The system call that blocked.
    pub system_call: Option<String>,
    /// What was waited on.
    pub resource: Option<ResourceId>,
    /// Where.
    pub place: Place,
}

/// What ended a wait.
pub struct Waker {
    /// A thread, a timer, an interrupt or an outside process.
    pub cause: format::Waker,
    /// Where that thread was.
    pub place: Place,
}

/// A stack.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its innermost function that is the program's own, and not the system's or a lock's.
    /// `None` if there is no stack.
    pub function: Option<FunctionKey>,
    pub(crate) tip: u32,
}

impl Waker {
    /// The thread, if it is one of the session.
    pub fn thread(&self) -> Option<ThreadId> {
        match self.cause {
            format::Waker::Thread { thread, .. } => Some(thread),
            _ => None,
        }
    }
}

impl Schedule {
    /// A thread's intervals. Outside concurrency mode there are none.
    pub fn lane(&self, thread: ThreadId) -> &Lane {
        &self.lanes[thread.index()]
    }

    /// A wait.
    pub fn wait(&self, id: WaitId) -> &Wait {
        &self.waits[id.index()]
    }

    /// A waker.
    pub fn waker(&self, id: WakerId) -> &Waker {
        &self.wakers[id.index()]
    }

    /// A resource's name: that of the global which holds it, its path, or its address.
    pub fn resource_name(&self, id: ResourceId) -> String {
        match &self.resources[id.index()] {
            (_, Some(name))
            | (
                Resource::File(name)
                | Resource::Pipe(name)
                | Resource::Socket(name)
                | Resource::Other(name),
                _,
            ) => name.clone(),
            (Resource::Futex { address, .. }, None) => format!("{address:#x}"),
        }
    }

    /// Every thread.
    pub(crate) fn threads(&self) -> impl Iterator<Item = ThreadId> + Clone + use<> {
        (0..self.lanes.len() as u32).map(ThreadId)
    }
}

/// A schedule while its records are read.
#[derive(Default)]
pub(super) struct ScheduleLoader {
    pub(super) schedule: Schedule,
    waits: Vec<format::Wait>,
    /// That of each wait, apart so that they fit the processor's cache.
    activities: Vec<Activity>,
    pub(super) wakers: Vec<format::Waker>,
    /// Each thread's latest interval, which the next may continue. It may be empty.
    open: Vec<Interval>,
    /// The tips of the waits, then those of the wakers.
    tips: Vec<u32>,
}

impl ScheduleLoader {
    pub(super) fn add_thread(&mut self, start: Nanos) {
        self.schedule.lanes.push(Lane::default());
        self.open.push(Interval::lost(start, start));
    }

    pub(super) fn add_waits(&mut self, rows: Vec<format::Wait>) {
        self.activities.extend(rows.iter().map(|wait| Activity::from(wait.category)));
        self.waits.extend(rows);
    }

    pub(super) fn add_intervals(&mut self, rows: &[format::Interval]) {
        for rows in rows.chunk_by(|a, b| a.thread == b.thread) {
            let thread = rows[0].thread.index();
            let (lane, mut open) = (&mut self.schedule.lanes[thread], self.open[thread]);
            for row in rows {
                let next = interval(row, &self.activities, open.end);
                if row.onset == Onset::Continued
                    && next.start == open.end
                    && open.activity < Activity::Paused
                    && next.activity < Activity::Paused
                {
                    open =
                        Interval { start: open.start, began_earlier: open.began_earlier, ..next };
                } else {
                    close(lane, std::mem::replace(&mut open, next), next.start);
                }
            }
            self.open[thread] = open;
        }
    }

    /// Ends each wait's stack in a frame that says what it is, and makes tips of all stacks.
    pub(super) fn add_stacks(
        &mut self,
        code: &mut Definitions,
        stacks: &mut Vec<StackNode>,
        tips: &mut Tips,
    ) {
        let module = ModuleId(code.modules.len() as u32);
        if !self.waits.is_empty() {
            let (path, kind) = (WAITS_MODULE.into(), ModuleKind::Labels);
            code.modules.push(format::Module { path, build_id: vec![], kind, modified: 0 });
        }
        let (mut frames, mut labelled) = (FxHashMap::default(), FxHashMap::default());
        for wait in &self.waits {
            let label = wait.system_call.as_deref().unwrap_or(match wait.category {
                WaitCategory::Unknown => "blocked",
                category => Activity::from(category).name(),
            });
            let frame = *frames.entry(label).or_insert_with(|| {
                let call = Call { function: FunctionId(code.functions.len() as u32), at: None };
                let name = Some(format!("[{label}]"));
                code.functions.push(format::Function { module, name, extent: None, source: None });
                code.frames.push((Frame { module, address: 0, found: Found::ByTable }, vec![call]));
                FrameId(code.frames.len() as u32 - 1)
            });
            let parent = if wait.stack < StackId::FIRST { StackId::WHOLE } else { wait.stack };
            let stack = *labelled.entry((parent, frame)).or_insert_with(|| {
                stacks.push(StackNode { parent, frame });
                StackId(StackId::FIRST.0 + stacks.len() as u32 - 1)
            });
            self.tips.push(tips.add(stack));
        }
        self.tips.extend(self.wakers.iter().map(|waker| match *waker {
            format::Waker::Thread { stack, .. } => tips.add(stack),
            _ => tips.add(StackId::WHOLE),
        }));
    }

    /// `profile` is whole but for its schedule.
    pub(super) fn finish(self, profile: &Profile) -> Schedule {
        let Self { mut schedule, waits, wakers, open, tips, .. } = self;
        for (thread, last) in schedule.threads().zip(open) {
            let is_followed = profile.is_concurrency() && profile.threads[thread.index()].tid != 0;
            let end = if is_followed { profile.end_of(thread) } else { 0 };
            close(&mut schedule.lanes[thread.index()], last, end);
        }
        let mut reader = StackReader::new(profile);
        let (wait_tips, waker_tips) = tips.split_at(waits.len());
        for (wait, &tip) in waits.into_iter().zip(wait_tips) {
            let resource = wait.resource.map(|id| &schedule.resources[id.index()].0);
            schedule.waits.push(Wait {
                activity: wait.category.into(),
                purpose: reader.purpose(&wait, resource, tip),
                place: Place { function: reader.place(tip), tip },
                system_call: wait.system_call,
                resource: wait.resource,
            });
        }
        for (cause, &tip) in wakers.into_iter().zip(waker_tips) {
            let place = Place { function: reader.place(tip), tip };
            schedule.wakers.push(Waker { cause, place });
        }
        schedule
    }
}

/// The part of a row that is not before `earliest`.
#[inline]
fn interval(row: &format::Interval, activities: &[Activity], earliest: Nanos) -> Interval {
    let (activity, detail, waker) = match row.state {
        State::Running { cpu } => (Activity::Running, cpu, None),
        State::Waiting { wait, waker } => (activities[wait.0 as usize], wait.0, waker),
        State::Paused => (Activity::Paused, 0, None),
        State::Lost => (Activity::Lost, 0, None),
    };
    let (start, end) = (row.start.max(earliest), row.end.max(earliest));
    Interval { start, end, activity, waker, began_earlier: row.onset != Onset::Seen, detail }
}

/// Adds an interval to its lane, and the time from its end to `next` as lost.
#[inline(always)]
fn close(lane: &mut Lane, interval: Interval, next: Nanos) {
    if interval.start < interval.end {
        lane.push(interval);
    }
    if interval.end < next {
        lane.push(Interval::lost(interval.end, next));
    }
}

impl Profile {
    /// Whether it was recorded in concurrency mode.
    pub fn is_concurrency(&self) -> bool {
        self.has_mode("concurrency")
    }

    /// The sites of a stack, the innermost first.
    pub fn calls(&self, place: Place) -> impl Iterator<Item = &super::Site> {
        self.sites_of(place.tip)
    }

    pub(crate) fn sites_of(&self, tip: u32) -> impl Iterator<Item = &super::Site> + Clone {
        let link = |node: u32| (node != super::ROOT).then(|| self.stacks.links[node as usize]);
        std::iter::successors(link(self.stacks.tips[tip as usize]), move |it| link(it.parent))
            .map(|link| self.code.site(link.label))
    }

    /// A thread's name and tid.
    pub fn thread_label(&self, thread: ThreadId) -> String {
        let thread = &self.threads[thread.index()];
        format!("{} ({})", thread.name, thread.tid)
    }

    /// A waker in words.
    pub fn waker_label(&self, id: WakerId) -> String {
        match &self.schedule.waker(id).cause {
            format::Waker::Thread { thread, .. } => self.thread_label(*thread),
            format::Waker::Timer => "[timer]".into(),
            format::Waker::Interrupt => "[interrupt]".into(),
            format::Waker::Outside(name) => format!("{name} [outside]"),
        }
    }
}
