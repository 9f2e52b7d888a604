/* Declarations shared by all parts of the agent. The constants come from layout.rs.
 *
 * Any of this code may be interrupted by a signal handler that re-enters it, or that switches to
 * another coroutine and resumes it after a detach. Other processes can write to the shared memory,
 * so every offset read from it is checked. Each system call made here must be listed in
 * src/inject/safety.rs. */
#pragma once

/* Offsets of the `struct thread` fields that the assembly fast paths use. */
#define THREAD_KEY 0
#define THREAD_ID 8
#define THREAD_TID_OFFSET 16
#define THREAD_TID 20
#define THREAD_SLOT 24
#define THREAD_RING 32
#define THREAD_LIMIT 40
#define THREAD_EPOCH 72
#define THREAD_COUNTDOWN 88
#define THREAD_LAST_BLOCK 96

#define GOLDEN_RATIO 0x9e3779b97f4a7c15
#define RED_ZONE 128

#ifndef __ASSEMBLER__
#include "system.h"

#define HIDDEN __attribute__((visibility("hidden")))

/* An entry of the thread table. */
struct thread {
    u64 key;        /* The thread pointer, or 1 while the thread has none. */
    u64 id;         /* The entry is valid while its slot's owner equals this. */
    u32 tid_offset; /* The offset of libc's copy of the tid from the thread pointer, */
    u32 tid;        /* and its value, because a new thread may reuse a thread pointer. */
    u64 slot;       /* An offset into the shared memory. */
    u64 ring;       /* A pool allocation that this process has mapped. */
    u64 limit;      /* The ring has room until the head reaches this. */
    u64 timed_out;  /* 1 + the ring's tail when a wait for room last timed out. */
    unsigned short is_dropping;
    unsigned short messages_in_flight; /* Memory mode: messages being written, over all coroutines. */
    u32 stack_pages; /* Memory mode: how many pages below `stack_top` are known to be readable. */

    /* The allocator state, for memory mode. */
    u64 heap_key, epoch;
    u64 allocator_frame; /* The stack address of the allocator call in progress, or 0. */
    u64 countdown;       /* The bytes until the next sample. */
    u64 last_block;      /* The block that the thread allocated last. */
    u64 random;

    u64 stack_bottom, stack_top; /* The thread's original stack; 0 until it is needed. */
};
_Static_assert(sizeof(struct thread) == 1 << THREAD_SIZE_BITS, "the fast paths rely on this layout");
_Static_assert(__builtin_offsetof(struct thread, allocator_frame) == THREAD_ALLOCATOR_FRAME, "likewise");
_Static_assert(__builtin_offsetof(struct thread, messages_in_flight) == THREAD_MESSAGES_IN_FLIGHT,
               "perftap reads it");

/* A call of a detoured function, as probes.S lays it out on the stack. */
struct call {
    u64 arguments[6];
    u64 result, fp, original, r11, return_address;
};

/* The four bytes before the original code hold the function's role and argument indices. */
static inline const unsigned char *signature_of(const struct call *call)
{
    return (const unsigned char *)call->original - 4;
}

extern char base[] HIDDEN;

/* threads.c */
HIDDEN volatile struct thread *thread_entry_at(u64 pointer, u64 distance);
HIDDEN volatile struct thread *find_thread(u64 pointer);
HIDDEN volatile struct thread *add_thread(u64 pointer);
#define MAX_PROBE_DISTANCE 32

/* rings.c */
HIDDEN volatile struct thread *prepare_ring(u64 pointer);
HIDDEN u64 wait_for_room(volatile struct thread *thread, u64 events);
HIDDEN int extend_shared(u64 end);
HIDDEN void mark_wait(u64 site);

HIDDEN void request(u64 kind, u64 argument);
HIDDEN int handle_unwinder_call(struct call *call);
HIDDEN int run_allocator(struct call *call);

static inline volatile u64 *at(u64 offset)
{
    char *start = base;
    /* Hides `base` from the compiler, which would treat the access as out of bounds. */
    __asm__("" : "+r"(start));
    return (volatile u64 *)(start + offset);
}

static inline volatile u64 *shared(u64 offset) { return at(SHARED + offset); }

static inline volatile u64 *slot_field(volatile struct thread *thread, u64 field)
{
    return shared(thread->slot + field);
}

/* The start of a pool allocation, and the index mask for its 16-byte units. */
static inline volatile u64 *start_of(u64 allocation) { return shared(allocation >> 32); }
static inline u64 mask_of(u64 allocation) { return (u32)allocation; }

/* Extends this process's mapping to cover an allocation. Returns whether it succeeded. */
static inline int map_allocation(u64 allocation)
{
    u64 end = (allocation >> 32) + 16 * (mask_of(allocation) + 1);
    return end <= *at(STATE_SHARED_SIZE) || extend_shared(end);
}

static inline u64 thread_pointer(void)
{
    u64 pointer;
    __asm__ volatile("rdfsbase %0" : "=r"(pointer));
    return pointer;
}

static inline u64 new_id(u64 pid, u64 tid)
{
    u64 sequence = __sync_add_and_fetch(shared(SHARED_SEQUENCE), 1) << ID_SEQUENCE_SHIFT;
    return pid << ID_PID_SHIFT | tid << ID_TID_SHIFT | sequence % (1 << ID_TID_SHIFT);
}

static inline int is_recording(void) { return *shared(SHARED_OWNER) && !*at(STATE_DISABLED); }

static inline int has_timed_out(u64 since) { return (long)(rdtsc() - since) > (long)*shared(SHARED_TIMEOUT); }

static inline void sleep_briefly(void)
{
    struct timespec delay = {0, 100000};
    syscall5(__NR_clock_nanosleep, 1 /* CLOCK_MONOTONIC */, 0, (long)&delay, 0, 0);
}

/* Returns whether it succeeded. */
static inline int set_signal_mask(u64 mask, u64 *before)
{
    return !syscall5(__NR_rt_sigprocmask, 2 /* SIG_SETMASK */, (long)&mask, (long)before, sizeof mask, 0);
}

/* rt_sigprocmask copies the set before it validates `how`, so it fails with EFAULT for an
 * unreadable address and with EINVAL otherwise. */
static inline int is_readable(u64 address)
{
    enum { INVALID_HOW = -1, EINVAL = 22 };
    return syscall5(__NR_rt_sigprocmask, INVALID_HOW, address, 0, sizeof(u64), 0) == -EINVAL;
}
#endif
