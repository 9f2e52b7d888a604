/* Tells perftap when the process's code is about to change, and steps aside for a sandbox. */
#include "agent.h"

#define PR_SET_SECCOMP 22
#define PR_SET_TSC 26

void mark_wait(u64 site) __attribute__((visibility("hidden")));

static u64 take_mailbox(u64 ticket)
{
    for (; is_perftap_alive(); nap())
        for (u64 box = MAILBOXES; box < MAILBOXES + MAILBOX_COUNT * MAILBOX_SIZE; box += MAILBOX_SIZE)
            if (__sync_bool_compare_and_swap(shared(box + MAILBOX_REQUEST), 0, ticket))
                return box;
    return 0;
}

/* Waits until perftap has dealt with it, or has shown no sign of life for a while. */
void request(u64 kind, u64 argument)
{
    u64 ticket = draw_ticket() << 8, box = take_mailbox(ticket);
    if (!box)
        return;
    mark_wait(SITE_STALLED);
    *shared(box + MAILBOX_PID) = ask_kernel(__NR_getpid);
    *shared(box + MAILBOX_TID) = ask_kernel(__NR_gettid);
    *shared(box + MAILBOX_ARGUMENT) = argument;
    *shared(box + MAILBOX_REQUEST) = ticket | kind;
    while (*shared(box + MAILBOX_REQUEST) == (ticket | kind) && is_perftap_alive())
        nap();
    __sync_bool_compare_and_swap(shared(box + MAILBOX_REQUEST), ticket | kind, 0);
    mark_wait(SITE_RESUMED);
}

/* Runs at the entry of a hooked function, with its first argument. */
void hook(u64 kind, u64 argument)
{
    int first = argument;
    if (!is_recording())
        return;
    if (kind == HOOK_LOADED || kind == HOOK_EXEC) {
        request(kind, argument);
    } else if (kind == HOOK_PRCTL ? first == PR_SET_SECCOMP || first == PR_SET_TSC : first == __NR_seccomp) {
        /* From now on a system call or a read of the clock might kill the process. */
        *shared(ARENA_CONFINED) = ask_kernel(__NR_getpid);
        *at(STATE + STATE_CONFINED) = 1;
    }
}
