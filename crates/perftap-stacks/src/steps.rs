//! What a tracer reports: the entries and exits of one thread's calls.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::CodeFile;

/// Some of one thread's steps, in order.
#[derive(Serialize, Deserialize)]
pub struct Steps {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// What one probe costs it, in picoseconds.
    pub probe_cost: u32,
    /// How many events it has dropped since its last steps.
    pub dropped: u64,
    /// The steps.
    pub steps: Vec<Step>,
}

/// One thing that a thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// When.
    pub time: u64,
    /// What.
    pub kind: StepKind,
}

impl Step {
    /// A step at a time.
    pub fn new(time: u64, kind: StepKind) -> Self {
        Self { time, kind }
    }
}

/// What a thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepKind {
    /// It entered the [`TracedFunction`] with this number.
    Enter(u32),
    /// It left its innermost call.
    Leave,
    /// It ran a probe that changed nothing.
    Probe,
    /// It began to wait for perftap, or to drop events.
    Stalled,
    /// That has ended.
    Resumed,
    /// That has ended, and what became of its calls is not known.
    Lost,
}

/// A function that has a probe.
pub struct TracedFunction {
    /// Its file.
    pub file: Arc<CodeFile>,
    /// Its address there.
    pub address: u64,
    /// The name under which it was imported, which may be one of several.
    pub name: Option<String>,
}
