//! What it means when a thread blocks in a system call.

use perftap_format::{Operation, WaitCategory};

use crate::arch::syscall_name;

/// How many numbers the programs know of, for each of 64 and 32 bits.
const MOST_CALLS: usize = 512;
pub(super) const ROLES_SIZE: usize = 2 * MOST_CALLS;

/// What a call's first argument is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum First {
    Other,
    Futex,
    SemaphoreSet,
    Descriptor,
    /// A descriptor that the call reads or writes.
    Transfer(Operation),
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) name: &'static str,
    pub(super) category: Option<WaitCategory>,
    pub(super) first: First,
}

#[rustfmt::skip]
const KNOWN: &[(WaitCategory, First, &str)] = {
    use {First::*, Operation::*, WaitCategory::*};
    &[
        (Synchronization, Futex, "futex"),
        (Synchronization, SemaphoreSet, "semop semtimedop"),
        (Synchronization, Descriptor, "flock fcntl fcntl64"),
        (Synchronization, Other, "futex_wait futex_waitv wait4 waitid waitpid vfork clone clone3 ipc msgrcv msgsnd \
            mq_timedreceive mq_timedsend membarrier sched_setaffinity"),
        (Io, Transfer(Read), "read pread64 readv preadv preadv2 recvfrom recvmsg"),
        (Io, Transfer(Write), "write pwrite64 writev pwritev pwritev2 sendto sendmsg sendfile sendfile64"),
        (Io, Transfer(Sync), "fsync fdatasync sync_file_range syncfs"),
        (Io, Descriptor, "accept accept4 connect recvmmsg sendmmsg ioctl splice tee vmsplice copy_file_range \
            fallocate ftruncate getdents64 readahead"),
        (Io, Other, "epoll_wait epoll_pwait epoll_pwait2 poll ppoll select _newselect pselect6 io_uring_enter \
            io_getevents io_pgetevents io_submit open openat openat2 close sync msync socketcall"),
        (Sleep, Other, "nanosleep clock_nanosleep restart_syscall pause sched_yield rt_sigsuspend rt_sigtimedwait"),
        (Paging, Other, "mmap mmap2 munmap mremap mprotect madvise brk mlock mlock2 mlockall"),
    ]
};

/// Every system call, by its number.
pub(super) struct Calls(Vec<Option<Call>>);

impl Calls {
    pub(super) fn new() -> Self {
        let call = |index: usize| {
            let name = syscall_name((index % MOST_CALLS) as i64, index < MOST_CALLS)?;
            let name = name.trim_end_matches("_time64");
            let known = KNOWN.iter().find(|it| it.2.split(' ').any(|known| known == name));
            Some(Call {
                name,
                category: known.map(|it| it.0),
                first: known.map_or(First::Other, |it| it.1),
            })
        };
        Self((0..ROLES_SIZE).map(call).collect())
    }

    pub(super) fn get(&self, number: u32, is_64_bit: bool) -> Option<Call> {
        let (wide, narrow) = self.0.split_at(MOST_CALLS);
        *if is_64_bit { wide } else { narrow }.get(number as usize)?
    }

    /// The programs' `enum role` for each.
    pub(super) fn roles(&self) -> Vec<u8> {
        let role = |call: &Option<Call>| match call.map(|call| call.first) {
            Some(First::Descriptor) => 1,
            Some(First::Transfer(_)) => 2,
            _ => 0,
        };
        self.0.iter().map(role).collect()
    }
}
