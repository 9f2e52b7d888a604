/* Turns collection off and on between its calls. */
#include <VSPerf.h>

static volatile int sink;

__attribute__((noipa)) void wanted(int rounds)
{
    while (rounds--)
        sink++;
}

__attribute__((noipa)) void unwanted(int rounds)
{
    while (rounds--)
        sink--;
}

/* The probes and the API read different clocks, which agree to about a microsecond. */
static inline __attribute__((always_inline)) void linger(void)
{
    for (int round = 0; round < 50000; round++)
        __asm__ volatile("");
}

int main(void)
{
    for (int i = 0; i < 200; i++) {
        StopProfile(PROFILE_THREADLEVEL, PROFILE_CURRENTID);
        linger();
        unwanted(3);
        linger();
        StartProfile(PROFILE_THREADLEVEL, PROFILE_CURRENTID);
        linger();
        wanted(3);
        linger();
    }
    return 0;
}
