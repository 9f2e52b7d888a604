/* Runs the allocator's functions, and reports what they did.
 *
 * A block's end is reported before the allocator gets it back, and its birth before the program gets
 * it. So whatever two threads do with one address, their messages are in order of time. */
#include "heap.h"

enum { ANONYMOUS = 0x20, FIXED = 0x10, REMAP_KEEPS_OLD = 4 };
/* In a byte of the sieve: its bucket has overflowed, so any address may be a sampled one. */
#define CROWDED 0x80
/* A call from this little above the last entry shows that a `longjmp` has left the allocator. */
#define SAME_STACK (1ul << 20)

typedef u64 function(u64, u64, u64, u64, u64, u64);

/* An exponentially distributed number of bytes, so that each byte has the same chance. */
static u64 draw_distance(struct desk *desk, u64 interval)
{
    enum { BITS = 20, LN_2 = 726817 };
    u64 mixed = desk->random += SEAT_HASH;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb | 1;
    /* Its binary logarithm: each squaring of the mantissa gives one more bit. */
    u64 zeros = __builtin_clzl(mixed), mantissa = mixed << zeros >> 32, logarithm = (zeros + 1) << BITS;
    for (u64 bit = 1 << (BITS - 1); bit; bit >>= 1) {
        mantissa = mantissa * mantissa >> 31;
        if (mantissa >> 32)
            mantissa >>= 1, logarithm -= bit;
    }
    return interval <= 1 ? 0 : ((logarithm * LN_2 >> BITS) * interval >> BITS) + 1;
}

static int is_sampled(struct desk *desk, u64 size)
{
    u64 interval = *shared(HEAP_INTERVAL);
    size += !size;
    if (size < desk->countdown) {
        desk->countdown -= size;
        return 0;
    }
    desk->countdown = interval > 1 ? draw_distance(desk, interval) : 0;
    return 1;
}

static u64 sieve_index(u64 block) { return block * SEAT_HASH >> (64 - SIEVE_BITS); }

/* Replaces an address in its bucket, and counts that in the sieve. */
static int exchange(u64 block, u64 old, u64 new, int change)
{
    volatile u64 *bucket = at(BUCKETS) + sieve_index(block) / 4 * BUCKET_WORDS;
    for (int index = 0; index < BUCKET_WORDS; index++)
        if (bucket[index] == old && __sync_bool_compare_and_swap(bucket + index, old, new)) {
            __sync_fetch_and_add((volatile char *)at(SIEVE) + sieve_index(block), change);
            return 1;
        }
    return 0;
}

static void remember(u64 block)
{
    if (*shared(HEAP_INTERVAL) > 1 && !exchange(block, 0, block, 1))
        __sync_fetch_and_or((volatile char *)at(SIEVE) + sieve_index(block), CROWDED);
}

/* Whether the block may have been reported. */
static int forget(u64 block)
{
    if (!block || *shared(HEAP_INTERVAL) == 1)
        return block != 0;
    char count = ((volatile char *)at(SIEVE))[sieve_index(block)];
    return count && (exchange(block, block, 0, -1) || count & CROWDED);
}

/* With `call`, the message has its stack. */
static void report(struct desk *desk, u64 kind, u64 detail, u64 address, u64 size, const struct call *call)
{
    volatile struct seat *seat = (volatile struct seat *)((char *)desk - (DESKS - TABLE));
    int is_ready = seat->ticket == *shared(seat->slot + SLOT_OWNER) && seat->key == desk->thread
        && desk->thread > 1 && seat->tid == *(volatile u32 *)(desk->thread + seat->tid_place)
        && *shared(seat->slot + SLOT_HEAD) < seat->limit && is_recording();
    if (!is_ready && !(seat = prepare(desk->thread)))
        return;
    struct stack stack = call ? take_stack(desk, call) : (struct stack){0, 0};
    if (stack.parcel)
        kind |= MESSAGE_HAS_PARCEL, detail = stack.parcel - 1;
    else if (call && !stack.hash)
        detail = DETAIL_ONLY_CALLER, stack.hash = call->return_address;
    volatile u64 *head = shared(seat->slot + SLOT_HEAD), *ring = shared(seat->ring);
    u64 index = *head, mask = seat->mask;
    /* Or the clock might be read before the address has come from another thread. */
    if (*shared(ARENA_TAKEN) > 1)
        __asm__ volatile("lfence" ::: "memory");
    ring[2 * (index & mask)] = ticks() << STAMP_BITS | (index >> STAMP_SHIFT) % (1 << STAMP_BITS);
    ring[2 * (index++ & mask) + 1] = address << 16 | detail << 8 | kind;
    if (kind >= MESSAGE_UNMAP) {
        ring[2 * (index & mask)] = size;
        ring[2 * (index++ & mask) + 1] = stack.hash;
    }
    *head = index;
    if (stack.parcel && stack.hash)
        *sent(stack.hash) = stack.hash;
}

static struct desk *find_desk(void)
{
    u64 thread, epoch = *shared(HEAP_EPOCH);
    __asm__("rdfsbase %0" : "=r"(thread));
    struct desk *desk = (struct desk *)at(DESKS) + (thread * SEAT_HASH >> (64 - TABLE_BITS));
    if (!epoch || (desk->thread == thread && desk->epoch == epoch))
        return epoch ? desk : 0;
    volatile struct seat *seat = find_seat(thread);
    if (!seat && !(seat = prepare(thread)))
        return 0;
    desk = (struct desk *)((char *)seat + (DESKS - TABLE));
    if (desk->thread != thread || desk->epoch != epoch) {
        desk->inside = desk->latest = desk->low = desk->high = 0;
        desk->random = ticks() * SEAT_HASH;
        desk->countdown = draw_distance(desk, *shared(HEAP_INTERVAL));
        desk->thread = thread;
        desk->epoch = epoch;
    }
    return desk;
}

static u64 run(u64 code, const u64 *it) { return ((function *)code)(it[0], it[1], it[2], it[3], it[4], it[5]); }

static void note_birth(struct desk *desk, const struct call *call, u64 block, u64 size)
{
    desk->latest = block;
    if (block && is_sampled(desk, size)) {
        remember(block);
        report(desk, MESSAGE_ALLOCATE, 0, block, size, call);
    }
}

/* Mappings are few, and can be given back in parts, so all of them are reported. */
static u64 run_mapper(struct desk *desk, const struct call *call, u64 role, u64 code)
{
    const u64 *it = call->arguments;
    if (role == ROLE_UNMAP || (role == ROLE_MAP && it[3] & FIXED))
        report(desk, MESSAGE_UNMAP, 0, it[0], it[1], 0);
    if (role == ROLE_REMAP)
        report(desk, MESSAGE_REMAPPING, 0, it[0], it[1], 0);
    u64 result = run(code, it);
    int has_failed = (long)result == -1;
    if (role == ROLE_REMAP)
        report(desk, MESSAGE_MOVED, has_failed || it[3] & REMAP_KEEPS_OLD, it[0], 0, 0);
    if (role == ROLE_REMAP && !has_failed)
        report(desk, MESSAGE_REMAP, 0, result, it[2], call);
    if (role == ROLE_MAP && !has_failed && (u32)it[2] && it[3] & ANONYMOUS)
        report(desk, MESSAGE_MAP, 0, result, it[1], call);
    return result;
}

/* Returns whether it has run the function. */
HIDDEN int intercept(struct call *call)
{
    enum { POP_R11 = 2 };
    struct desk *desk = find_desk();
    /* What the allocator calls, for its own ends or to pass a request on, is not counted again. */
    if (!desk || (desk->inside && (u64)(call + 1) - desk->inside > SAME_STACK))
        return 0;
    const unsigned char *shape = (const unsigned char *)call->original - 4;
    const u64 *it = call->arguments;
    int substitute = ((const int *)shape)[-1];
    u64 role = shape[0], code = substitute ? (u64)shape + substitute : call->original + POP_R11;
    u64 size = shape[1] == NO_ARGUMENT ? 0 : it[shape[1]], old = shape[3] == NO_ARGUMENT ? 0 : it[shape[3]];
    if (shape[2] != NO_ARGUMENT && __builtin_mul_overflow(size, it[shape[2]], &size))
        size = ~0ul;
    desk->inside = (u64)call;
    int is_known = forget(old);
    if (is_known)
        report(desk, role == ROLE_FREE ? MESSAGE_FREE : MESSAGE_MOVING, old == desk->latest, old, 0, 0);
    u64 result = role >= ROLE_MAP ? run_mapper(desk, call, role, code) : run(code, it);
    if (role == ROLE_REALLOCATE && is_known) {
        int has_failed = !result && size;
        if (has_failed)
            remember(old);
        report(desk, MESSAGE_MOVED, has_failed, old, 0, 0);
    }
    if (role == ROLE_ALLOCATE_INTO)
        note_birth(desk, call, (int)result ? 0 : *(u64 *)it[0], size);
    else if (role < ROLE_FREE)
        note_birth(desk, call, result, size);
    desk->inside = 0;
    /* No exception could pass our frame, so where the substitute fails the function itself has to. */
    if (substitute && !result)
        return 0;
    call->result = result;
    return 1;
}
