/* lockstep MICROSECONDS MILLISECONDS [thread]: a loop whose rounds take that many microseconds, for that long.
 * An interrupt lengthens one half of a round and not the other. So if a round is a little shorter than a fixed
 * sampling period, the samples move to where the halves meet, and stay there. */
#include "truth.h"

/* A longer step of the clock is an interrupt. */
#define MAX_STEP 1000

static long long half, length, used[2];

APART void fixed_work(void) {
    for (long long last = clock_ns(CLOCK_MONOTONIC), done = 0, now; done < half; last = now) {
        spin(50);
        now = clock_ns(CLOCK_MONOTONIC);
        if (now - last < MAX_STEP) done += now - last;
    }
}

APART void fixed_time(void) {
    for (long long end = clock_ns(CLOCK_MONOTONIC) + half; clock_ns(CLOCK_MONOTONIC) < end;) spin(50);
}

APART void *loop(void *unused) {
    for (long long last = cpu_ns(), now; used[0] + used[1] < length;) {
        fixed_work();
        used[0] += (now = cpu_ns()) - last;
        fixed_time();
        used[1] += (last = cpu_ns()) - now;
    }
    return unused;
}

int main(int count, char **arguments) {
    half = atoll(arguments[1]) * 1000 / 2;
    length = atoll(arguments[2]) * MS;
    if (count > 3) pthread_join(start_thread(loop, NULL), NULL);
    else loop(NULL);
    tell("fixed_work", used[0]);
    tell("fixed_time", used[1]);
    return 0;
}
