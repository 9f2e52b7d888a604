//! Classifies why a thread is off-CPU. To the kernel, lock contention looks the same as a parked
//! worker.

use perftap_format::{FutexCall, GLOBAL_LOCK_PREFIX, Resource, Wait, WaitCategory};

use super::{Code, FunctionKey, Profile, Site, WaitReason};
use crate::names::starts_with_any;

/// Substrings of the names of blocking functions. None of them calls back into the program.
#[rustfmt::skip]
const BLOCKING_FUNCTIONS: [(WaitReason, &[&str]); 6] = [
    (WaitReason::Lock, &[
        // glibc and musl
        "lll_lock_wait", "futex_lock_pi", "pthread_mutex_lock", "pthread_mutex_timedlock",
        "pthread_mutex_clocklock", "pthread_mutex_cond_lock", "pthread_rwlock_",
        "__cxa_guard_acquire",
        // Rust's std and parking_lot
        "Mutex::lock_contended", "RwLock::read_contended", "RwLock::write_contended",
        "RawMutex::lock_slow", "RawRwLock::lock_", "RawRwLock::wait_for_readers",
        // OpenMP
        "GOMP_critical_", "GOMP_atomic_start", "omp_set_lock", "__kmpc_critical",
        // HotSpot and java.util.concurrent
        "ObjectMonitor::enter", "ObjectSynchronizer::enter", "ReentrantLock.lock",
        "ReadLock.lock", "WriteLock.lock", "StampedLock.acquire",
        // .NET
        "AwareLock::Enter", "Monitor.Enter", "Monitor.ReliableEnter", "Lock.TryEnterSlow",
        "ReaderWriterLockSlim.TryEnter", "ReaderWriterLockSlim.Enter", "SpinLock.ContinueTryEnter",
        // Go's runtime; its other locks park goroutines, not threads
        "runtime.lock2",
        // CPython, whose interpreter lock is built on a condition variable
        "take_gil",
        // PostgreSQL
        "LWLockAcquire", "LWLockWaitForVar", "ProcSleep", "LockBufferForCleanup",
        "perform_spin_delay", "ProcArrayGroupClearXid", "TransactionGroupUpdateXidStatus",
    ]),
    (WaitReason::Barrier, &[
        "pthread_barrier_wait", "Barrier::wait", "std::barrier", "std::latch::",
        "gomp_team_barrier_wait", "GOMP_barrier", "__kmpc_barrier", "BarrierArriveAndWait",
        "CyclicBarrier.", "Phaser.", "Barrier.wait", "Barrier.SignalAndWait",
    ]),
    (WaitReason::Condition, &[
        "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait", "Condvar::wait",
        "std::condition_variable", "ConditionVariableTimedSleep",
    ]),
    (WaitReason::Semaphore, &[
        "sem_wait", "sem_timedwait", "sem_clockwait", "std::counting_semaphore",
    ]),
    (WaitReason::Join, &[
        "pthread_join", "pthread_clockjoin", "pthread_timedjoin", "std::thread::join",
        "JoinHandle::join", "Thread::join",
    ]),
    (WaitReason::Parked, &[
        "std::thread::park", "Parker::park", "std::sync::mpmc::", "_M_futex_wait_until",
        "std::__atomic_wait", "runtime.notesleep", "runtime.notetsleep", "gomp_barrier_wait",
    ]),
];

/// Name prefixes of the methods in which `Wait`, `Result` and `GetResult` block.
#[rustfmt::skip]
const TASK_WAITS: [&str; 4] = [
    "System.Threading.Tasks.Task.InternalWait", "System.Threading.Tasks.Task.SpinThenBlockingWait",
    "System.Threading.Tasks.Task.WaitAll", "System.Threading.Tasks.Task.WaitAny",
];
const POOL_THREADS: [&str; 1] = ["System.Threading.PortableThreadPool.WorkerThread."];

/// Substrings of the names of other functions that implement waits and wake-ups for a program.
#[rustfmt::skip]
const SYNC_INTERNALS: &[&str] = &[
    "pthread_", "__gthread_", "futex", "__timedwait", "__wait", "__wake", "__syscall", "__cp_",
    "sem_post", "parking_lot", "lock_api::", "LWLock", "PGSemaphore", "Latch", "WaitEventSet", "pg_usleep",
    "LockAcquire", "PyCOND_", "_PySemaphore_", "_PyParkingLot_", "drop_gil", "runtime.usleep",
    "runtime.osyield", "runtime.epollwait", "syscall.", "internal/poll.", "tokio::", "mio::",
];

/// Name prefixes of C library functions that only wait.
#[rustfmt::skip]
const WAITING_CALLS: [&str; 16] = [
    "epoll_wait", "epoll_pwait", "poll", "ppoll", "select", "pselect", "accept", "sem_wait",
    "pthread_cond_", "pthread_join", "wait", "sigsuspend", "sleep", "usleep", "nanosleep",
    "clock_nanosleep",
];

impl Code {
    /// Whether a function is one of the C library's that do nothing but wait.
    pub(crate) fn only_waits(&self, key: FunctionKey) -> bool {
        starts_with_any(&self.function(key).name, &WAITING_CALLS) && self.is_system(key)
    }
}

/// Frames further than this from the leaf are not considered part of the blocking call.
const MAX_WRAPPER_DEPTH: usize = 24;

/// The classification of a function.
#[derive(Clone, Copy)]
struct FunctionClass {
    reason: Option<WaitReason>,
    /// Whether it only implements a wait or a wake-up.
    is_sync_internal: bool,
    is_own: bool,
}

/// Classifies stacks, caching the classification of each function.
pub(crate) struct StackClassifier<'p> {
    profile: &'p Profile,
    known: Vec<Option<FunctionClass>>,
    is_runtime: Vec<bool>,
}

impl<'p> StackClassifier<'p> {
    pub(crate) fn new(profile: &'p Profile) -> Self {
        let (known, is_runtime) =
            (vec![None; profile.code.functions.len()], profile.code.runtime_functions());
        Self { profile, known, is_runtime }
    }

    fn classify(&mut self, key: FunctionKey) -> FunctionClass {
        let code = &self.profile.code;
        *self.known[key as usize].get_or_insert_with(|| {
            // Rust demangles a method as `Mutex::lock`, `<Mutex>::lock` or `Mutex<T>::lock`.
            let name = code.function(key).name.replace("<T>", "").replace(">::", "::");
            let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
            let reason = BLOCKING_FUNCTIONS.iter().find(|it| has(it.1)).map(|it| it.0);
            let is_sync_internal =
                reason.is_some() || has(SYNC_INTERNALS) || name == "syscall" || code.in_kernel(key);
            FunctionClass {
                reason,
                is_sync_internal,
                is_own: !is_sync_internal
                    && !code.is_system(key)
                    && !self.is_runtime[key as usize]
                    && !name.starts_with('[')
                    && !name.ends_with("@plt"),
            }
        })
    }

    /// A stack's functions without labels and pseudo-frames, innermost first.
    fn calls(&self, leaf_stack: u32) -> impl Iterator<Item = FunctionKey> + Clone + use<'p> {
        let profile = self.profile;
        profile.sites_of(leaf_stack).map(|it| it.function).filter(|&it| is_code(&profile.code, it))
    }

    /// The sites of the program's own functions on a stack, the outermost first. A program stripped
    /// down to its exports works in small unnamed helpers, so they end at a named one if that is near.
    pub(super) fn own_sites(&mut self, leaf_stack: u32) -> Vec<&'p Site> {
        const MAX_UNNAMED: usize = 4;
        // Each stack's are copied, so a deep recursion would take quadratic memory.
        const MAX_DEPTH: usize = 512;
        let (profile, code) = (self.profile, &self.profile.code);
        let is_own = |it: &&Site| is_code(code, it.function) && self.classify(it.function).is_own;
        let mut sites = Vec::from_iter(profile.sites_of(leaf_stack).take(MAX_DEPTH).filter(is_own));
        let named = sites.iter().take(MAX_UNNAMED).position(|it| code.function(it.function).named);
        sites.drain(..named.unwrap_or(0));
        sites.reverse();
        sites
    }

    /// The function to which a wait or wake-up is attributed. A runtime's own thread has no program
    /// code, so the first function that is not a synchronization internal is used.
    pub(crate) fn attributed_function(&mut self, leaf_stack: u32) -> Option<FunctionKey> {
        let (code, mut calls) = (&self.profile.code, self.calls(leaf_stack));
        let own = self.own_sites(leaf_stack).last().map(|it| it.function);
        let is_named = |key: FunctionKey| code.function(key).named;
        own.or_else(|| {
            calls.clone().find(|&key| is_named(key) && !self.classify(key).is_sync_internal)
        })
        .or_else(|| calls.next())
    }

    pub(crate) fn reason(
        &mut self,
        wait: &Wait,
        resource: Option<&Resource>,
        leaf_stack: u32,
    ) -> WaitReason {
        match wait.category {
            WaitCategory::Preempted => WaitReason::Cpu,
            WaitCategory::Paging => WaitReason::Paging,
            _ if matches!(resource, Some(Resource::Other(it)) if it.starts_with(GLOBAL_LOCK_PREFIX)) => {
                WaitReason::Lock
            }
            _ if self.blocks_pool_thread(leaf_stack) => WaitReason::Task,
            _ => self.by_stack(wait, leaf_stack).unwrap_or_else(|| by_call(wait, resource)),
        }
    }

    /// Whether a thread of .NET's pool waits for a task. Elsewhere that is a join, as in `Main`.
    fn blocks_pool_thread(&mut self, leaf_stack: u32) -> bool {
        let (code, calls) = (&self.profile.code, self.calls(leaf_stack));
        let is_in = |key, names: &[&str]| starts_with_any(&code.function(key).name, names);
        let mut wrappers = calls.clone().take_while(|&it| !self.classify(it).is_own);
        wrappers.any(|it| is_in(it, &TASK_WAITS)) && { calls }.any(|it| is_in(it, &POOL_THREADS))
    }

    /// Whether a runtime has parked the thread on a futex of its own, which then does not tell what it
    /// waits for.
    pub(crate) fn has_own_futex(&self, leaf_stack: u32) -> bool {
        let code = &self.profile.code;
        let mut modules = self.calls(leaf_stack).filter_map(|it| code.module_of(it));
        let runtime = modules.find_map(|it| it.implements).filter(|it| it.parks_each_thread);
        runtime.is_some() && modules.any(|it| it.is_managed)
    }

    /// Classifies by the innermost known function, unless that is an idle wait inside a lock or
    /// barrier.
    fn by_stack(&mut self, wait: &Wait, leaf_stack: u32) -> Option<WaitReason> {
        let profile = self.profile;
        let calls = profile
            .sites_of(leaf_stack)
            .map(|site| site.function)
            .filter(|&key| !profile.code.in_kernel(key));
        let mut known =
            calls.take(MAX_WRAPPER_DEPTH).filter_map(|key| Some((key, self.classify(key).reason?)));
        let (function, innermost) = known.next()?;
        // glibc uses a different futex operation to wait for the signal, so this one is reacquiring
        // the mutex.
        let relocks = innermost == WaitReason::Condition
            && wait.futex.is_some_and(|call| call.expects_two && command(call) == FUTEX_WAIT)
            && profile.code.module_of(function).is_some_and(|module| module.name == "libc.so.6");
        Some(match innermost.is_idle() {
            _ if relocks => WaitReason::Lock,
            true => known.map(|it| it.1).find(|outer| !outer.is_idle()).unwrap_or(innermost),
            false => innermost,
        })
    }
}

fn is_code(code: &Code, key: FunctionKey) -> bool {
    code.module_of(key).is_some() && !code.is_wait_label(key)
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

fn has_events(resource: &Resource) -> bool {
    // Unlike the other anonymous inodes, inotify's has no brackets in its name.
    const PATHS: [&str; 7] = [
        "/inotify",
        "/dev/pts/",
        "/dev/tty",
        "/dev/ptmx",
        "/dev/input/",
        "/dev/kmsg",
        "/proc/kmsg",
    ];
    match resource {
        Resource::File(path) => starts_with_any(path, &PATHS),
        other => matches!(other, Resource::Other(_)),
    }
}

fn by_call(wait: &Wait, resource: Option<&Resource>) -> WaitReason {
    if let Some(call) = wait.futex {
        // The kernel wakes a joiner with a shared operation, though the memory is private.
        let joins = call.operation & FUTEX_PRIVATE_FLAG == 0
            && matches!(resource, Some(Resource::Futex { process: Some(_), .. }));
        return match command(call) {
            FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => WaitReason::Lock,
            FUTEX_WAIT | FUTEX_WAIT_BITSET if call.expects_two => WaitReason::Lock,
            FUTEX_WAIT_BITSET if joins => WaitReason::Join,
            FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI => WaitReason::Condition,
            _ => WaitReason::Unknown,
        };
    }
    match (wait.category, wait.system_call.as_deref().unwrap_or("")) {
        (WaitCategory::Sleep, _) => WaitReason::Sleep,
        (_, "flock" | "fcntl") => WaitReason::Lock,
        (_, "semop" | "semtimedop") => WaitReason::Semaphore,
        (_, "wait4" | "waitid" | "vfork") => WaitReason::Join,
        (_, "msgrcv" | "mq_timedreceive") => WaitReason::Parked,
        (_, "epoll_wait" | "epoll_pwait" | "epoll_pwait2" | "poll" | "ppoll") => WaitReason::Poll,
        (_, "select" | "pselect6" | "accept" | "accept4") => WaitReason::Poll,
        // An eventfd, a timerfd or similar: such reads wait for an event, not for a device.
        (WaitCategory::Io, "read") if resource.is_some_and(has_events) => WaitReason::Poll,
        (WaitCategory::Io, _) => WaitReason::Transfer,
        _ => WaitReason::Unknown,
    }
}
