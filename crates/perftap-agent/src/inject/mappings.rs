//! The system calls that map and unmap the agent's memory.

use std::ops::Range;

use libc::{
    MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ,
    PROT_WRITE,
};
use perftap_proc::files::{AGENT_CODE_PATH, AGENT_SHARED_PATH};
use perftap_proc::{MapsEntry, Status};

use super::remote::Syscall;
use crate::arch::PAGE;

/// The names of the memfds. perftap fills both, so their pages are charged to it and not to the
/// target.
pub(super) const CODE_NAME: &str = "perftap-code";
pub(super) const SHARED_NAME: &str = "perftap-agent";

pub(super) const NO_MEMORY: &str =
    "it cannot map the agent's memory; check its `ulimit -v` and `ulimit -l`";

/// Whether a mapping holds an agent's code, trampolines or stubs.
pub(crate) fn is_agent_code(entry: &MapsEntry) -> bool {
    entry.path.as_os_str() == AGENT_CODE_PATH
}

pub(super) fn is_shared_memory(entry: &MapsEntry) -> bool {
    entry.path.as_os_str() == AGENT_SHARED_PATH
}

#[derive(Clone, Copy)]
pub(super) enum Backing {
    /// A descriptor and an offset. The process can never write to this code, which preserves W^X.
    Code(u64, u64),
    Private,
    Shared(u64),
}

/// Without `replaces`, it fails if anything is mapped there.
pub(super) fn mmap(range: &Range<u64>, backing: Backing, replaces: bool) -> Syscall {
    let (protection, flags, descriptor, offset) = match backing {
        Backing::Code(descriptor, offset) => {
            (PROT_READ | PROT_EXEC, MAP_PRIVATE, descriptor, offset)
        }
        Backing::Private => (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, u64::MAX, 0),
        Backing::Shared(descriptor) => (PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0),
    };
    let flags = flags | if replaces { MAP_FIXED } else { MAP_FIXED_NOREPLACE };
    let arguments =
        [range.start, range.end - range.start, protection as u64, flags as u64, descriptor, offset];
    Syscall::new("mmap", libc::SYS_mmap, &arguments)
}

pub(super) fn munmap(range: &Range<u64>) -> Syscall {
    Syscall::new("munmap", libc::SYS_munmap, &[range.start, range.end - range.start])
}

pub(super) fn munlock(range: &Range<u64>) -> Syscall {
    Syscall::new("munlock", libc::SYS_munlock, &[range.start, range.end - range.start])
}

pub(super) fn madvise(range: &Range<u64>, advice: i32) -> Syscall {
    Syscall::new(
        "madvise",
        libc::SYS_madvise,
        &[range.start, range.end - range.start, advice as u64],
    )
}

/// Whether a process has locked memory, so that `mlockall` may have locked ours too.
pub(super) fn locks_memory(tid: u32) -> bool {
    Status::read(tid).and_then(|it| it.bytes("VmLck")) > Some(0)
}

/// One of each kind of call that is made here, for the check against seccomp filters.
pub(super) fn example_syscalls(locks_memory: bool) -> Vec<Syscall> {
    let page = PAGE..2 * PAGE;
    let backings = [Backing::Code(3, 0), Backing::Private, Backing::Shared(3)];
    let mut calls = vec![Syscall::memfd_create(), Syscall::close(3), munmap(&page)];
    calls.extend(
        backings.into_iter().flat_map(|it| [false, true].map(|replaces| mmap(&page, it, replaces))),
    );
    calls.extend(
        [libc::MADV_WIPEONFORK, libc::MADV_DONTDUMP, libc::MADV_DONTNEED]
            .map(|it| madvise(&page, it)),
    );
    calls.extend(locks_memory.then(|| munlock(&page)));
    calls
}
