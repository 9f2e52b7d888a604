//! Finding the processes to profile: by pid, by name, or by cgroup.

mod group;
mod names;
mod quota;
mod table;

pub use group::Group;
pub(crate) use names::is_perftap;
pub use names::{find, matching};
pub use quota::Quota;
pub use table::{ProcessRow, list};
