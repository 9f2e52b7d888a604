/* What the parts of memory mode share. */
#pragma once
#include "../agent.h"

/* A stack as a message tells it. */
struct stack {
    u64 hash;   /* 0 if it has no rules up to its root. */
    u64 events; /* How many events it fills after the message's own two; 0 if it is not sent. */
};

/* The part of a stack that may be read. */
struct readable {
    u64 end;
    int is_final; /* Whether the stack ends there. */
};

HIDDEN struct stack take_stack(volatile struct thread *thread, const struct call *call);
HIDDEN struct readable readable_from(volatile struct thread *thread, u64 sp);
HIDDEN int extend_readable(struct readable *readable, u64 end);

/* A table that perftap may have replaced by a larger one; or else one that has no entries. */
static inline u64 open_table(u64 field)
{
    u64 allocation = *shared(field);
    return map_allocation(allocation) ? allocation : 0;
}

static inline volatile u64 *sent_entry(u64 hash)
{
    u64 table = open_table(HEAP_SENT);
    return start_of(table) + (hash >> 32 & (2 * mask_of(table) + 1));
}
