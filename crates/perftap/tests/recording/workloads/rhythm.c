/* Work that repeats exactly every millisecond: 30% of it in one function, the rest in another. */
#include "truth.h"

#define PHASE() (clock_ns(CLOCK_MONOTONIC) % MS)

static long long used[2];

APART void early(void) {
    long long start = cpu_ns();
    while (PHASE() < 300000) spin(500);
    used[0] += cpu_ns() - start;
}

APART void late(void) {
    long long start = cpu_ns();
    while (PHASE() >= 300000) spin(500);
    used[1] += cpu_ns() - start;
}

int main(void) {
    while (used[0] + used[1] < 3000 * MS) early(), late();
    tell("early", used[0]);
    tell("late", used[1]);
    return 0;
}
