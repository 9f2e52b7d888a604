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

int main(void)
{
    for (int i = 0; i < 200; i++) {
        StopProfile(PROFILE_THREADLEVEL, PROFILE_CURRENTID);
        unwanted(3);
        StartProfile(PROFILE_THREADLEVEL, PROFILE_CURRENTID);
        wanted(3);
    }
    return 0;
}
