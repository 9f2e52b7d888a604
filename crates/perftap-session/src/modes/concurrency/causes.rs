//! Gives waits, wakers and their stacks the recording's ids.

use std::fs::File;
use std::sync::Arc;

use perftap_binary::unwind::Found;
use perftap_format::{FutexCall, Resource, ResourceId, StackId, Wait, WaitCategory, WaitId};
use perftap_stacks::{Callers, Halt, Object, RawSample, Recorder};
use rustc_hash::FxHashMap;

use super::lane::Waits;

/// Each memory starts afresh at this size.
const MOST_REMEMBERED: usize = 16_384;

type Frames = Vec<(u64, Found)>;

/// All that tells one wait from another, in a form that costs nothing to make.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    category: WaitCategory,
    is_blocked: bool,
    stack: StackId,
    system_call: Option<&'static str>,
    futex: Option<FutexCall>,
    resource: Option<ResourceId>,
}

/// Threads block and wake at the same few places, perhaps a million times a second.
#[derive(Default)]
pub(super) struct Causes {
    /// For each process, what its addresses have meant since it last mapped code.
    stacks: FxHashMap<u32, FxHashMap<Frames, StackId>>,
    remembered: usize,
    waits: FxHashMap<Kind, Waits>,
    /// By address. Each is kept, so that no other can come to have that.
    resources: FxHashMap<*const Resource, (Arc<Resource>, ResourceId)>,
}

impl Causes {
    pub(super) fn forget(&mut self, pid: u32) {
        self.remembered -= self.stacks.remove(&pid).map_or(0, |stacks| stacks.len());
    }

    pub(super) fn stack(
        &mut self,
        pid: u32,
        sample: Option<RawSample>,
        recorder: &mut Recorder<File>,
    ) -> StackId {
        let Some(sample) = sample else { return StackId::TRUNCATED };
        if !matches!(sample.callers, Callers::None) {
            return recorder.stack(pid, &sample);
        }
        if let Some(&stack) = self.stacks.get(&pid).and_then(|stacks| stacks.get(&sample.user)) {
            return stack;
        }
        if self.remembered >= MOST_REMEMBERED {
            (self.stacks, self.remembered) = Default::default();
        }
        let stack = recorder.stack(pid, &sample);
        self.stacks.entry(pid).or_default().insert(sample.user, stack);
        self.remembered += 1;
        stack
    }

    pub(super) fn resource(
        &mut self,
        resource: &Arc<Resource>,
        recorder: &mut Recorder<File>,
    ) -> ResourceId {
        if self.resources.len() >= MOST_REMEMBERED {
            self.resources.clear();
        }
        let define = || (resource.clone(), recorder.writer().resource(Resource::clone(resource)).0);
        self.resources.entry(Arc::as_ptr(resource)).or_insert_with(define).1
    }

    pub(super) fn waits(&mut self, pid: u32, halt: Halt, recorder: &mut Recorder<File>) -> Waits {
        let stack = self.stack(pid, halt.stack, recorder);
        let (resource, futex) = match halt.object {
            None => (None, None),
            Some(Object::Other(resource)) => (Some(self.resource(&resource, recorder)), None),
            Some(Object::Futex { address, is_shared, call }) => {
                let process = recorder.process(pid).filter(|_| !is_shared);
                let (resource, is_new) =
                    recorder.writer().resource(Resource::Futex { process, address });
                if is_new && !is_shared {
                    recorder.name_variable(pid, address, resource);
                }
                (Some(resource), Some(call))
            }
        };
        if self.waits.len() >= MOST_REMEMBERED {
            self.waits.clear();
        }
        let (category, is_blocked, system_call) =
            (halt.category, halt.is_blocked, halt.system_call);
        let kind = Kind { category, is_blocked, stack, system_call, futex, resource };
        *self.waits.entry(kind).or_insert_with(|| {
            let system_call = system_call.map(String::from);
            Waits {
                own: recorder.writer().wait(Wait { category, stack, system_call, futex, resource }),
                for_core: is_blocked.then(|| bare_wait(WaitCategory::Preempted, stack, recorder)),
            }
        })
    }
}

/// A wait in no system call.
pub(super) fn bare_wait(
    category: WaitCategory,
    stack: StackId,
    recorder: &mut Recorder<File>,
) -> WaitId {
    recorder.writer().wait(Wait { category, stack, system_call: None, futex: None, resource: None })
}
