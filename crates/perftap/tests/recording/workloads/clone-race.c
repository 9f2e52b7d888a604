/* After a line of input, starts 1500 idle threads, and one that starts threads without a pause until
 * the next line. The idle ones make it slow to enable an inherited event, which holds up a clone.
 * Only the threads whose clone was slow stay. After a third line, each calls getppid. */
#include "truth.h"
#include <stdatomic.h>

enum { UNDECIDED, LEAVE, STAY_ON };

static atomic_int stop, kept;
static int go[2];

static void *idle(void *unused) {
    char byte;
    return read(go[0], &byte, 1) == 0 ? unused : NULL;
}

static void *worker(void *verdict) {
    while (*(atomic_int *)verdict == UNDECIDED) usleep(500);
    if (*(atomic_int *)verdict == STAY_ON) idle(NULL), getppid();
    free(verdict);
    return NULL;
}

static void *spawn(void *unused) {
    while (!stop) {
        atomic_int *verdict = calloc(1, sizeof *verdict);
        long long start = clock_ns(CLOCK_MONOTONIC);
        pthread_detach(start_thread(worker, verdict));
        int was_slow = clock_ns(CLOCK_MONOTONIC) - start > MS / 5;
        kept += was_slow;
        *verdict = was_slow ? STAY_ON : LEAVE;
    }
    return unused;
}

int main(void) {
    if (pipe(go) != 0) abort();
    stand_by();
    for (int left = 1500; left > 0; left--) start_thread(idle, NULL);
    pthread_t spawner = start_thread(spawn, NULL);
    stand_by();
    stop = 1;
    pthread_join(spawner, NULL);
    stand_by();
    tell("kept", kept);
    close(go[1]);
    pthread_exit(NULL);
}
