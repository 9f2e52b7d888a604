/* ticks PROCESSES: each child naps and notes the time, over and over, so it is known when it ran. The
 * parent stays blocked until its input ends. Then each child prints its times, under its pid. */
#include "truth.h"
#include <sys/mman.h>
#include <sys/prctl.h>

enum { MAX_TICKS = 1 << 18 };

static long long ticks[MAX_TICKS];

int main(int count, char **arguments) {
    if (count != 2) return 2;
    volatile int *is_over = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int child = 0; child < atoi(arguments[1]); child++) {
        if (fork() != 0) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        int taken = 0;
        for (; !*is_over && taken < MAX_TICKS; usleep(500)) ticks[taken++] = clock_ns(CLOCK_MONOTONIC);
        for (int tick = 0; tick < taken; tick++) dprintf(1, "%d %lld\n", getpid(), ticks[tick]);
        return 0;
    }
    stand_by();
    *is_over = 1;
    while (wait(NULL) > 0) {}
    return 0;
}
