//! Builds the waits and the wakers that intervals refer to, from records.

use perftap_format as format;
use perftap_format::{
    Call, Found, Frame, FrameId, FunctionId, ModuleId, ModuleKind, StackId, StackNode, WaitCategory,
};
use rustc_hash::FxHashMap;

use super::lanes::LaneBuilder;
use super::merge::Definitions;
use crate::model::{
    CallStack, LeafStacks, Profile, Schedule, StackClassifier, ThreadActivity, WAITS_MODULE, Wait,
    Waker,
};

/// Builds a schedule from records.
#[derive(Default)]
pub(super) struct ScheduleLoader {
    pub(super) schedule: Schedule,
    waits: Vec<format::Wait>,
    pub(super) wakers: Vec<format::Waker>,
    pub(super) lanes: LaneBuilder,
    /// The leaf stacks of the waits, then those of the wakers.
    leaf_stacks: Vec<u32>,
}

impl ScheduleLoader {
    pub(super) fn add_waits(&mut self, rows: Vec<format::Wait>) {
        self.lanes.activities.extend(rows.iter().map(|wait| ThreadActivity::from(wait.category)));
        self.waits.extend(rows);
    }

    /// Appends a label frame to each wait's stack, and registers the stacks of waits and wakers as
    /// leaf stacks.
    pub(super) fn add_stacks(
        &mut self,
        code: &mut Definitions,
        stacks: &mut Vec<StackNode>,
        all_leaf_stacks: &mut Vec<StackId>,
    ) {
        let mut leaf_stacks = LeafStacks::default();
        let module = ModuleId(code.modules.len() as u32);
        if !self.waits.is_empty() {
            let (path, kind) = (WAITS_MODULE.into(), ModuleKind::Labels);
            code.modules.push(format::Module { path, build_id: vec![], kind, modified: 0 });
        }
        let (mut frames, mut labelled) = (FxHashMap::default(), FxHashMap::default());
        for wait in &self.waits {
            let label = wait.system_call.as_deref().unwrap_or(match wait.category {
                WaitCategory::Unknown => "blocked",
                category => ThreadActivity::from(category).name(),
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
            self.leaf_stacks.push(leaf_stacks.add(stack, all_leaf_stacks));
        }
        self.leaf_stacks.extend(self.wakers.iter().map(|waker| match *waker {
            format::Waker::Thread { stack, .. } => leaf_stacks.add(stack, all_leaf_stacks),
            _ => leaf_stacks.add(StackId::WHOLE, all_leaf_stacks),
        }));
    }

    /// `profile` must be complete except for its schedule.
    pub(super) fn finish(self, profile: &Profile) -> Schedule {
        let Self { mut schedule, waits, wakers, lanes, leaf_stacks } = self;
        schedule.lanes = lanes.finish(profile, &mut schedule.summed_waits);
        let mut classifier = StackClassifier::new(profile);
        let (wait_stacks, waker_stacks) = leaf_stacks.split_at(waits.len());
        for (wait, &leaf_stack) in waits.into_iter().zip(wait_stacks) {
            let resource = wait.resource.map(|id| &schedule.resources[id.index()].0);
            schedule.waits.push(Wait {
                activity: wait.category.into(),
                reason: classifier.reason(&wait, resource, leaf_stack),
                stack: CallStack {
                    function: classifier.attributed_function(leaf_stack),
                    leaf_stack,
                },
                system_call: wait.system_call,
                resource: wait.resource,
                object: wait
                    .resource
                    .filter(|_| wait.futex.is_none() || !classifier.has_own_futex(leaf_stack)),
            });
        }
        for (cause, &leaf_stack) in wakers.into_iter().zip(waker_stacks) {
            let stack =
                CallStack { function: classifier.attributed_function(leaf_stack), leaf_stack };
            schedule.wakers.push(Waker { cause, stack });
        }
        schedule
    }
}
