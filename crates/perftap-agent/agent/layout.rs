// The memory that the agent and perftap share a view of. Both sides are compiled from this file.
// Places are in bytes, and every field is a 64-bit word.

constants! {
    /// The agent's code starts its reservation. These are its ways in.
    PROBE_ENTRY = 0;
    HOOK_ENTRY = 16;
    /// For the detours of memory mode: any function, one like `malloc`, and one like `free`.
    DETOUR_ENTRIES = 128;
    DETOUR_ENTRY_SIZE = 8;

    /// Private state, which a forked child inherits.
    STATE = 0x4000;
    /// Set once the process has begun to confine itself with seccomp.
    STATE_CONFINED = 0;
    /// A word for perftap's own use.
    STATE_SCRATCH = 8;
    /// The regions of trampolines that have been mapped: their count, then each start and length.
    STATE_REGIONS = 64;

    /// The private table that leads from a thread pointer to a ring. A forked child finds it empty.
    TABLE = 0x8000;
    TABLE_BITS = 13;
    SEAT_SIZE = 64;

    /// The memory that is shared with perftap, and with forked children.
    ARENA = PRIVATE_END;
    /// The pid of the perftap that reads it; 0 once that has detached.
    ARENA_OWNER = 0;
    /// How many ticks a thread waits for perftap.
    ARENA_PATIENCE = 8;
    /// Set where no kernel tells perftap of forks.
    ARENA_ANNOUNCES_FORKS = 16;
    /// Set while the other processes of an attach are being patched. Only the hooks work then.
    ARENA_IS_MUTE = 24;
    /// The tick at which perftap was last seen alive.
    ARENA_HEARTBEAT = 64;
    /// The last ticket that a thread drew.
    ARENA_TICKETS = 128;
    /// How many slots are taken, and one more than the highest that ever was.
    ARENA_TAKEN = 136;
    ARENA_REACH = 144;
    /// Events of threads that found no slot.
    ARENA_UNSEATED = 152;
    /// The pid of a process that has confined itself.
    ARENA_CONFINED = 160;

    /// Where threads leave requests that they wait for.
    MAILBOXES = 1024;
    MAILBOX_COUNT = 64;
    MAILBOX_SIZE = 32;
    /// The hook in the low byte under a ticket; 0 if free, and the ticket alone while it is filled.
    MAILBOX_REQUEST = 0;
    MAILBOX_PID = 8;
    MAILBOX_TID = 16;
    MAILBOX_ARGUMENT = 24;

    /// One slot for each thread.
    SLOTS = 4096;
    SLOT_COUNT = 4096;
    SLOT_SIZE = 128;
    /// How many events have been reserved.
    SLOT_HEAD = 0;
    /// The ticket of its thread; 0 if free.
    SLOT_OWNER = 8;
    /// The same, once the ids are filled in.
    SLOT_READY = 16;
    SLOT_PID = 24;
    SLOT_TID = 32;
    SLOT_DROPPED = 40;
    /// How many events perftap has taken. It has a cache line to itself.
    SLOT_TAIL = 64;

    /// The slots' rings. Most programs have few threads, so the first slots have the largest.
    RINGS = SLOTS + SLOT_COUNT * SLOT_SIZE;
    EVENT_SIZE = 16;
    LARGE_RINGS = 8;
    LARGE_RING_EVENTS = 1 << 18;
    MEDIUM_RINGS = 64;
    MEDIUM_RING_EVENTS = 1 << 14;
    SMALL_RING_EVENTS = 1 << 10;
    MEDIUM_RINGS_START = RINGS + LARGE_RINGS * LARGE_RING_EVENTS * EVENT_SIZE;
    SMALL_RINGS_START = MEDIUM_RINGS_START + MEDIUM_RINGS * MEDIUM_RING_EVENTS * EVENT_SIZE;
    /// With room for a large ring after the last, so that no mix of two seats leads outside.
    RINGS_END = SMALL_RINGS_START
        + (SLOT_COUNT * SMALL_RING_EVENTS + LARGE_RING_EVENTS) * EVENT_SIZE;
    ARENA_SIZE = HEAP_END;

    /// An event's first word is its tick above a stamp from its index, which shows that it is whole.
    STAMP_BITS = 16;
    STAMP_SHIFT = 10;
    /// Its second is the stack pointer, in words, above the site.
    SITE_BITS = 24;

    /// The sites that the agent reports by itself: a run of probes with nothing between them,
    SITE_CALIBRATE = 0;
    /// the two ends of a wait for room,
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

    /// How many trace sessions of one account can take programs that join by themselves.
    JOIN_SOCKETS = 4;
    /// The fields of the code that `vsinstr` adds, which lie at its start: the distance to the
    /// program's own entry point, and the length of the text after the code.
    ENTRY_DISTANCE = 8;
    ENTRY_TEXT_LENGTH = 16;
    ENTRY_START = 24;
}
