/* Serves as many requests as each line of its input says: "COUNT SORTS IDLE". A request calls each of
 * three functions once, but sort SORTS times. Each call uses 1 ms of CPU time and waits 2 ms for a lock.
 * Then the service is idle for IDLE ms. Two more threads always are. */
#include "truth.h"
#include <poll.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define STEP(name) \
    APART void name(void) { \
        burn(MS); \
        long long until = clock_ns(CLOCK_REALTIME) + 2 * MS; \
        pthread_mutex_timedlock(&lock, &(struct timespec){until / (1000 * MS), until % (1000 * MS)}); \
        STAY(); \
    }

STEP(parse)
STEP(sort)
STEP(reply)

#define BACKGROUND(name) \
    APART void *name(void *unused) { \
        for (;;) poll(NULL, 0, 50); \
        return unused; \
    }

BACKGROUND(flusher)
BACKGROUND(reaper)

int main(void) {
    /* It is never released, so each wait lasts until its timeout. */
    pthread_mutex_lock(&lock);
    start_thread(flusher, NULL);
    start_thread(reaper, NULL);
    tell("ready", getpid());
    for (int count, sorts, idle; scanf("%d %d %d", &count, &sorts, &idle) == 3; tell("done", count)) {
        for (int request = 0; request < count; request++) {
            parse();
            for (int round = 0; round < sorts; round++) sort();
            reply();
        }
        poll(NULL, 0, idle);
    }
    return 0;
}
