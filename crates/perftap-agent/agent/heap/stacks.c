/* Walks the stack by rules that perftap supplies. A rule may be stale and a stack damaged, so no
 * page is read before the kernel has found it readable. */
#include "heap.h"

#define PAGE 4096ul
/* How far a stack may have grown, and how large a frame may be, for the pages between to be tried. */
#define LARGEST_GROWTH (64 * PAGE)
#define LARGEST_FRAME (4096 * PAGE)

struct walk {
    u64 sp, fp, hash, count;
    int is_whole;
};

/* The words that a walk has depended on. While they stay the same, so does the stack. */
#define TRAIL_WORDS (TRAIL_SIZE / 16 - 2)
struct trail {
    const struct call *start;
    u64 seed, hash, count;
    struct { const u64 *place; u64 value; } words[TRAIL_WORDS];
};
_Static_assert(sizeof(struct trail) == TRAIL_SIZE, "the trails would overlap");

/* The kernel reads the set before it finds that the request means nothing. */
static int is_readable(u64 page)
{
    enum { NO_REQUEST = -1, INVALID = -22 };
    return system_call(__NR_rt_sigprocmask, NO_REQUEST, page, 0, sizeof(u64), 0) == INVALID;
}

static __attribute__((noinline)) int reach(struct desk *desk, u64 end)
{
    if (end - desk->high > LARGEST_FRAME)
        return 0;
    while (desk->high < end && is_readable(desk->high))
        desk->high += PAGE;
    return desk->high >= end;
}

static void stand_at(struct desk *desk, u64 place)
{
    if (place < desk->low && desk->low - place <= LARGEST_GROWTH)
        while (place < desk->low && is_readable(desk->low - PAGE))
            desk->low -= PAGE;
    if (place < desk->low || place >= desk->high) {
        desk->low = place / PAGE * PAGE;
        desk->high = desk->low + PAGE;
    }
}

static inline u64 rule_for(u64 address)
{
    for (u64 probe = 0; probe < RULE_PROBES; probe++) {
        volatile u64 *entry = shared(RULES) + 2 * ((address + probe) % RULE_COUNT);
        u64 found = entry[0];
        if (__builtin_expect(found == address, 1))
            return entry[1];
        if (!found)
            break;
    }
    return RULE_COMPLEX;
}

static inline u64 depend_on(const u64 *place, struct trail *trail, u64 *count)
{
    if (trail && (*count)++ < TRAIL_WORDS)
        trail->words[*count - 1].place = place, trail->words[*count - 1].value = *place;
    return *place;
}

static inline __attribute__((always_inline)) struct walk
walk(struct desk *desk, const struct call *call, volatile u64 *frames, struct trail *trail)
{
    static const u64 unknown = 0;
    const u64 *fp = &call->fp;
    u64 seed = *shared(HEAP_SEED), hash = seed, count = 0, words = 0, rule;
    u64 address = depend_on(&call->return_address, trail, &words), sp = (u64)(call + 1);
    for (;;) {
        if (frames)
            frames[count] = address;
        count++;
        hash = (hash ^ address) * SEAT_HASH;
        hash ^= hash >> 32;
        rule = rule_for(address);
        u64 next = sp + (u32)rule;
        if (__builtin_expect(rule & (RULE_ROOT | RULE_COMPLEX | RULE_FROM_FP), 0)) {
            if (rule & (RULE_ROOT | RULE_COMPLEX))
                break;
            next = depend_on(fp, trail, &words) + (u32)rule;
        }
        if (next < sp + 8 || count == MOST_FRAMES || (next > desk->high && !reach(desk, next)))
            break;
        if (rule & RULE_FP_SAVED) {
            u64 place = next + (short)(rule >> 32);
            if (place < sp || place > next - 8)
                break;
            fp = (u64 *)place;
        } else if (rule & RULE_FP_LOST) {
            fp = &unknown;
        }
        sp = next;
        address = depend_on((u64 *)sp - 1, trail, &words);
    }
    if (trail) {
        trail->start = rule & RULE_ROOT && words <= TRAIL_WORDS ? call : 0;
        trail->seed = seed, trail->hash = hash | 1, trail->count = words;
    }
    return (struct walk){sp, *fp, hash | 1, count, (rule & RULE_ROOT) != 0};
}

static u64 take_parcel(void)
{
    for (u64 since = ticks();; nap()) {
        for (u64 index = 0; index < PARCEL_COUNT; index++) {
            volatile u64 *flag = shared(PARCEL_FLAGS) + index;
            if (!*flag && __sync_bool_compare_and_swap(flag, 0, 1)) {
                *shared(HEAP_STARVED) = 0;
                return index + 1;
            }
        }
        if (*shared(HEAP_STARVED) || !is_perftap_alive() || is_overdue(since)) {
            *shared(HEAP_STARVED) = 1;
            return 0;
        }
    }
}

/* The kernel does the copying, since nobody knows where the stack ends. */
static u64 copy_stack(u64 thread, u64 sp, volatile u64 *into, u64 room)
{
    /* The C libraries keep a thread's block just above its stack. */
    u64 length = thread > sp && thread - sp < room ? thread - sp : room;
    u64 local[] = {(u64)into, length}, remote[] = {sp, length};
    long copied = system_call(__NR_process_vm_readv, ask_kernel(__NR_gettid), (long)local, 1, (long)remote, 1);
    return copied < 0 ? 0 : copied;
}

static __attribute__((noinline)) struct stack pack(struct desk *desk, const struct call *call)
{
    u64 number = take_parcel();
    if (!number)
        return (struct stack){0, 0};
    u64 parcel = PARCELS + (number - 1) * PARCEL_SIZE;
    struct walk found = walk(desk, call, shared(parcel + PARCEL_FRAMES), 0);
    u64 used = PARCEL_FRAMES + 8 * found.count;
    *shared(parcel + PARCEL_FRAME_COUNT) = found.count;
    *shared(parcel + PARCEL_IS_WHOLE) = found.is_whole;
    *shared(parcel + PARCEL_SP) = found.sp;
    *shared(parcel + PARCEL_FP) = found.fp;
    *shared(parcel + PARCEL_BYTE_COUNT) =
        found.is_whole ? 0 : copy_stack(desk->thread, found.sp, shared(parcel + used), PARCEL_SIZE - used);
    return (struct stack){found.is_whole ? found.hash : 0, number};
}

/* It reads what a walk would, in the same order, but need not wait for one rule to find the next. */
static int is_retraced(const struct trail *trail, const struct desk *desk, const struct call *call)
{
    if (trail->start != call || trail->seed != *shared(HEAP_SEED)
        || (u64)trail->words[trail->count - 1].place >= desk->high)
        return 0;
    for (u64 index = 0; index < trail->count; index++)
        if (*trail->words[index].place != trail->words[index].value)
            return 0;
    return 1;
}

struct stack take_stack(struct desk *desk, const struct call *call)
{
    stand_at(desk, (u64)&call->return_address);
    struct trail *trail = (struct trail *)at(TRAILS) + ((desk - (struct desk *)at(DESKS)) << TRAIL_BITS)
        + ((call->return_address + (u64)call) * SEAT_HASH >> (64 - TRAIL_BITS));
    int is_whole = is_retraced(trail, desk, call) || walk(desk, call, 0, trail).is_whole;
    return is_whole && *sent(trail->hash) == trail->hash ? (struct stack){trail->hash, 0} : pack(desk, call);
}
