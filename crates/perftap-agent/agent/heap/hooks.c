/* Runs the allocator's functions, and reports what they did.
 *
 * A free is reported before the allocator gets the block back, and an allocation before the program
 * gets the block. So messages about one address are in time order, even across threads. */
#include "heap.h"

enum { MAP_ANONYMOUS = 0x20, MAP_FIXED = 0x10, MREMAP_DONTUNMAP = 4 };
/* Flag in a filter byte: a bucket overflowed, so any address with this hash may have been
 * sampled. */
#define OVERFLOWED 0x80
/* A call at most this far above the recorded allocator frame means that a `longjmp` left the
 * allocator. */
#define MAX_SAME_STACK_DISTANCE (1ul << 20)

/* tcmalloc has forms of `new` that return the block's size in `rdx`. */
struct result {
    u64 rax, rdx;
};
typedef struct result function(u64, u64, u64, u64, u64, u64);

/* Draws the bytes until the next sample from an exponential distribution, so that every byte is
 * equally likely to be sampled. */
static u64 next_sample_distance(struct thread *state, u64 interval)
{
    enum { BITS = 20, LN_2 = 726817 };
    u64 mixed = state->random += GOLDEN_RATIO;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb | 1;
    /* Fixed-point log2: each squaring of the mantissa gives one more bit. */
    u64 zeros = __builtin_clzl(mixed), mantissa = mixed << zeros >> 32, logarithm = (zeros + 1) << BITS;
    for (u64 bit = 1 << (BITS - 1); bit; bit >>= 1) {
        mantissa = mantissa * mantissa >> 31;
        if (mantissa >> 32)
            mantissa >>= 1, logarithm -= bit;
    }
    return interval <= 1 ? 0 : ((logarithm * LN_2 >> BITS) * interval >> BITS) + 1;
}

static int is_sampled(struct thread *state, u64 size)
{
    u64 interval = *shared(HEAP_INTERVAL);
    size += !size;
    if (size < state->countdown) {
        state->countdown -= size;
        return 0;
    }
    state->countdown = interval > 1 ? next_sample_distance(state, interval) : 0;
    return 1;
}

static u64 hash_of(u64 block) { return block * GOLDEN_RATIO >> (64 - MAX_FILTER_BITS); }

static volatile char *filter_byte(u64 block)
{
    return (volatile char *)at(ADDRESS_FILTER) + (hash_of(block) & *at(STATE_FILTER_MASK));
}

/* Replaces `old` with `new` in the block's bucket, and adds `change` to its counter in the
 * filter. */
static int update_bucket(u64 block, u64 old, u64 new, int change)
{
    volatile u64 *bucket = at(BUCKETS) + (hash_of(block) & *at(STATE_BUCKET_MASK)) * BUCKET_WORDS;
    for (int index = 0; index < BUCKET_WORDS; index++)
        if (bucket[index] == old && __sync_bool_compare_and_swap(bucket + index, old, new)) {
            __sync_fetch_and_add(filter_byte(block), change);
            return 1;
        }
    return 0;
}

static void add_sampled(u64 block)
{
    if (*shared(HEAP_INTERVAL) > 1 && !update_bucket(block, 0, block, 1))
        __sync_fetch_and_or(filter_byte(block), OVERFLOWED);
}

/* Removes a block from the sampled set. Returns whether its allocation may have been reported. */
static int remove_sampled(u64 block)
{
    if (!block || *shared(HEAP_INTERVAL) == 1)
        return block != 0;
    char count = *filter_byte(block);
    return count && (update_bucket(block, block, 0, -1) || count & OVERFLOWED);
}

/* If `call` is given, the message includes its stack. The head is advanced last, so perftap sees
 * only complete messages. */
static inline void
write_message(struct thread *state, u64 kind, u64 detail, u64 address, u64 size, const struct call *call)
{
    volatile struct thread *thread = state;
    u64 pointer = state->heap_key;
    int is_ready = thread->id == *slot_field(thread, SLOT_OWNER) && thread->key == pointer && pointer > 1
        && thread->tid == *(volatile u32 *)(pointer + thread->tid_offset)
        && *slot_field(thread, SLOT_HEAD) < thread->limit && is_recording();
    if (!is_ready && !(thread = prepare_ring(pointer)))
        return;
    struct stack stack = call ? capture_stack(thread, call) : (struct stack){0, 0};
    if (stack.events)
        detail = DETAIL_HAS_STACK;
    else if (call && !stack.hash)
        detail = DETAIL_ONLY_CALLER, stack.hash = call->return_address;
    u64 index = *slot_field(thread, SLOT_HEAD), allocation = thread->ring, mask = mask_of(allocation);
    volatile u64 *ring = start_of(allocation);
    /* perftap has read the ring from another CPU, so a store would wait for its cache line. */
    __asm__ volatile("prefetchw %0" : : "m"(ring[2 * ((index + PREFETCH_DISTANCE) & mask)]));
    /* Otherwise rdtsc might execute before the load of an address published by another thread. */
    if (*shared(SHARED_SLOTS_USED) > 1)
        __asm__ volatile("lfence" ::: "memory");
    ring[2 * (index & mask)] = rdtsc() << STAMP_BITS;
    ring[2 * (index++ & mask) + 1] = address << 16 | detail << 8 | kind;
    if (kind >= MESSAGE_UNMAP) {
        ring[2 * (index & mask)] = size;
        ring[2 * (index++ & mask) + 1] = stack.hash;
    }
    *slot_field(thread, SLOT_HEAD) = index + stack.events;
    if (stack.events && stack.hash)
        *sent_entry(stack.hash) = stack.hash;
}

/* The counter tells a detach that the pool may be in use. Each update is a single instruction, so
 * it is safe against signal handlers. */
static void report(struct thread *state, u64 kind, u64 detail, u64 address, u64 size, const struct call *call)
{
    __asm__ volatile("incw %0" : "+m"(state->messages_in_flight) : : "memory");
    write_message(state, kind, detail, address, size, call);
    __asm__ volatile("decw %0" : "+m"(state->messages_in_flight) : : "memory");
}

static struct thread *find_state(void)
{
    u64 pointer = thread_pointer(), epoch = *shared(HEAP_EPOCH);
    u64 home = pointer * GOLDEN_RATIO >> (64 - MAX_THREADS_BITS) & *at(STATE_THREAD_MASK);
    struct thread *state = (struct thread *)at(THREADS + home);
    if (!epoch || (state->heap_key == pointer && state->epoch == epoch))
        return epoch ? state : 0;
    if (!(state = (struct thread *)find_thread(pointer)) && !(state = (struct thread *)prepare_ring(pointer)))
        return 0;
    if (state->heap_key != pointer || state->epoch != epoch) {
        state->allocator_frame = state->last_block = 0;
        state->random = rdtsc() * GOLDEN_RATIO;
        state->countdown = next_sample_distance(state, *shared(HEAP_INTERVAL));
        state->heap_key = pointer;
        state->epoch = epoch;
    }
    return state;
}

static struct result run(u64 code, const u64 *it)
{
    return ((function *)code)(it[0], it[1], it[2], it[3], it[4], it[5]);
}

static u64 size_of_string(const volatile char *text)
{
    u64 size = 0;
    while (text && text[size++]) {}
    return size;
}

static void record_allocation(struct thread *state, const struct call *call, u64 block, u64 size)
{
    state->last_block = block;
    if (block && is_sampled(state, size)) {
        add_sampled(block);
        report(state, MESSAGE_ALLOCATE, 0, block, size, call);
    }
}

/* Mappings are rare and can be partly unmapped, so all are reported instead of sampled. */
static struct result run_mmap_call(struct thread *state, const struct call *call, u64 role, u64 code)
{
    const u64 *it = call->arguments;
    if (role == ROLE_UNMAP || (role == ROLE_MAP && it[3] & MAP_FIXED))
        report(state, MESSAGE_UNMAP, 0, it[0], it[1], 0);
    if (role == ROLE_REMAP)
        report(state, MESSAGE_REMAP_BEGIN, 0, it[0], it[1], 0);
    struct result returned = run(code, it);
    u64 result = returned.rax;
    int has_failed = (long)result == -1;
    if (role == ROLE_REMAP)
        report(state, MESSAGE_REALLOC_END, has_failed || it[3] & MREMAP_DONTUNMAP, it[0], 0, 0);
    if (role == ROLE_REMAP && !has_failed)
        report(state, MESSAGE_REMAP, 0, result, it[2], call);
    if (role == ROLE_MAP && !has_failed && (u32)it[2] && it[3] & MAP_ANONYMOUS)
        report(state, MESSAGE_MAP, 0, result, it[1], call);
    return returned;
}

/* Returns whether it has run the function. */
int run_allocator(struct call *call)
{
    enum { POP_R11 = 2 };
    struct thread *state = find_state();
    /* Nested calls, whether the allocator's own or a forwarded request, are not counted again. */
    if (!state || (state->allocator_frame && (u64)(call + 1) - state->allocator_frame > MAX_SAME_STACK_DISTANCE))
        return 0;
    const unsigned char *signature = signature_of(call);
    const u64 *it = call->arguments;
    u64 role = signature[0], code = call->original + POP_R11;
    u64 size = signature[1] == NO_ARGUMENT ? 0 : it[signature[1]],
        old = signature[3] == NO_ARGUMENT ? 0 : it[signature[3]];
    if (signature[2] != NO_ARGUMENT
        && __builtin_mul_overflow(size, signature[2] == IN_WORDS ? 8 : it[signature[2]], &size))
        size = ~0ul;
    state->allocator_frame = (u64)call;
    int is_known = remove_sampled(old);
    if (is_known)
        report(state, role == ROLE_FREE ? MESSAGE_FREE : MESSAGE_REALLOC_BEGIN, old == state->last_block, old, 0, 0);
    struct result returned = role >= ROLE_MAP ? run_mmap_call(state, call, role, code) : run(code, it);
    u64 block = returned.rax;
    if (role == ROLE_ALLOCATE_INTO)
        block = (int)block ? 0 : *(u64 *)it[0];
    else if (role == ROLE_RESIZE)
        block = block < size ? 0 : old;
    else if (role == ROLE_DUPLICATE)
        size = size_of_string((const char *)block);
    if (role != ROLE_FREE && is_known) {
        int has_failed = !block && size;
        if (has_failed)
            add_sampled(old);
        report(state, MESSAGE_REALLOC_END, has_failed, old, 0, 0);
    }
    if (role < ROLE_FREE)
        record_allocation(state, call, block, size);
    state->allocator_frame = 0;
    call->result = returned.rax;
    call->arguments[2] = returned.rdx;
    return 1;
}

/* The personality routine of the detours, called when an exception or a thread cancellation unwinds
 * through one. */
HIDDEN int leave_allocator(int version, int actions)
{
    enum { UA_CLEANUP_PHASE = 2, URC_CONTINUE_UNWIND = 8 };
    (void)version;
    u64 pointer = thread_pointer();
    for (u64 distance = 0; actions & UA_CLEANUP_PHASE && distance < MAX_PROBE_DISTANCE; distance++)
        if (thread_entry_at(pointer, distance)->heap_key == pointer)
            thread_entry_at(pointer, distance)->allocator_frame = 0;
    return URC_CONTINUE_UNWIND;
}
