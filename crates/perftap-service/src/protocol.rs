//! What a client may ask, in postcard's encoding. Each request gets one [`Answer`].
//!
//! The service begins with an answer that holds its [`fingerprint`]. The client states its
//! [`Purpose`], and goes on with that purpose's requests.

use perftap_agent::trace::Selection;
use perftap_collect::ebpf::Order;
use perftap_collect::events::Pace;
use perftap_collect::secrets::Secret;
use perftap_format::FieldValue;
use serde::{Deserialize, Serialize};

/// Tells apart the builds that cannot work together.
pub fn fingerprint() -> String {
    let hash = |bytes| crc32fast::hash(bytes);
    let parts = hash(perftap_collect::ebpf::programs()) ^ hash(include_bytes!("protocol.rs"));
    format!("{} ({parts:08x})", env!("CARGO_PKG_VERSION"))
}

/// The most orders in one request.
pub const MOST_ORDERS: usize = 128;

/// The service's reply.
pub type Answer<T> = Result<T, Refusal>;

/// The cause and the remedy, as a clause.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// Of this request.
    Once(String),
    /// Of this and all further ones.
    Final(String),
}

/// What a connection is for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// To list the events that the account may ask for. The answer is a list of `Listed`.
    ListEvents,
    /// To look up an event. The answer is the `SamplingEvent`.
    FindEvent(String, Pace),
    /// To sample. The answer is the `SamplingEvent`, and [`ProbeRequest`]s follow.
    Sample {
        /// The event's name.
        event: String,
        /// How often.
        pace: Pace,
        /// Whether in concurrency mode.
        with_waits: bool,
    },
    /// To follow the targets of trace or memory mode. [`ProbeRequest`]s follow.
    Follow {
        /// Whether in trace mode.
        with_switches: bool,
    },
    /// To log the tracepoints that are left after these were added or removed in turn. The answer
    /// is their `EventType`s, and [`LogRequest`]s follow.
    Log(Vec<(Vec<String>, bool)>),
    /// To run the agent in the processes of this one's owner. [`AgentRequest`]s follow.
    Agent(u32, AgentWork),
}

/// The methods of `ebpf::Port`, and the files that it takes to read the records.
#[derive(Debug, Serialize, Deserialize)]
pub enum ProbeRequest {
    /// Follow this process.
    Follow(u32),
    /// Carry these out.
    Orders(Vec<Order>),
    /// The answer is the process's `Counts`, if it has any.
    Counts(u32),
    /// The answer is a `Tally`, and a message of records comes after it.
    Take {
        /// Whether to look for every kind of loss.
        thoroughly: bool,
    },
    /// The answer comes with the open file.
    Open(Secret),
}

/// The methods of a logging collector.
#[derive(Debug, Serialize, Deserialize)]
pub enum LogRequest {
    /// Log this process.
    Attach(u32),
    /// No longer.
    Detach(u32),
    /// The answer is a [`LogBatch`].
    Poll {
        /// Whether it is the last.
        closing: bool,
    },
}

/// The hits of logged tracepoints since the last poll.
#[derive(Debug, Serialize, Deserialize)]
pub struct LogBatch {
    /// Each with its time, pid, tid, the index of its type, and its values.
    pub hits: Vec<(u64, u32, u32, usize, Vec<FieldValue>)>,
    /// Limits of the recording that its reader should know.
    pub notices: Vec<String>,
    /// Whether new threads may have gone unnoticed.
    pub lost_track: bool,
}

/// What the agent records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AgentWork {
    /// The calls of these functions.
    Calls(Selection),
    /// Allocations, with this many bytes between samples.
    Heap(Option<u32>),
}

/// The methods of the agent's `Tracer`.
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentRequest {
    /// Patch this process.
    Attach(u32),
    /// Restore it. The answer is why that has failed, if it has.
    Detach(u32),
    /// Restores these now. Their later `Detach` tells how that went.
    Halt(Vec<u32>),
    /// At this time this process was born to the one given, or without one ran an exec.
    Observe(u64, u32, Option<u32>),
    /// The answer is a part of an `AgentBatch`, and whether the next `Take` has more of it.
    Take,
    /// The answer is the key of its file, its address and its name, if it exists.
    Function(u32),
    /// The answer is the path and the age of the file with this key. Its bytes come after it.
    File(u64),
    /// The answer is the patterns that have matched nothing.
    Unmatched,
}
