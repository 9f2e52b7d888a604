//! Everything that perftap reads about processes: `/proc`, cgroups, and the files that a target has
//! mapped.
//!
//! A process can exit at any moment, so most readers return `None` or an empty list on failure.

pub mod access;
pub mod files;
pub mod fuzzy_match;
mod maps;
pub mod snapshot;
mod stat;
mod status;
mod system;
pub mod targets;
mod tasks;

pub use access::Access;
pub use maps::{MapsEntry, as_in_maps, maps, maps_via};
pub use stat::{Stat, stat, thread_cpu_time, thread_stat};
pub use status::{Credentials, Status, credentials, inner_id, process_of, status_field, uid};
pub use system::{check_mount, online_cpus, parse_cpu_list, sysctl};
pub use tasks::{
    children, descriptors, env_var, live_thread, non_exiting_thread, owner, pids, tasks,
    thread_name,
};
