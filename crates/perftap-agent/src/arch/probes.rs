//! What a trampoline does besides running a copied instruction.

/// The probes to run at an instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Probes {
    /// A hook, a detour and a site that run when control enters through the instruction's jump.
    pub hook: Option<u32>,
    pub detour: Option<Detour>,
    pub on_entry: Option<u32>,
    /// By how many bytes the stack has grown since the point that a delayed `on_entry` probe
    /// reports.
    pub(super) stack_growth: i32,
    /// A site reported whenever the instruction is about to execute.
    pub(super) on_execute: Option<u32>,
    /// A site reported when it calls, jumps or returns.
    pub on_transfer: Option<u32>,
}

/// Redirects calls of a function to the agent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Detour {
    /// Its role and argument indices, as described in `agent/heap/layout.rs`.
    pub signature: [u8; 4],
}
