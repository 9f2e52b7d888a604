/* Everything in it lasts for three seconds: a call, a wait for a lock, and blocks of memory. */
#include "truth.h"

enum { ROUNDS = 100, BLOCKS = 1000 };

static pthread_mutex_t long_lock = PTHREAD_MUTEX_INITIALIZER;
static void *volatile held[BLOCKS], *volatile leaked;

APART long long seventy(void) { return burn(21 * MS); }
APART long long thirty(void) { return burn(9 * MS); }

APART void hold(void) {
    for (int index = 0; index < BLOCKS; index++) held[index] = malloc(200);
}

APART void leak(void) { leaked = malloc(100); }

APART void rounds(void) {
    long long start = clock_ns(CLOCK_MONOTONIC), first = 0, second = 0;
    for (int round = 0; round < ROUNDS; round++) {
        first += seventy();
        second += thirty();
        leak();
    }
    tell("rounds", clock_ns(CLOCK_MONOTONIC) - start);
    tell("seventy", first);
    tell("thirty", second);
}

APART void *waiter(void *unused) {
    long long start = clock_ns(CLOCK_MONOTONIC);
    pthread_mutex_lock(&long_lock);
    tell("waiter", clock_ns(CLOCK_MONOTONIC) - start);
    return unused;
}

int main(void) {
    pthread_mutex_lock(&long_lock);
    pthread_t thread = start_thread(waiter, NULL);
    hold();
    rounds();
    for (int index = 0; index < BLOCKS; index++) free(held[index]);
    pthread_mutex_unlock(&long_lock);
    pthread_join(thread, NULL);
    return 0;
}
