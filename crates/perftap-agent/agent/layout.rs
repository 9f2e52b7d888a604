// The agent's memory. Both the agent and perftap are compiled from this file.
// Offsets are in bytes, and every field is a 64-bit word.
//
// Each part has a fixed distance from the agent's code, and only as much of it is mapped as is needed.

constants! {
    /// The entry points, at the start of the code.
    PROBE_ENTRY = 0;
    HOOK_ENTRY = 8;
    /// For detours: of any function, of one like `malloc`, and of one like `free`.
    DETOUR_ENTRY = 16;
    MALLOC_ENTRY = 24;
    FREE_ENTRY = 32;
    /// Makes the system calls in `BATCH`.
    BATCH_ENTRY = 40;

    /// Private state, which a forked child inherits.
    STATE = 0x8000;
    /// Set by a detach, and once the process has begun to confine itself with seccomp.
    STATE_DISABLED = STATE;
    /// Its value once the patches are gone too.
    RESTORED = 2;
    /// For perftap's own use.
    STATE_SCRATCH = STATE + 8;
    /// The size of the thread table, less that of one entry.
    STATE_THREAD_MASK = STATE + 16;
    STATE_SLOT_COUNT = STATE + 24;
    /// How much of the shared memory this process has mapped.
    STATE_SHARED_SIZE = STATE + 32;
    /// How much of that must stay mapped, because a preempted coroutine may still use it.
    STATE_SHARED_KEPT = STATE + 40;
    /// Set in memory mode, whose rings hold no marks.
    STATE_IS_HEAP = STATE + 48;
    /// The first word that is left for memory mode.
    STATE_HEAP = STATE + 56;
    BATCH_COUNT = STATE + 128;
    BATCH_PROGRESS = STATE + 136;
    /// The values of that: the calls have been made; the signal mask is the thread's own again; and the
    /// thread has given up waiting for perftap.
    BATCH_MADE = 1;
    BATCH_FINISHED = 2;
    BATCH_LEFT = 3;
    /// Set for good once a thread was in a detoured `operator new` when its entry was cleared. Nothing
    /// tells when it leaves, and an exception may be what takes it out.
    STATE_NEEDS_UNWINDER = STATE + 152;
    /// Likewise once a message was being written then, whose coroutine may go on to use any ring.
    STATE_NEEDS_POOL = STATE + 160;
    /// The addresses of the regions of trampolines.
    REGION_COUNT = STATE + 144;
    REGIONS = STATE + 256;
    MAX_REGIONS = 2016;
    /// For each system call: its number, which the result replaces, and six arguments.
    BATCH = REGIONS + 8 * MAX_REGIONS;
    MAX_BATCH = 146;
    STATE_END = BATCH + 0x2000;

    /// A region starts with the addresses of the five entry points above. Then come the offsets of its
    /// `.eh_frame_hdr` and its patch table, the length of that, its size, and a hash of its contents.
    REGION_EH_FRAME_HDR = 40;
    REGION_PATCHES = 48;
    REGION_PATCH_COUNT = 56;
    REGION_SIZE = 64;
    REGION_HASH = 72;
    REGION_HEADER_SIZE = 128;

    /// The private hash table from thread pointers to slots. A forked child finds it empty.
    THREADS = 0x10000;
    THREAD_SIZE_BITS = 7;
    MAX_THREADS_BITS = 20;
    /// Fields of an entry: the thread pointer that its allocator state is for, and the address of the
    /// allocator's frame while that runs.
    THREAD_HEAP_KEY = 64;
    THREAD_ALLOCATOR_FRAME = 80;
    /// 16 bits: how many messages of memory mode are being written.
    THREAD_REPORTS = 58;

    /// The memory that is shared with perftap and with forked children. Offsets from here on are from
    /// its start. Its first bytes serve as slot and ring for a thread whose entry a detach has cleared.
    SHARED = 16 << 20;
    /// The pid of the perftap that reads it; 0 once that has detached.
    SHARED_OWNER = 128;
    /// How many ticks a thread waits for perftap.
    SHARED_TIMEOUT = 136;
    /// Set where no kernel tells perftap of forks.
    SHARED_ANNOUNCES_FORKS = 144;
    /// Set while the other processes of an attach are being patched. Only the hooks work then.
    SHARED_IS_MUTE = 152;
    /// One more than the highest slot that was ever taken.
    SHARED_SLOTS_USED = 160;
    /// The tick at which perftap was last seen alive.
    SHARED_HEARTBEAT = 192;
    /// Counts the ids that threads have made.
    SHARED_SEQUENCE = 256;
    /// Set by a thread that has found no slot, until perftap sees a free one.
    SHARED_IS_FULL = 264;
    /// The events of such threads.
    SHARED_DROPPED = 272;
    /// The pid of a process that has confined itself.
    SHARED_CONFINED = 280;
    /// The first word that is left for memory mode.
    SHARED_HEAP = 320;

    /// An id is a pid, a tid, a sequence number, and four bits for the kind of a request. One atomic
    /// write takes a slot and tells whose it is, so a thread that is killed leaves nothing half taken.
    ID_PID_SHIFT = 42;
    ID_TID_SHIFT = 20;
    ID_SEQUENCE_SHIFT = 4;

    /// Where threads leave requests that they wait for.
    MAILBOXES = 1024;
    MAILBOX_COUNT = 64;
    MAILBOX_SIZE = 16;
    /// 0 if free. The id has no kind while the argument is being written.
    MAILBOX_ID = 0;
    MAILBOX_ARGUMENT = 8;

    /// One slot for each thread. After the slots comes the pool, from which perftap allocates rings and
    /// tables. An allocation is described by one word: its offset above a mask of its 16-byte units.
    SLOTS = 4096;
    MAX_SLOTS = 4096;
    SLOT_SIZE = 128;
    /// How many events have been reserved.
    SLOT_HEAD = 0;
    /// The id of its thread; 0 if free.
    SLOT_OWNER = 8;
    SLOT_DROPPED = 16;
    /// The ring that the thread writes to.
    SLOT_RING = 24;
    /// How many events the thread lacks room for. perftap clears it once it has answered.
    SLOT_WANTED = 32;
    /// An offer that the process could not map.
    SLOT_REFUSED = 40;
    /// perftap's cache line: how many events it has taken, and the ring that the thread is to switch to
    /// once the present one is empty.
    SLOT_TAIL = 64;
    SLOT_OFFER = 72;

    EVENT_SIZE = 16;
    /// Kept free for the marks around a wait, and for signal handlers that run between a probe's check
    /// for room and its write.
    SPARE_EVENTS = 64;
    /// An event's first word is its tick above a stamp from its index, which shows that it is whole.
    STAMP_BITS = 16;
    /// No ring has fewer events than this many bits count, so the stamp changes with each lap.
    STAMP_SHIFT = 10;
    /// Its second is the stack pointer, in words, above the site.
    SITE_BITS = 24;

    /// The sites that the agent reports by itself: a run of probes with nothing between them,
    SITE_CALIBRATE = 0;
    /// the two ends of a wait for perftap,
    SITE_STALLED = 1;
    SITE_RESUMED = 2;
    /// and the end of a stretch in which events were dropped.
    SITE_LOST = 3;
    CALIBRATION_PROBES = 129;

    /// The loader has changed the list of libraries.
    HOOK_LOADED = 1;
    /// The thread is about to exec.
    HOOK_EXEC = 2;
    /// The functions through which a seccomp filter may be installed.
    HOOK_PRCTL = 3;
    HOOK_SYSCALL = 4;
    /// A process is about to record its first event.
    HOOK_FORKED = 5;

    /// The roles of the detoured functions through which unwinders look for call frame information.
    ROLE_FIND_OBJECT = 16;
    ROLE_ITERATE_PHDR = 17;

    /// How many trace sessions of one account can take programs that join by themselves.
    JOIN_SOCKETS = 4;
    /// The fields of the code that `vsinstr` adds, which lie at its start: the distance to the
    /// program's own entry point, and the length of the text after the code.
    ENTRY_DISTANCE = 8;
    ENTRY_TEXT_LENGTH = 16;
    ENTRY_START = 24;
}
