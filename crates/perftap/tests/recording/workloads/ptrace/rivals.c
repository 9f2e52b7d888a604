/* Works and now and then reads its CPU clock, while other tasks compete for the same CPU. */
#include "../truth.h"
#include <sched.h>

APART void *work(void *unused) {
    for (long long start = cpu_ns(); cpu_ns() - start < 150 * MS;) spin(200000);
    return unused;
}

int main(void) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[4];
    for (int index = 0; index < 4; index++) threads[index] = start_thread(work, NULL);
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    tell("cpu", clock_ns(CLOCK_PROCESS_CPUTIME_ID));
    return 0;
}
