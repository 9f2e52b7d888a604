/* The thread table, a hash table from thread pointer to slot. */
#include "agent.h"

/* The id of an entry that a thread is initializing. */
#define BUSY (~0ul)

/* The offset of the tid in each libc's TCB. glibc's TCB also has a self pointer in its third
 * word. */
#define GLIBC_TID_OFFSET 0x2d0
#define MUSL_TID_OFFSET 0x30

HIDDEN void calibrate(void);

volatile struct thread *thread_entry_at(u64 pointer, u64 distance)
{
    u64 offset = (pointer * GOLDEN_RATIO >> (64 - MAX_THREADS_BITS)) + (distance << THREAD_SIZE_BITS);
    return (volatile struct thread *)at(THREADS + (offset & *at(STATE_THREAD_MASK)));
}

static u32 word_of(u64 pointer, u32 offset) { return pointer ? *(volatile u32 *)(pointer + offset) : 0; }

static u64 key_of(u64 pointer) { return pointer ? pointer : 1; }

static int owns_slot(volatile struct thread *thread, u64 id)
{
    return id && id == *slot_field(thread, SLOT_OWNER);
}

volatile struct thread *find_thread(u64 pointer)
{
    for (u64 distance = 0; distance < MAX_PROBE_DISTANCE; distance++) {
        volatile struct thread *thread = thread_entry_at(pointer, distance);
        if (thread->key == key_of(pointer) && owns_slot(thread, thread->id)
            && thread->tid == word_of(pointer, thread->tid_offset))
            return thread;
    }
    return 0;
}

/* An entry is free once its slot has been freed. So is one with our thread pointer, because its
 * previous thread must have exited. */
static volatile struct thread *claim_entry(u64 pointer)
{
    for (u64 distance = 0; distance < MAX_PROBE_DISTANCE; distance++) {
        volatile struct thread *thread = thread_entry_at(pointer, distance);
        u64 id = thread->id;
        if (id != BUSY && (thread->key == key_of(pointer) || !owns_slot(thread, id))
            && __sync_bool_compare_and_swap(&thread->id, id, BUSY))
            return thread;
    }
    return 0;
}

/* Returns the slot's offset, or 0 if none is free. */
static u64 claim_slot(u64 id)
{
    for (u64 index = 0; index < *at(STATE_SLOT_COUNT); index++) {
        volatile u64 *owner = shared(SLOTS + index * SLOT_SIZE + SLOT_OWNER);
        for (u64 used; (used = *shared(SHARED_SLOTS_USED)) <= index;)
            __sync_bool_compare_and_swap(shared(SHARED_SLOTS_USED), used, index + 1);
        if (!*owner && __sync_bool_compare_and_swap(owner, 0, id))
            return SLOTS + index * SLOT_SIZE;
    }
    *shared(SHARED_IS_FULL) = 1;
    return 0;
}

/* For an unknown libc this returns 0, the offset of a word that never changes. */
static u32 find_tid_offset(u64 pointer, u32 tid)
{
    if (!pointer)
        return 0;
    /* musl's thread list links are the third and fourth words, and both may point to the TCB
     * itself. */
    if (((u64 *)pointer)[2] == pointer && ((u64 *)pointer)[3] != pointer)
        return GLIBC_TID_OFFSET;
    return word_of(pointer, MUSL_TID_OFFSET) == tid ? MUSL_TID_OFFSET : 0;
}

static volatile struct thread *init_entry(u64 pointer)
{
    volatile struct thread *thread = claim_entry(pointer);
    if (!thread)
        return 0;
    u32 pid = syscall0(__NR_getpid), tid = syscall0(__NR_gettid);
    if (tid == pid && *shared(SHARED_REPORTS_FORKS))
        request(HOOK_FORKED, 0);
    u64 id = new_id(pid, tid), slot = claim_slot(id);
    if (!slot) {
        thread->id = 0;
        return 0;
    }
    thread->slot = slot;
    thread->ring = thread->limit = thread->timed_out = thread->is_dropping = 0;
    thread->stack_bottom = thread->stack_top = thread->stack_pages = 0;
    thread->tid_offset = find_tid_offset(pointer, tid);
    thread->tid = word_of(pointer, thread->tid_offset);
    thread->key = key_of(pointer);
    thread->id = id;
    if (!*at(STATE_IS_HEAP) && wait_for_room(thread, CALIBRATION_PROBES) >= CALIBRATION_PROBES)
        calibrate();
    return thread;
}

/* Signals are blocked, so that a handler never sees its thread's entry half initialized. */
volatile struct thread *add_thread(u64 pointer)
{
    u64 mask;
    if (*shared(SHARED_IS_FULL) || !set_signal_mask(~0ul, &mask))
        return 0;
    volatile struct thread *thread = find_thread(pointer);
    if (!thread && is_recording())
        thread = init_entry(pointer);
    set_signal_mask(mask, 0);
    return thread;
}
