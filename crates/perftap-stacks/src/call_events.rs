//! What a tracer reports: the entries and exits of one thread's calls.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CodeFile, CodeLine};

/// A batch of one thread's call events, in order.
#[derive(Serialize, Deserialize)]
pub struct CallEventBatch {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// What one probe costs it, in picoseconds.
    pub probe_cost: u32,
    /// Where the code of the probes is mapped; 0 if the batch has no call.
    pub agent_base: u64,
    /// How many events it has dropped since its previous batch.
    pub dropped: u64,
    /// The events.
    pub steps: Vec<CallEvent>,
}

/// A function entry, a function exit or another probe event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallEvent {
    /// The timestamp.
    pub time: u64,
    /// The kind of event.
    pub kind: CallEventKind,
}

impl CallEvent {
    /// Creates an event.
    pub fn new(time: u64, kind: CallEventKind) -> Self {
        Self { time, kind }
    }
}

/// What a thread did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallEventKind {
    /// It entered the [`TracedCode`] function with this number.
    Enter(u32),
    /// It went on with an earlier call of that function, as an async method does after an `await`.
    Rejoin(u32),
    /// It left its innermost call.
    Leave,
    /// It ran a probe that changed nothing.
    Probe,
    /// It began to wait for perftap, or to drop events.
    Stalled,
    /// The stall has ended.
    Resumed,
    /// The stall has ended, and the state of its open calls is unknown.
    Lost,
}

/// What has a probe.
pub enum TracedCode {
    /// Native code.
    Function(TracedFunction),
    /// Managed code.
    Method(TracedMethod),
}

/// A managed method that has a probe.
#[derive(Clone)]
pub struct TracedMethod {
    /// Its name, as reports show it.
    pub name: String,
    /// The path of its assembly.
    pub module: Arc<str>,
    /// Where it is defined.
    pub source: Option<CodeLine>,
}

/// A native function that has a probe.
pub struct TracedFunction {
    /// Its file.
    pub file: Arc<CodeFile>,
    /// Its address there.
    pub address: u64,
    /// The name under which it was imported, which may be one of several.
    pub name: Option<String>,
}
