//! Records workloads with known results, through the real executable and the real kernel.

#[macro_use]
mod support;

mod agent;
mod api;
mod attach;
mod bottlenecks;
mod browser;
mod bursts;
mod cgo;
mod code;
mod concurrency;
mod config;
mod convert;
mod counting;
mod diff;
mod doctor;
mod dotnet;
mod ebpf;
mod endurance;
mod errors;
mod events;
mod files;
mod guide;
mod import_pprof;
mod launch;
mod logging;
mod machine;
mod memory;
mod ptrace;
mod push;
mod runtimes;
mod segments;
mod server;
mod service;
mod sessions;
mod slow_calls;
mod stacks;
mod summary;
mod summed_waits;
mod time_ranges;
mod top;
mod trace;
mod vsperfcmd;
mod with_cpu;
