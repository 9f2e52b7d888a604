//! Events, targets, counters and the in-process API, against the real kernel.

mod api;
mod counters;
mod events;
mod support;
mod targets;
