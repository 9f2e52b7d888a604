/* Notifies perftap when the process's code is about to change, and disables the agent when the
 * process enters a sandbox. */
#include "agent.h"

#define PR_SET_SECCOMP 22
#define PR_SET_TSC 26

static int is_perftap_alive(void) { return is_recording() && !has_timed_out(*shared(SHARED_HEARTBEAT)); }

/* Claims a mailbox, then publishes the kind. perftap frees a mailbox whose kind stays 0, since its
 * thread may have been killed. */
static volatile u64 *post_request(u64 id, u64 kind, u64 argument)
{
    for (; is_perftap_alive(); sleep_briefly())
        for (u64 box = MAILBOXES; box < MAILBOXES + MAILBOX_COUNT * MAILBOX_SIZE; box += MAILBOX_SIZE)
            if (__sync_bool_compare_and_swap(shared(box + MAILBOX_ID), 0, id)) {
                *shared(box + MAILBOX_ARGUMENT) = argument;
                if (__sync_bool_compare_and_swap(shared(box + MAILBOX_ID), id, id | kind))
                    return shared(box + MAILBOX_ID);
            }
    return 0;
}

/* Waits until perftap has handled the request, or its heartbeat times out. */
void request(u64 kind, u64 argument)
{
    if (!is_perftap_alive())
        return;
    mark_wait(SITE_STALLED);
    u64 id = new_id(syscall0(__NR_getpid), syscall0(__NR_gettid));
    volatile u64 *box = post_request(id, kind, argument);
    while (box && *box == (id | kind) && is_perftap_alive())
        sleep_briefly();
    if (box)
        __sync_bool_compare_and_swap(box, id | kind, 0);
    mark_wait(SITE_RESUMED);
}

static int enables_sandbox(int option) { return option == PR_SET_SECCOMP || option == PR_SET_TSC; }

/* Runs at the entry of a hooked function, with its first two arguments. */
HIDDEN void hook(u64 kind, u64 argument, int second)
{
    int first = argument;
    if (!is_recording())
        return;
    if (kind == HOOK_LOADED || kind == HOOK_EXEC || kind == HOOK_ASSEMBLY) {
        request(kind, argument);
    } else if (kind == HOOK_PRCTL ? enables_sandbox(first)
                                  : first == __NR_seccomp || (first == __NR_prctl && enables_sandbox(second))) {
        /* From now on a system call or a read of the clock might kill the process. */
        *shared(SHARED_SANDBOXED_PID) = syscall0(__NR_getpid);
        *at(STATE_DISABLED) = 1;
    }
}

/* Runs at the entry of a detoured function. Returns whether it handled the call and set the
 * result. */
HIDDEN int detour(struct call *call)
{
    return signature_of(call)[0] >= ROLE_FIND_OBJECT ? handle_unwinder_call(call) : run_allocator(call);
}
