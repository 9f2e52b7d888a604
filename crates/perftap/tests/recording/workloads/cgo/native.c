#include "../truth.h"

#include "_cgo_export.h"

/* Makes the function use the frame pointer's register for something else, as optimized code may. */
#define REUSE_FP() __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp")

/* Moves Go's thread-local variable away from the thread pointer. */
__thread char padding[200];

APART __attribute__((optimize("no-omit-frame-pointer"))) void keeps_fp(int ms) {
    tell("keeps_fp", burn(ms * MS));
}

APART void reuses_fp(int ms) {
    REUSE_FP();
    tell("reuses_fp", burn(ms * MS));
}

APART void nested(int ms) { tell("nested", burn(ms * MS)); }

/* The frame pointer that it has saved points into the goroutine's former stack. */
APART __attribute__((optimize("no-omit-frame-pointer"))) void after_move(int ms) {
    goCallback(GROW_STACK);
    tell("after_move", burn(ms * MS));
}

APART void call_go(int job) {
    REUSE_FP();
    goCallback(job);
    padding[job]++;
}

static APART void *thread_main(void *unused) {
    call_go(BURN_ON_C_THREAD);
    STAY();
    return unused;
}

APART void run_thread(void) { pthread_join(start_thread(thread_main, 0), 0); }

APART void wait_for_line(void) {
    stand_by();
    STAY();
}
