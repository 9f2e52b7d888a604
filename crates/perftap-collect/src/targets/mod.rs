//! Finding the processes to profile: by pid, by name, or by cgroup.

mod cgroup;
mod group;
mod headroom;
mod names;
mod quota;
mod table;

pub use cgroup::frozen_cgroup;
pub use group::Group;
pub use headroom::{Headroom, ResourceLimits};
pub(crate) use names::is_perftap;
pub use names::{find, matching};
pub use quota::Quota;
pub use table::{ProcessRow, list};
