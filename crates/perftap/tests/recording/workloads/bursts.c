/* bursts BURST_US SLEEP_US CPU_MS: long runs alternate with bursts that each end in a sleep. */
#include "truth.h"
#include <sys/resource.h>

/* A reading of the CPU clock is a system call, and would be most of a short burst. */
INLINED void spin_for(long long time) {
    for (long long end = clock_ns(CLOCK_MONOTONIC) + time; clock_ns(CLOCK_MONOTONIC) < end;) spin(1000);
}

APART void long_run(long long time) { spin_for(time); STAY(); }
APART void first_half(long long time) { spin_for(time); STAY(); }
APART void second_half(long long time) { spin_for(time); STAY(); }

APART void bursts(int count, long long burst, int sleep_us) {
    for (int round = 0; round < count; round++) first_half(burst / 2), second_half(burst / 2), usleep(sleep_us);
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    long long burst = atoi(arguments[1]) * 1000LL, used[2] = {0};
    while (used[0] + used[1] < atoi(arguments[3]) * MS) {
        long long start = cpu_ns();
        long_run(30 * MS);
        long long middle = cpu_ns();
        bursts(40 * MS / burst, burst, atoi(arguments[2]));
        used[0] += middle - start, used[1] += cpu_ns() - middle;
    }
    tell("long_run", used[0]);
    tell("bursts", used[1]);
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    tell("sleeps", usage.ru_nvcsw);
    tell("preemptions", usage.ru_nivcsw);
    return 0;
}
