/* What the heap's hooks share. The constants come from layout.rs. */
#pragma once
#include "../agent.h"

/* The fields of a desk that the fast paths use. */
#define DESK_THREAD 0
#define DESK_EPOCH 8
#define DESK_INSIDE 16
#define DESK_COUNTDOWN 24
#define DESK_LATEST 32

#ifndef __ASSEMBLER__
#define HIDDEN __attribute__((visibility("hidden")))

/* A thread's state, beside its seat. */
struct desk {
    u64 thread, epoch;
    u64 inside;    /* Where on the stack the allocator was entered, while it runs. */
    u64 countdown; /* The bytes until the next sample. */
    u64 latest;    /* The block that the thread allocated last. */
    u64 random;
    u64 low, high; /* The part of its stack that is known to be readable. */
};
_Static_assert(sizeof(struct desk) == SEAT_SIZE, "the fast paths rely on this layout");

/* A call of a detoured function, as detours.S lays it out on the stack. */
struct call {
    u64 arguments[6];
    u64 result, fp, original, r11, return_address;
};

/* A stack as a message tells it. */
struct stack {
    u64 hash;   /* 0 if it has no rules up to its root. */
    u64 parcel; /* One more than the number of the parcel that holds it, if any does. */
};

HIDDEN volatile struct seat *prepare(u64 thread);
HIDDEN volatile struct seat *find_seat(u64 thread);
HIDDEN struct stack take_stack(struct desk *desk, const struct call *call);

static inline volatile u64 *sent(u64 hash) { return shared(SENT) + (hash >> (64 - SENT_BITS)); }
#endif
