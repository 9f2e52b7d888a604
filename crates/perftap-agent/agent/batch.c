/* Runs a batch of system calls for perftap. Injected one by one, each would cost two ptrace
 * stops. */
#include "agent.h"

/* From 0.2 s to 3 s, depending on the processor. */
#define MAX_SPINS (1 << 26)

HIDDEN void run_batch(void)
{
    /* No signal handler may run: the other threads are stopped, and may hold locks. */
    u64 mask;
    int has_blocked = set_signal_mask(~0ul, &mask);
    for (u64 index = 0; index < *at(BATCH_COUNT); index++) {
        volatile u64 *it = at(BATCH) + 7 * index;
        it[0] = syscall6(it[0], it[1], it[2], it[3], it[4], it[5], it[6]);
    }
    *at(BATCH_PROGRESS) = BATCH_CALLS_DONE;
    if (has_blocked)
        set_signal_mask(mask, 0);
    *at(BATCH_PROGRESS) = BATCH_FINISHED;
    /* Spin until perftap stops the thread again. Sleeping would overwrite the restart block, where
     * the kernel keeps the state of the thread's own interrupted sleep. */
    for (u64 spins = 0; spins < MAX_SPINS; spins++)
        __builtin_ia32_pause();
    *at(BATCH_PROGRESS) = BATCH_TIMED_OUT;
}
