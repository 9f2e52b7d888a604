//! The functions that are patched whatever the selection: those that report to perftap, and those
//! that are redirected to the agent.

use rustc_hash::FxHashMap;

use super::PlanInput;
use crate::arch::Detour;
use crate::heap::Allocators;
use crate::layout::*;

const HOOKED: [&str; 4] = ["_dl_debug_state", "execve", "prctl", "syscall"];
const HOOKS: [u64; 4] = [HOOK_LOADED, HOOK_EXEC, HOOK_PRCTL, HOOK_SYSCALL];

/// The functions that unwinders call to find CFI.
const UNWINDER_FUNCTIONS: [&str; 2] = ["_dl_find_object", "dl_iterate_phdr"];
const UNWINDER_ROLES: [u64; 2] = [ROLE_FIND_OBJECT, ROLE_ITERATE_PHDR];

/// Both maps are by the function's address.
pub(super) struct Hooks {
    pub hooks: FxHashMap<u64, u32>,
    pub detours: FxHashMap<u64, Detour>,
    /// What memory mode cannot see in the file.
    pub notices: Vec<String>,
}

impl Hooks {
    pub fn find(input: &PlanInput) -> Self {
        let PlanInput { image, module, records_heap, .. } = *input;
        let hooks = image.functions_named(&HOOKED).into_iter();
        let hooks = hooks.map(|(it, address)| (address, HOOKS[it] as u32)).collect();
        let Allocators { mut detours, may_be_inlined } = match records_heap && !input.is_loader() {
            true => Allocators::find(image),
            false => Allocators::default(),
        };
        for (index, address) in image.functions_named(&UNWINDER_FUNCTIONS) {
            detours.insert(address, Detour { signature: [UNWINDER_ROLES[index] as u8, 0, 0, 0] });
        }
        let mut notices = Vec::new();
        if may_be_inlined {
            notices.push(format!(
                "{module} has a global allocator written in Rust. Where the compiler has inlined \
                 it, allocations are unseen, and freed blocks seem to be alive. `#[inline(never)]` \
                 on its methods makes every call visible."
            ));
        }
        if records_heap && image.is_go() {
            notices.push(format!(
                "The Go heap of {module} is unseen: the figures hold only what its C code takes \
                 from `malloc` and `mmap`."
            ));
        }
        Self { hooks, detours, notices }
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty() && self.detours.is_empty()
    }
}
