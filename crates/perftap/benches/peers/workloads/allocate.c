/* Allocates and frees, 16 frames deep, and prints the nanoseconds that a thousand of those took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void *volatile latest;

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) static int descend(int depth, long count)
{
    static void *kept[64];
    if (depth) {
        int result = descend(depth - 1, count);
        __asm__ volatile("" : "+r"(result));
        return result;
    }
    for (long index = 0; index < count; index++) {
        free(kept[index % 64]);
        latest = kept[index % 64] = malloc(16 + index % 8 * 16);
    }
    return 0;
}

int main(int count, char **arguments)
{
    long rounds = count > 1 ? atol(arguments[1]) : 1, start = now();
    /* With main and the three frames of the C library above it. */
    descend(11, rounds);
    printf("thousand %ld\n", (now() - start) * 1000 / rounds);
    return 0;
}
