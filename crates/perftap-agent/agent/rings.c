/* Gives each thread a ring, and waits for room in it: the probe's slow path. */
#include "agent.h"

#define SEATS (1ul << TABLE_BITS)
#define FARTHEST_SEAT 32
/* As a seat's ticket: a thread is filling it in. */
#define BUSY (~0ul)
/* Kept free for the marks around a wait, and for signal handlers that run between a probe's check
 * for room and its write. */
#define SPARE_EVENTS 64

/* Where the C libraries keep a thread's id. glibc's block has its own address in its third word too. */
#define GLIBC_TID_PLACE 0x2d0
#define MUSL_TID_PLACE 0x30

void calibrate(void) __attribute__((visibility("hidden")));

static volatile struct seat *seat_near(u64 thread, u64 distance)
{
    u64 index = (thread * SEAT_HASH >> (64 - TABLE_BITS)) + distance;
    return (volatile struct seat *)at(TABLE) + index % SEATS;
}

static u32 word_of(u64 thread, u32 place) { return thread ? *(volatile u32 *)(thread + place) : 0; }

static u64 key_of(u64 thread) { return thread ? thread : 1; }

static int holds_slot(volatile struct seat *seat, u64 ticket)
{
    return ticket && ticket == *shared(seat->slot + SLOT_OWNER);
}

volatile struct seat *find_seat(u64 thread)
{
    for (u64 distance = 0; distance < FARTHEST_SEAT; distance++) {
        volatile struct seat *seat = seat_near(thread, distance);
        if (seat->key == key_of(thread) && holds_slot(seat, seat->ticket)
            && seat->tid == word_of(thread, seat->tid_place))
            return seat;
    }
    return 0;
}

/* A seat is free once its slot is gone, or its thread: which it is if we have its thread pointer. */
static volatile struct seat *take_seat(u64 thread)
{
    for (u64 distance = 0; distance < FARTHEST_SEAT; distance++) {
        volatile struct seat *seat = seat_near(thread, distance);
        u64 ticket = seat->ticket;
        if (ticket != BUSY && (seat->key == key_of(thread) || !holds_slot(seat, ticket))
            && __sync_bool_compare_and_swap(&seat->ticket, ticket, BUSY))
            return seat;
    }
    return 0;
}

static u64 take_slot(u64 ticket)
{
    u64 index = 0;
    for (; index < SLOT_COUNT; index++) {
        volatile u64 *owner = shared(SLOTS + index * SLOT_SIZE + SLOT_OWNER);
        if (!*owner && __sync_bool_compare_and_swap(owner, 0, ticket)) {
            __sync_add_and_fetch(shared(ARENA_TAKEN), 1);
            for (u64 reach; (reach = *shared(ARENA_REACH)) <= index;)
                __sync_bool_compare_and_swap(shared(ARENA_REACH), reach, index + 1);
            break;
        }
    }
    return index;
}

static void give_ring(volatile struct seat *seat, u64 index)
{
    u64 start = RINGS, events = LARGE_RING_EVENTS, first = 0;
    if (index >= LARGE_RINGS + MEDIUM_RINGS)
        start = SMALL_RINGS_START, events = SMALL_RING_EVENTS, first = LARGE_RINGS + MEDIUM_RINGS;
    else if (index >= LARGE_RINGS)
        start = MEDIUM_RINGS_START, events = MEDIUM_RING_EVENTS, first = LARGE_RINGS;
    seat->slot = SLOTS + index * SLOT_SIZE;
    seat->ring = start + (index - first) * events * EVENT_SIZE;
    seat->mask = events - 1;
    seat->limit = seat->is_dropping = 0;
}

/* With an unknown C library this is the first word, which never changes. */
static u32 find_tid_place(u64 thread, u32 tid)
{
    if (!thread)
        return 0;
    /* musl's list of threads begins at the third word, and both its links may point back. */
    if (((u64 *)thread)[2] == thread && ((u64 *)thread)[3] != thread)
        return GLIBC_TID_PLACE;
    return word_of(thread, MUSL_TID_PLACE) == tid ? MUSL_TID_PLACE : 0;
}

static volatile struct seat *sit_down(u64 thread)
{
    volatile struct seat *seat = take_seat(thread);
    if (!seat)
        return 0;
    u64 ticket = draw_ticket(), index = take_slot(ticket);
    if (index == SLOT_COUNT) {
        seat->ticket = 0;
        return 0;
    }
    u32 pid = ask_kernel(__NR_getpid), tid = ask_kernel(__NR_gettid);
    if (tid == pid && *shared(ARENA_ANNOUNCES_FORKS))
        request(HOOK_FORKED, 0);
    give_ring(seat, index);
    seat->tid_place = find_tid_place(thread, tid);
    seat->tid = word_of(thread, seat->tid_place);
    seat->key = key_of(thread);
    seat->ticket = ticket;
    *shared(seat->slot + SLOT_PID) = pid;
    *shared(seat->slot + SLOT_TID) = tid;
    *shared(seat->slot + SLOT_READY) = ticket;
    calibrate();
    return seat;
}

/* Signals are held back, so that a handler never finds its thread's seat half filled in. */
static volatile struct seat *seat_new_thread(u64 thread)
{
    enum { SET_MASK = 2 };
    u64 all = ~0ul, before;
    if (*shared(ARENA_TAKEN) >= SLOT_COUNT
        || system_call(__NR_rt_sigprocmask, SET_MASK, (long)&all, (long)&before, sizeof all, 0))
        return 0;
    volatile struct seat *seat = find_seat(thread);
    if (!seat)
        seat = sit_down(thread);
    system_call(__NR_rt_sigprocmask, SET_MASK, (long)&before, 0, sizeof before, 0);
    return seat;
}

static void mark(volatile struct seat *seat, u64 site)
{
    u64 index = __sync_fetch_and_add(shared(seat->slot + SLOT_HEAD), 1);
    volatile u64 *event = shared(seat->ring + (index & seat->mask) * EVENT_SIZE);
    event[1] = site;
    event[0] = ticks() << STAMP_BITS | (index >> STAMP_SHIFT) % (1 << STAMP_BITS);
}

static u64 limit_of(volatile struct seat *seat)
{
    return *shared(seat->slot + SLOT_TAIL) + seat->mask - SPARE_EVENTS;
}

static int has_room(volatile struct seat *seat)
{
    return *shared(seat->slot + SLOT_HEAD) < limit_of(seat);
}

/* The seat whose ring takes the thread's next event, or null if that is dropped. */
volatile struct seat *prepare(u64 thread)
{
    if (!is_recording() || *shared(ARENA_IS_MUTE))
        return 0;
    volatile struct seat *seat = find_seat(thread);
    if (!seat && !(seat = seat_new_thread(thread))) {
        __sync_add_and_fetch(shared(ARENA_UNSEATED), 1);
        return 0;
    }
    if (!has_room(seat) && !seat->is_dropping) {
        mark(seat, SITE_STALLED);
        for (u64 since = ticks(); !has_room(seat) && !is_overdue(since) && is_recording();)
            nap();
        if (has_room(seat))
            mark(seat, SITE_RESUMED);
    }
    if (!has_room(seat)) {
        seat->limit = 0;
        seat->is_dropping = 1;
        ++*shared(seat->slot + SLOT_DROPPED);
        return 0;
    }
    if (seat->is_dropping) {
        seat->is_dropping = 0;
        mark(seat, SITE_LOST);
    }
    seat->limit = limit_of(seat);
    return seat;
}

/* Marks a wait for perftap in the ring of a thread that has one, so that no function is charged. */
void mark_wait(u64 site)
{
    u64 thread;
    __asm__("rdfsbase %0" : "=r"(thread));
    volatile struct seat *seat = find_seat(thread);
    if (seat && !seat->is_dropping && has_room(seat))
        mark(seat, site);
}
