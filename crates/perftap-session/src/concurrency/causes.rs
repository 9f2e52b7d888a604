//! Gives waits, wakers and their stacks the recording's ids.

use std::fs::File;

use perftap_binary::unwind::Found;
use perftap_format::{Resource, StackId, Wait, WaitCategory, WaitId};
use perftap_stacks::{Callers, Halt, Object, RawSample, Recorder};
use rustc_hash::FxHashMap;

use super::lane::Waits;

/// The memory of stacks starts afresh at this size.
const MOST_REMEMBERED: usize = 16_384;

type Frames = Vec<(u64, Found)>;

/// Threads block and wake at the same few places, perhaps a million times a second.
#[derive(Default)]
pub(super) struct Causes {
    /// For each process, what its addresses have meant since it last mapped code.
    stacks: FxHashMap<u32, FxHashMap<Frames, StackId>>,
    remembered: usize,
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
            *self = Self::default();
        }
        let stack = recorder.stack(pid, &sample);
        self.stacks.entry(pid).or_default().insert(sample.user, stack);
        self.remembered += 1;
        stack
    }

    pub(super) fn waits(&mut self, pid: u32, halt: Halt, recorder: &mut Recorder<File>) -> Waits {
        let stack = self.stack(pid, halt.stack, recorder);
        let (resource, futex) = match halt.object {
            None => (None, None),
            Some(Object::Other(resource)) => {
                (Some(recorder.writer().resource(Resource::clone(&resource)).0), None)
            }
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
        let system_call = halt.system_call.map(String::from);
        Waits {
            own: recorder.writer().wait(Wait {
                category: halt.category,
                stack,
                system_call,
                futex,
                resource,
            }),
            for_core: halt.is_blocked.then(|| bare_wait(WaitCategory::Preempted, stack, recorder)),
        }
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
