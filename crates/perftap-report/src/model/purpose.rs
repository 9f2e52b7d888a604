//! What a program means by a wait: a fight over a lock looks to the kernel like a parked worker.

use perftap_format::{FutexCall, Resource, Wait, WaitCategory};

use super::{Code, FunctionKey, Profile, starts};

/// What a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    /// A lock that another holds.
    Lock,
    /// The other threads of a team.
    Barrier,
    /// A signal on a condition variable.
    Condition,
    /// A semaphore.
    Semaphore,
    /// The end of a thread or process.
    Join,
    /// Work to do: a parked worker, a channel, a future.
    Parked,
    /// A request: `epoll_wait`, `accept` and their kin.
    Poll,
    /// Time, or a signal.
    Sleep,
    /// A read, a write or a flush.
    Transfer,
    /// Memory.
    Paging,
    /// A core.
    Core,
    /// The recording does not tell.
    Unknown,
}

impl Purpose {
    /// Its name in views.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Barrier => "barrier",
            Self::Condition => "condition",
            Self::Semaphore => "semaphore",
            Self::Join => "join",
            Self::Parked => "parked",
            Self::Poll => "poll",
            Self::Sleep => "sleep",
            Self::Transfer => "io",
            Self::Paging => "paging",
            Self::Core => "core",
            Self::Unknown => "unknown",
        }
    }

    /// Whether the thread waits because it has nothing to do.
    pub fn is_idle(self) -> bool {
        (Self::Condition..=Self::Sleep).contains(&self)
    }
}

/// Parts of the names of functions that wait. None of them calls back into the program.
#[rustfmt::skip]
const WAITING: [(Purpose, &[&str]); 6] = [
    (Purpose::Lock, &[
        // glibc and musl
        "lll_lock_wait", "futex_lock_pi", "pthread_mutex_lock", "pthread_mutex_timedlock", "pthread_mutex_clocklock",
        "pthread_mutex_cond_lock", "pthread_rwlock_", "__cxa_guard_acquire",
        // Rust's std and parking_lot
        "Mutex::lock_contended", "RwLock::read_contended", "RwLock::write_contended", "RawMutex::lock_slow",
        "RawRwLock::lock_", "RawRwLock::wait_for_readers",
        // Go's runtime; its other locks park goroutines, not threads
        "runtime.lock2",
        // CPython, whose interpreter lock is built on a condition variable
        "take_gil",
        // PostgreSQL
        "LWLockAcquire", "LWLockWaitForVar", "ProcSleep", "LockBufferForCleanup", "perform_spin_delay",
        "ProcArrayGroupClearXid", "TransactionGroupUpdateXidStatus",
    ]),
    (Purpose::Barrier, &[
        "pthread_barrier_wait", "Barrier::wait", "std::barrier", "std::latch::", "gomp_team_barrier_wait",
        "GOMP_barrier", "__kmpc_barrier", "BarrierArriveAndWait",
    ]),
    (Purpose::Condition, &[
        "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait", "Condvar::wait",
        "std::condition_variable", "ConditionVariableTimedSleep",
    ]),
    (Purpose::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait", "std::counting_semaphore"]),
    (Purpose::Join, &[
        "pthread_join", "pthread_clockjoin", "pthread_timedjoin", "std::thread::join", "JoinHandle::join",
        "Thread::join",
    ]),
    (Purpose::Parked, &[
        "std::thread::park", "Parker::park", "std::sync::mpmc::", "_M_futex_wait_until", "std::__atomic_wait",
        "runtime.notesleep", "runtime.notetsleep", "gomp_barrier_wait",
    ]),
];

/// Parts of the names of other functions that stand between a program and its waits and wake-ups.
#[rustfmt::skip]
const PLUMBING: &[&str] = &[
    "pthread_", "__gthread_", "futex", "__timedwait", "__wait", "__wake", "__syscall", "__cp_", "sem_post",
    "parking_lot", "lock_api::", "LWLock", "PGSemaphore", "Latch", "WaitEventSet",
    "LockAcquire", "PyCOND_", "_PySemaphore_", "_PyParkingLot_", "drop_gil",
    "runtime.usleep", "runtime.osyield", "runtime.epollwait", "syscall.", "internal/poll.",
];

/// How the names of the C library's functions begin that do nothing but wait.
#[rustfmt::skip]
const WAITING_CALLS: [&str; 16] = [
    "epoll_wait", "epoll_pwait", "poll", "ppoll", "select", "pselect", "accept", "sem_wait", "pthread_cond_",
    "pthread_join", "wait", "sigsuspend", "sleep", "usleep", "nanosleep", "clock_nanosleep",
];

impl Code {
    /// Whether a function is one of the C library's that do nothing but wait.
    pub(crate) fn only_waits(&self, key: FunctionKey) -> bool {
        starts(&self.function(key).name, &WAITING_CALLS) && self.is_system(key)
    }
}

/// A function further out than this is no part of the call that waits.
const DEEPEST_WRAPPER: usize = 24;

/// What is known of a function.
#[derive(Clone, Copy)]
struct Role {
    purpose: Option<Purpose>,
    /// Whether it only carries a wait or a wake-up out.
    is_plumbing: bool,
    is_own: bool,
}

/// Reads stacks, and remembers what it learns about each function.
pub(crate) struct StackReader<'p> {
    profile: &'p Profile,
    known: Vec<Option<Role>>,
}

impl<'p> StackReader<'p> {
    pub(crate) fn new(profile: &'p Profile) -> Self {
        Self { profile, known: vec![None; profile.code.functions.len()] }
    }

    fn about(&mut self, key: FunctionKey) -> Role {
        let code = &self.profile.code;
        *self.known[key as usize].get_or_insert_with(|| {
            // Rust spells a method `Mutex::lock`, `<Mutex>::lock` or `Mutex<T>::lock`.
            let name = code.function(key).name.replace("<T>", "").replace(">::", "::");
            let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            let purpose = WAITING.iter().find(|it| has(it.1)).map(|it| it.0);
            let is_plumbing =
                purpose.is_some() || has(PLUMBING) || name == "syscall" || code.in_kernel(key);
            Role { purpose, is_plumbing, is_own: !is_plumbing && !code.is_system(key) }
        })
    }

    /// The functions of a stack that are code, the innermost first.
    fn calls(&self, tip: u32) -> impl Iterator<Item = FunctionKey> + Clone + use<'p> {
        let profile = self.profile;
        let is_code = |key: &FunctionKey| {
            profile.code.module_of(*key).is_some() && !profile.code.is_wait_label(*key)
        };
        profile.sites_of(tip).map(|site| site.function).filter(is_code)
    }

    /// The program's own functions on a stack, the innermost first; if it has none, the innermost of all.
    pub(crate) fn own_calls(&mut self, tip: u32) -> impl Iterator<Item = FunctionKey> {
        let calls = self.calls(tip);
        let has_own = calls.clone().any(|key| self.about(key).is_own);
        let most = if has_own { usize::MAX } else { 1 };
        calls.filter(move |&key| !has_own || self.about(key).is_own).take(most)
    }

    /// Where the program waits or wakes. A program that is stripped but for its exports does so in
    /// small unnamed helpers, whose caller says more. A thread of a runtime has no code of the
    /// program's, and goes by the first that is more than plumbing.
    pub(super) fn place(&mut self, tip: u32) -> Option<FunctionKey> {
        const NEAREST: usize = 4;
        let (code, mut calls) = (&self.profile.code, self.calls(tip));
        let is_named = |key: FunctionKey| code.function(key).named;
        let own: Vec<_> =
            calls.clone().filter(|&key| self.about(key).is_own).take(NEAREST).collect();
        let own = own.iter().copied().find(|&key| is_named(key)).or(own.first().copied());
        own.or_else(|| calls.clone().find(|&key| is_named(key) && !self.about(key).is_plumbing))
            .or_else(|| calls.next())
    }

    pub(super) fn purpose(
        &mut self,
        wait: &Wait,
        resource: Option<&Resource>,
        tip: u32,
    ) -> Purpose {
        match wait.category {
            WaitCategory::Preempted => Purpose::Core,
            WaitCategory::Paging => Purpose::Paging,
            _ => self.by_stack(wait, tip).unwrap_or_else(|| by_call(wait, resource)),
        }
    }

    /// The innermost known function decides, unless it is idle and a lock or barrier is built on it.
    fn by_stack(&mut self, wait: &Wait, tip: u32) -> Option<Purpose> {
        let profile = self.profile;
        let calls = profile
            .sites_of(tip)
            .map(|site| site.function)
            .filter(|&key| !profile.code.in_kernel(key));
        let mut known =
            calls.take(DEEPEST_WRAPPER).filter_map(|key| Some((key, self.about(key).purpose?)));
        let (function, innermost) = known.next()?;
        // glibc waits for a signal with another operation, so this one takes the mutex back.
        let relocks = innermost == Purpose::Condition
            && wait.futex.is_some_and(|call| call.expects_two && command(call) == FUTEX_WAIT)
            && profile.code.module_of(function).is_some_and(|module| module.name == "libc.so.6");
        Some(match innermost.is_idle() {
            _ if relocks => Purpose::Lock,
            true => known.map(|it| it.1).find(|outer| !outer.is_idle()).unwrap_or(innermost),
            false => innermost,
        })
    }
}

const FUTEX_WAIT: u32 = 0;
const FUTEX_LOCK_PI: u32 = 6;
const FUTEX_WAIT_BITSET: u32 = 9;
const FUTEX_WAIT_REQUEUE_PI: u32 = 11;
const FUTEX_LOCK_PI2: u32 = 13;
const FUTEX_PRIVATE_FLAG: u32 = 128;

fn command(call: FutexCall) -> u32 {
    call.operation % FUTEX_PRIVATE_FLAG
}

fn by_call(wait: &Wait, resource: Option<&Resource>) -> Purpose {
    if let Some(call) = wait.futex {
        // The kernel wakes a joiner with a shared operation, though the memory is private.
        let joins = call.operation & FUTEX_PRIVATE_FLAG == 0
            && matches!(resource, Some(Resource::Futex { process: Some(_), .. }));
        return match command(call) {
            FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => Purpose::Lock,
            FUTEX_WAIT | FUTEX_WAIT_BITSET if call.expects_two => Purpose::Lock,
            FUTEX_WAIT_BITSET if joins => Purpose::Join,
            FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI => Purpose::Condition,
            _ => Purpose::Unknown,
        };
    }
    match (wait.category, wait.system_call.as_deref().unwrap_or("")) {
        (WaitCategory::Sleep, _) => Purpose::Sleep,
        (_, "flock" | "fcntl") => Purpose::Lock,
        (_, "semop" | "semtimedop") => Purpose::Semaphore,
        (_, "wait4" | "waitid" | "vfork") => Purpose::Join,
        (_, "msgrcv" | "mq_timedreceive") => Purpose::Parked,
        (_, "epoll_wait" | "epoll_pwait" | "epoll_pwait2" | "poll" | "ppoll") => Purpose::Poll,
        (_, "select" | "pselect6" | "accept" | "accept4") => Purpose::Poll,
        // An eventfd, a timerfd or the like: such reads wait for news, not for a device.
        (WaitCategory::Io, "read") if matches!(resource, Some(Resource::Other(_))) => Purpose::Poll,
        (WaitCategory::Io, _) => Purpose::Transfer,
        _ => Purpose::Unknown,
    }
}
