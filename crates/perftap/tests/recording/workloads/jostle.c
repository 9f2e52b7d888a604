/* jostle THREADS MS: that many threads each compute for so long, while the first takes 100 naps. */
#include "truth.h"

static long long length;

APART void *compute(void *unused) {
    long long start = clock_ns(CLOCK_MONOTONIC), used = burn(length);
    tell("running", used);
    tell("preempted", clock_ns(CLOCK_MONOTONIC) - start - used);
    return unused;
}

APART void nap(void) { usleep(2000); STAY(); }

int main(int count, char **arguments) {
    if (count != 3) return 2;
    pthread_t threads[64];
    int wanted = atoi(arguments[1]);
    length = atoi(arguments[2]) * MS;
    for (int made = 0; made < wanted; made++) threads[made] = start_thread(compute, NULL);
    for (int taken = 0; taken < 100; taken++) nap();
    for (int made = 0; made < wanted; made++) pthread_join(threads[made], NULL);
    return 0;
}
