/* What the parts of the agent share. The constants come from layout.rs.
 *
 * Any of this code may be interrupted by a signal whose handler runs it again. Other processes can
 * write to the arena, so no address is ever taken from there. Each system call that is made here must
 * be listed in src/inject/safety.rs. */
#pragma once

/* The fields of a seat: a thread's entry in the private table. */
#define SEAT_KEY 0        /* The thread pointer, or 1 while the thread has none. */
#define SEAT_TICKET 8     /* The seat is good while its slot's owner equals this. */
#define SEAT_TID_PLACE 16 /* Where, from the thread pointer, the C library keeps the thread's id, */
#define SEAT_TID 20       /* and what was there. A new thread may reuse an old one's pointer. */
#define SEAT_SLOT 24      /* From the start of the arena, as is the ring. */
#define SEAT_RING 32
#define SEAT_MASK 40
#define SEAT_LIMIT 48 /* Up to this head there is room. */

#define SEAT_HASH 0x9e3779b97f4a7c15
#define RED_ZONE 128

#ifndef __ASSEMBLER__
#include "system.h"

struct seat {
    u64 key, ticket;
    u32 tid_place, tid;
    u64 slot, ring, mask, limit;
    u64 is_dropping;
};
_Static_assert(sizeof(struct seat) == SEAT_SIZE, "the probe relies on this layout");

extern char base[] __attribute__((visibility("hidden")));

void request(u64 kind, u64 argument) __attribute__((visibility("hidden")));

static inline volatile u64 *at(u64 place)
{
    char *start = base;
    /* Or the compiler would take `base` for an array that the place lies outside of. */
    __asm__("" : "+r"(start));
    return (volatile u64 *)(start + place);
}

static inline volatile u64 *shared(u64 place) { return at(ARENA + place); }

static inline int is_recording(void) { return *shared(ARENA_OWNER) && !*at(STATE + STATE_CONFINED); }

static inline u64 draw_ticket(void) { return __sync_add_and_fetch(shared(ARENA_TICKETS), 1); }

static inline int is_overdue(u64 since)
{
    return (long)(ticks() - since) > (long)*shared(ARENA_PATIENCE);
}

static inline int is_perftap_alive(void)
{
    return is_recording() && !is_overdue(*shared(ARENA_HEARTBEAT));
}

static inline void nap(void)
{
    struct time moment = {0, 100000};
    system_call(__NR_clock_nanosleep, 1 /* CLOCK_MONOTONIC */, 0, (long)&moment, 0, 0);
}
#endif
