/* Waits for room in a thread's ring, and switches to the larger one that perftap may offer:
 * the slow path of every event. */
#include "agent.h"

/* Grows the mapping in place. That fails while another thread does the same, and the caller tries
 * again. */
int extend_shared(u64 end)
{
    u64 size = *at(STATE_SHARED_SIZE), last_page = (u64)shared(size - PAGE);
    end = (end + PAGE - 1) / PAGE * PAGE;
    if (end > size && is_recording()
        && syscall5(__NR_mremap, last_page, PAGE, end - size + PAGE, 0, 0) == (long)last_page)
        *at(STATE_SHARED_SIZE) = end;
    return end <= *at(STATE_SHARED_SIZE);
}

static void mark(volatile struct thread *thread, u64 site)
{
    if (*at(STATE_IS_HEAP) || !thread->ring)
        return;
    u64 index = __sync_fetch_and_add(slot_field(thread, SLOT_HEAD), 1), ring = thread->ring;
    volatile u64 *event = start_of(ring) + 2 * (index & mask_of(ring));
    event[1] = site;
    event[0] = rdtsc() << STAMP_BITS | (index >> STAMP_SHIFT) % (1 << STAMP_BITS);
}

static u64 limit_of(volatile struct thread *thread)
{
    return *slot_field(thread, SLOT_TAIL) + mask_of(thread->ring) - SPARE_EVENTS;
}

static u64 room_of(volatile struct thread *thread)
{
    u64 room = limit_of(thread) - *slot_field(thread, SLOT_HEAD);
    return room < mask_of(thread->ring) ? room : 0;
}

static int is_empty(volatile struct thread *thread)
{
    return *slot_field(thread, SLOT_HEAD) == *slot_field(thread, SLOT_TAIL);
}

static int has_offer(volatile struct thread *thread)
{
    u64 offer = *slot_field(thread, SLOT_OFFERED_RING);
    return offer && offer != thread->ring && offer != *slot_field(thread, SLOT_REFUSED_RING);
}

/* The current ring must be empty, so that none of its events is still being written. */
static void switch_to_offered_ring(volatile struct thread *thread, int is_last_try)
{
    u64 mask;
    if (!has_offer(thread) || !is_empty(thread) || !set_signal_mask(~0ul, &mask))
        return;
    u64 offer = *slot_field(thread, SLOT_OFFERED_RING);
    if (is_recording() && is_empty(thread)) {
        if (map_allocation(offer))
            thread->ring = offer, *slot_field(thread, SLOT_RING) = offer;
        else if (is_last_try)
            *slot_field(thread, SLOT_REFUSED_RING) = offer;
    }
    set_signal_mask(mask, 0);
}

/* Returns the number of free events. After a timeout it does not wait again until perftap has
 * consumed something. */
u64 wait_for_room(volatile struct thread *thread, u64 events)
{
    enum { MAP_TRIES = 20 };
    switch_to_offered_ring(thread, 0);
    if ((room_of(thread) >= events && !has_offer(thread)) || thread->timed_out == *slot_field(thread, SLOT_TAIL) + 1)
        return room_of(thread);
    mark(thread, SITE_STALLED);
    if (room_of(thread) < events)
        *slot_field(thread, SLOT_WANTED) = events;
    int is_done = 0;
    for (u64 since = rdtsc(), tries = 0; !is_done && !has_timed_out(since) && is_recording();) {
        sleep_briefly();
        int is_answered = !*slot_field(thread, SLOT_WANTED);
        switch_to_offered_ring(thread, is_empty(thread) && ++tries >= MAP_TRIES);
        is_done = !has_offer(thread) && (room_of(thread) >= events || (is_answered && is_empty(thread)));
    }
    thread->timed_out = is_done && room_of(thread) ? 0 : *slot_field(thread, SLOT_TAIL) + 1;
    if (room_of(thread))
        mark(thread, SITE_RESUMED);
    return room_of(thread);
}

/* Returns the thread's entry once its ring has room for an event, or null if the event is
 * dropped. */
volatile struct thread *prepare_ring(u64 pointer)
{
    if (!is_recording() || *shared(SHARED_IS_PAUSED))
        return 0;
    volatile struct thread *thread = find_thread(pointer);
    if (!thread && !(thread = add_thread(pointer))) {
        __sync_add_and_fetch(shared(SHARED_DROPPED), 1);
        return 0;
    }
    if (!wait_for_room(thread, 1)) {
        thread->limit = 0;
        thread->is_dropping = 1;
        if (is_recording())
            ++*slot_field(thread, SLOT_DROPPED);
        return 0;
    }
    if (thread->is_dropping) {
        thread->is_dropping = 0;
        mark(thread, SITE_LOST);
    }
    thread->limit = limit_of(thread);
    return thread;
}

/* Marks a wait for perftap in the thread's ring, if it has one, so that the time is not attributed
 * to a function. */
void mark_wait(u64 site)
{
    volatile struct thread *thread = find_thread(thread_pointer());
    if (thread && !thread->is_dropping && room_of(thread))
        mark(thread, site);
}
