/* Finds the readable range of a stack. An unwind rule may be stale or the stack corrupt, so a page
 * is only read after a system call has shown it to be readable.
 *
 * The result is cached only for a thread's original stack, which lives as long as the thread. A
 * coroutine's stack may be unmapped and replaced by a shorter one. */
#include "heap.h"

#define MAX_FRAME_SIZE (16ul << 20)

/* glibc and musl put the thread control block (TCB) at the top of the stack's mapping, and store
 * the mapping's start and size in it. */
static u64 find_stack_bottom(u64 pointer)
{
    enum { TCB_WORDS = 2304 / 8, MAX_ABOVE_TCB = 16 * PAGE };
    const u64 *tcb = (const u64 *)pointer;
    for (u64 index = 0; index + 1 < TCB_WORDS; index++) {
        if ((u64)(tcb + index + 1) % PAGE == 0 && !is_readable((u64)(tcb + index + 1)))
            break;
        u64 start = tcb[index], size = tcb[index + 1];
        if (start >= PAGE && start < pointer && size >= 2 * PAGE && size < 1ul << 36
            && start + size - pointer - 8 * index <= MAX_ABOVE_TCB)
            return start;
    }
    return pointer;
}

static void find_thread_stack(volatile struct thread *thread, u64 sp)
{
    u64 main_top = *at(STATE_STACK_TOP), pointer = thread->key;
    if (main_top - sp <= MIN_STACK_GAP && thread->stack_top != main_top) {
        thread->stack_pages = 0;
        thread->stack_bottom = main_top - MIN_STACK_GAP;
        thread->stack_top = main_top;
    } else if (!thread->stack_top && pointer > 1) {
        thread->stack_bottom = find_stack_bottom(pointer);
        thread->stack_top = pointer;
    }
}

struct readable readable_range_from(volatile struct thread *thread, u64 sp)
{
    if (sp < thread->stack_bottom || sp >= thread->stack_top)
        find_thread_stack(thread, sp);
    u64 top = thread->stack_top;
    if (sp >= thread->stack_bottom && sp < top) {
        u64 top_page = (top - 1) / PAGE, pages = thread->stack_pages;
        /* A guard page in between means that a coroutine's stack was allocated inside this one. */
        while (top_page - pages >= sp / PAGE && is_readable((top_page - pages) * PAGE))
            thread->stack_pages = ++pages;
        if (top_page - pages < sp / PAGE)
            return (struct readable){top, 1};
    }
    return (struct readable){sp / PAGE * PAGE + PAGE, 0};
}

/* Returns whether everything up to `end` is readable. */
int extend_readable(struct readable *readable, u64 end)
{
    if (readable->is_final || end - readable->end > MAX_FRAME_SIZE)
        return 0;
    while (readable->end < end && is_readable(readable->end))
        readable->end += PAGE;
    return readable->end >= end;
}
