//! `io_uring_enter` does not report an interrupted wait: it returns the number of submissions, or 0
//! if any completion is ready.

use perftap_proc::{self as proc, MapsEntry};

use super::Syscall;
use super::stub::Continuation;
use super::transfers::is_zero_or_random;

const IORING_ENTER_GETEVENTS: u64 = 1;
const IORING_ENTER_REGISTERED_RING: u64 = 1 << 4;

/// Whether a process may read `/dev/urandom` or a similar device through an io_uring. Such a read
/// can run inside `io_uring_enter`, and a stop would leave a short count in its completion.
pub fn has_io_uring_and_random_device(tid: u32, descriptors: &[u32], maps: &[MapsEntry]) -> bool {
    const PATH: &str = "anon_inode:[io_uring]";
    let is_io_uring = |&descriptor: &u32| {
        proc::descriptor_target(tid, descriptor).is_some_and(|it| it.as_os_str() == PATH)
    };
    descriptors.iter().any(|&it| is_zero_or_random(tid, it.into()))
        && (descriptors.iter().any(is_io_uring)
            || maps.iter().any(|it| it.path.as_os_str() == PATH))
}

/// Whether the call was waiting for completions and must wait again. The new wait returns at once
/// if they are ready.
pub(super) fn is_wait_unfinished(tid: u32, call: &Syscall) -> bool {
    let [ring, _, min_complete, flags, ..] = call.arguments;
    let waits = flags & IORING_ENTER_GETEVENTS != 0 && min_complete as u32 > 0;
    // A timeout request ends a wait with fewer completions than it asked for.
    let has_timed_out = || proc::has_io_uring_completion(tid, ring as u32, -libc::ETIME);
    waits && (flags & IORING_ENTER_REGISTERED_RING != 0 || !has_timed_out())
}

/// Plans the wait of a call that has submitted requests.
pub(super) fn plan(tid: u32, call: &Syscall, rest: &mut Continuation) {
    let [ring, to_submit, min_complete, flags, argument, size] = call.arguments;
    // If fewer than `to_submit` were submitted, the kernel does not wait.
    if call.result == i64::from(to_submit as u32) && is_wait_unfinished(tid, call) {
        rest.steps.push(call.step([ring, 0, min_complete, flags, argument, size]));
    }
}
