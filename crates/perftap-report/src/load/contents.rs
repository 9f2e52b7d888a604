//! Derives what a recording holds from its `Setup` record. Nothing else tests the mode's name.

use perftap_format::{Setup, Weight};

use crate::model::{Contents, Heap};

/// What a recording holds, and the agent's settings if it ran. An unknown mode is read for its
/// samples.
pub(super) fn from_setup(setup: Option<&Setup>, heap: &Heap) -> (Contents, Option<Setup>) {
    let mut holds = Contents {
        samples: true,
        managed_heap: heap.managed_interval.is_some() || !heap.collections.is_empty(),
        ..Contents::default()
    };
    let Some(setup) = setup else { return (holds, None) };
    let agent_event = match &*setup.mode {
        "concurrency" => {
            holds.waits = true;
            None
        }
        "trace" => {
            (holds.calls, holds.heap) = (true, holds.managed_heap);
            Some("call")
        }
        "memory" => {
            holds.heap = true;
            Some("allocation")
        }
        _ => None,
    };
    let Some(event) = agent_event else { return (holds, None) };
    // If the sampler ran beside the agent, the record has the sampler's settings. The weight alone
    // does not tell: the agent's own record says `CpuTime` too.
    holds.samples = setup.event != event && setup.weight == Weight::CpuTime;
    let mut agent = setup.clone();
    if holds.samples {
        (agent.collector, agent.event) = ("agent".into(), event.into());
        (agent.label, agent.interval) = (None, 1);
    }
    (holds, Some(agent))
}
