/* As many calls as it is told, as quickly as it can: once, or with no argument for each line of input. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile int sink;

__attribute__((noipa)) void call(int rounds)
{
    while (rounds--)
        sink++;
}

static long long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static void run(long calls)
{
    long long start = now();
    while (calls--)
        call(1);
    printf("nanoseconds %lld\n", now() - start);
    fflush(stdout);
}

int main(int count, char **arguments)
{
    char line[64];
    run(count > 1 ? atol(arguments[1]) : 0);
    while (count == 1 && fgets(line, sizeof line, stdin))
        run(atol(line));
    return 0;
}
