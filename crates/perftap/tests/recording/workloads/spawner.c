/* Starts a worker every millisecond, for ever. Workers wait for a line of input; then each uses
 * 10 ms of CPU time and prints its tid and its time. Only the newest 40 are kept, so threads are born
 * and die all through an attach. */
#include "truth.h"
#include <stdatomic.h>

static atomic_int go, newest;

APART void job(void) {
    long long used = burn(10 * MS);
    dprintf(1, "%d %lld\n", gettid(), used);
}

static void *worker(void *number) {
    while (!go && newest - (intptr_t)number < 40) usleep(2000);
    if (go) job();
    return NULL;
}

static void *spawn(void *unused) {
    while (!go) {
        pthread_detach(start_thread(worker, (void *)(intptr_t)++newest));
        usleep(1000);
    }
    return unused;
}

int main(void) {
    start_thread(spawn, NULL);
    while (newest < 40) usleep(1000);
    stand_by();
    go = 1;
    pthread_exit(NULL);
}
