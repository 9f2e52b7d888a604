//! What perftap reads from Linux: events, counters and processes.
