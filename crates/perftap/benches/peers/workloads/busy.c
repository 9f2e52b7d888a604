/* busy ROUNDS: a fixed amount of work beneath 20 frames. Prints how long it took. */
#include "truth.h"

APART void descend(int frames, int rounds) {
    if (frames > 0) descend(frames - 1, rounds);
    else
        for (int round = 0; round < rounds; round++) spin(1000000);
    STAY();
}

int main(int count, char **arguments) {
    long long start = clock_ns(CLOCK_MONOTONIC);
    descend(15, count > 1 ? atoi(arguments[1]) : 1);
    tell("elapsed", clock_ns(CLOCK_MONOTONIC) - start);
    return 0;
}
