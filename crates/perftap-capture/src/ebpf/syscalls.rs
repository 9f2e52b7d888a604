//! Classifies the system calls in which a thread can block.

use perftap_format::{Operation, WaitCategory};

use super::abi::{MAX_SYSCALLS, SYSCALL_TABLE_SIZE, SyscallRole};
use crate::arch::Arch;

/// What a call's first argument is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FirstArg {
    Other,
    Futex,
    SemaphoreSet,
    Descriptor,
    /// A descriptor that the call reads or writes.
    Transfer(Operation),
}

#[derive(Clone, Copy)]
pub(super) struct Syscall {
    pub(super) name: &'static str,
    pub(super) category: Option<WaitCategory>,
    pub(super) first: FirstArg,
}

#[rustfmt::skip]
const KNOWN: &[(WaitCategory, FirstArg, &str)] = {
    use {FirstArg::*, Operation::*, WaitCategory::*};
    &[
        (Synchronization, Futex, "futex"),
        (Synchronization, SemaphoreSet, "semop semtimedop"),
        (Synchronization, Descriptor, "flock fcntl fcntl64"),
        (Synchronization, Other, "futex_wait futex_waitv wait4 waitid waitpid vfork clone clone3 \
            ipc msgrcv msgsnd mq_timedreceive mq_timedsend membarrier sched_setaffinity"),
        (Io, Transfer(Read), "read pread64 readv preadv preadv2 recvfrom recvmsg"),
        (Io, Transfer(Write),
            "write pwrite64 writev pwritev pwritev2 sendto sendmsg sendfile sendfile64"),
        (Io, Transfer(Sync), "fsync fdatasync sync_file_range syncfs"),
        (Io, Descriptor, "accept accept4 connect recvmmsg sendmmsg ioctl splice tee vmsplice \
            copy_file_range fallocate ftruncate getdents64 readahead"),
        (Io, Other, "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select _newselect pselect6 \
            io_uring_enter io_getevents io_pgetevents io_submit open openat openat2 close sync \
            msync socketcall"),
        (Sleep, Other,
            "nanosleep clock_nanosleep restart_syscall pause sched_yield rt_sigsuspend \
             rt_sigtimedwait"),
        (Paging, Other, "mmap mmap2 munmap mremap mprotect madvise brk mlock mlock2 mlockall"),
    ]
};

/// Every system call, by its number.
pub(super) struct Syscalls(Vec<Option<Syscall>>);

impl Syscalls {
    pub(super) fn new() -> Self {
        let call = |index: usize| {
            let arch = if index < MAX_SYSCALLS { Arch::NATIVE } else { Arch::COMPAT };
            let name = arch.syscall_name((index % MAX_SYSCALLS) as i64)?;
            let name = name.trim_end_matches("_time64");
            let known = KNOWN.iter().find(|it| it.2.split(' ').any(|known| known == name));
            Some(Syscall {
                name,
                category: known.map(|it| it.0),
                first: known.map_or(FirstArg::Other, |it| it.1),
            })
        };
        Self((0..SYSCALL_TABLE_SIZE).map(call).collect())
    }

    pub(super) fn get(&self, number: u32, arch: Arch) -> Option<Syscall> {
        let (wide, narrow) = self.0.split_at(MAX_SYSCALLS);
        *if arch == Arch::NATIVE { wide } else { narrow }.get(number as usize)?
    }

    pub(super) fn roles(&self) -> [SyscallRole; SYSCALL_TABLE_SIZE] {
        std::array::from_fn(|index| match self.0[index].map(|call| call.first) {
            Some(FirstArg::Descriptor) => SyscallRole::TakesDescriptor,
            Some(FirstArg::Transfer(_)) => SyscallRole::Transfers,
            _ => SyscallRole::NoDescriptor,
        })
    }
}
