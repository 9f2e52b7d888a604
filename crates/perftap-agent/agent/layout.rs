// The agent's memory layout. Both the agent and perftap are compiled from this file. Offsets are in
// bytes, and every field is a 64-bit word.
//
// Each area is at a fixed offset from the agent's code, and only its used part is mapped.

constants! {
    /// x86-64's page size, which is also the unit in which code is patched.
    PAGE = 4096;

    /// The entry points, at the start of the code.
    PROBE_ENTRY = 0;
    HOOK_ENTRY = 8;
    /// For detours: of any function, of one like `malloc`, and of one like `free`.
    DETOUR_ENTRY = 16;
    MALLOC_ENTRY = 24;
    FREE_ENTRY = 32;
    /// Makes the system calls in `BATCH`.
    BATCH_ENTRY = 40;
    /// The eight functions for CPython's allocator tables.
    TABLE_ENTRIES = 128;
    TABLE_ENTRY_SIZE = 64;

    /// Private state, which a forked child inherits.
    STATE = 0x8000;
    /// Set by a detach, or when the process starts to install a seccomp filter.
    STATE_DISABLED = STATE;
    /// The value of `STATE_DISABLED` once the patches have been removed too.
    RESTORED = 2;
    /// For perftap's own use.
    STATE_SCRATCH = STATE + 8;
    /// The size of the thread table minus that of one entry.
    STATE_THREAD_MASK = STATE + 16;
    STATE_SLOT_COUNT = STATE + 24;
    /// How much of the shared memory this process has mapped.
    STATE_SHARED_SIZE = STATE + 32;
    /// How much of that must stay mapped, because a preempted coroutine may still use it.
    STATE_SHARED_KEPT = STATE + 40;
    /// Set in memory mode, whose rings hold no marker events.
    STATE_IS_HEAP = STATE + 48;
    /// The start of memory mode's fields.
    STATE_HEAP = STATE + 56;
    BATCH_COUNT = STATE + 128;
    BATCH_PROGRESS = STATE + 136;
    /// Values of `BATCH_PROGRESS`: the calls have been made; the signal mask is restored; the
    /// thread timed out waiting for perftap.
    BATCH_CALLS_DONE = 1;
    BATCH_FINISHED = 2;
    BATCH_TIMED_OUT = 3;
    /// Set permanently if a thread was inside a detoured `operator new` when its entry was cleared.
    /// We cannot see when it returns, and it may leave by an exception.
    STATE_NEEDS_UNWINDER = STATE + 152;
    /// Set permanently if a message was being written at that time: its coroutine may resume and
    /// use any ring.
    STATE_NEEDS_POOL = STATE + 160;
    /// The addresses of CPython's two allocator tables, and the eight functions that they had.
    STATE_TABLES = STATE + 168;
    STATE_TABLE_FUNCTIONS = STATE + 184;
    /// The addresses of the trampoline regions.
    REGION_COUNT = STATE + 144;
    REGIONS = STATE + 256;
    MAX_REGIONS = 2016;
    /// For each system call: its number, which the result replaces, and six arguments.
    BATCH = REGIONS + 8 * MAX_REGIONS;
    MAX_BATCH = 146;
    STATE_END = BATCH + 0x2000;

    /// A region's header: the addresses of the five entry points above, the offsets of its
    /// `.eh_frame_hdr` and patch table, the number of patches, its size, and a hash of its
    /// contents.
    REGION_EH_FRAME_HDR = 40;
    REGION_PATCHES = 48;
    REGION_PATCH_COUNT = 56;
    REGION_SIZE = 64;
    REGION_HASH = 72;
    REGION_HEADER_SIZE = 128;

    /// The private hash table from thread pointers to slots. It is wiped on fork.
    THREADS = 0x10000;
    THREAD_SIZE_BITS = 7;
    MAX_THREADS_BITS = 20;
    /// Fields of an entry: the thread pointer that its allocator state is for, and the address of
    /// the allocator's frame while that runs.
    THREAD_HEAP_KEY = 64;
    THREAD_ALLOCATOR_FRAME = 80;
    /// 16 bits: how many messages of memory mode are being written.
    THREAD_MESSAGES_IN_FLIGHT = 58;

    /// The memory shared with perftap and with forked children. The offsets below are relative to
    /// its start. Its first bytes are a dummy slot and ring for threads whose entry a detach has
    /// cleared.
    SHARED = 16 << 20;
    /// The pid of the perftap that reads it; 0 after a detach.
    SHARED_OWNER = 128;
    /// How many TSC ticks a thread waits for perftap.
    SHARED_TIMEOUT = 136;
    /// Set if perftap gets no fork events from the kernel, so that the agent must report forks.
    SHARED_REPORTS_FORKS = 144;
    /// Set while the other processes of an attach are being patched. Only the hooks work then.
    SHARED_IS_PAUSED = 152;
    /// One more than the highest slot that was ever taken.
    SHARED_SLOTS_USED = 160;
    /// The TSC value at perftap's last heartbeat.
    SHARED_HEARTBEAT = 192;
    /// The counter for the sequence numbers in ids.
    SHARED_SEQUENCE = 256;
    /// Set by a thread that found no free slot, until perftap sees one.
    SHARED_IS_FULL = 264;
    /// The number of events that such threads have dropped.
    SHARED_DROPPED = 272;
    /// The pid of a process that has entered a sandbox.
    SHARED_SANDBOXED_PID = 280;
    /// The start of memory mode's fields.
    SHARED_HEAP = 320;

    /// An id packs a pid, a tid, a sequence number, and four bits for a request's kind. One atomic
    /// write claims a slot and records its owner, so a killed thread never leaves one half claimed.
    ID_PID_SHIFT = 42;
    ID_TID_SHIFT = 20;
    ID_SEQUENCE_SHIFT = 4;

    /// Threads post synchronous requests to perftap here.
    MAILBOXES = 1024;
    MAILBOX_COUNT = 64;
    MAILBOX_SIZE = 16;
    /// 0 if free. The id has no kind while the argument is being written.
    MAILBOX_ID = 0;
    MAILBOX_ARGUMENT = 8;

    /// One slot per thread. The pool follows the slots, and perftap allocates rings and tables from
    /// it. An allocation is encoded as `offset << 32 | (size / 16 - 1)`.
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
    /// The number of events that the thread needs room for. perftap clears it when it has answered.
    SLOT_WANTED = 32;
    /// An offered ring that the process could not map.
    SLOT_REFUSED_RING = 40;
    /// In memory mode, the interpreter's state that the thread had last. It is checked before use.
    SLOT_THREAD_STATE = 48;
    /// The cache line that perftap writes: the number of events consumed, and the ring that the
    /// thread should switch to once the current one is empty.
    SLOT_TAIL = 64;
    SLOT_OFFERED_RING = 72;

    EVENT_SIZE = 16;
    /// Headroom for the markers around a wait, and for signal handlers that run between a probe's
    /// check for room and its write.
    SPARE_EVENTS = 64;
    /// How many events ahead a ring's writer and reader fetch its cache lines.
    PREFETCH_DISTANCE = 64;
    /// An event's first word is `tsc << STAMP_BITS | stamp`. The stamp is derived from the event's
    /// index, and shows that the event is completely written.
    STAMP_BITS = 16;
    /// Every ring has at least `1 << STAMP_SHIFT` events, so the stamp changes on each wrap-around.
    STAMP_SHIFT = 10;
    /// Its second word is `rsp / 8 << SITE_BITS | site`.
    SITE_BITS = 24;

    /// The sites that the agent itself reports: back-to-back probes for calibration,
    SITE_CALIBRATE = 0;
    /// the start and the end of a wait for perftap,
    SITE_STALLED = 1;
    SITE_RESUMED = 2;
    /// and the end of a period in which events were dropped.
    SITE_LOST = 3;
    /// A function is about to return.
    SITE_EXIT = 4;
    /// Control is back in a function after a call or an exception, so all deeper calls have ended.
    SITE_RETURN_POINT = 5;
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
    /// The .NET profiler library has a request.
    HOOK_ASSEMBLY = 6;

    /// That library's link: the address of the agent, and the pid of the perftap that gave it.
    LINK_AGENT = 0;
    LINK_OWNER = 8;
    /// The fields of its request. The answer is twice the question, plus 1 for yes.
    REQUEST_QUESTION = 0;
    REQUEST_ANSWER = 8;
    REQUEST_DATA = 16;
    REQUEST_SIZE = 24;
    REQUEST_SITES = 32;
    REQUEST_ROWS = 40;
    /// Whether to trace anything in the process; anything in the assembly at a path; and which of its
    /// listed methods.
    QUESTION_START = 1;
    QUESTION_ASSEMBLY = 2;
    QUESTION_METHODS = 3;

    /// The roles of the detoured functions that unwinders call to find CFI.
    ROLE_FIND_OBJECT = 16;
    ROLE_ITERATE_PHDR = 17;

    /// How many trace sessions of one user can accept join requests.
    JOIN_SOCKETS = 4;
    /// The header of the code that `vsinstr` adds: the displacement to the program's original entry
    /// point, and the length of the text after the code.
    ENTRY_DISPLACEMENT = 8;
    ENTRY_TEXT_LENGTH = 16;
    ENTRY_START = 24;
}
