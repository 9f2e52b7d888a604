/* split MS [STACK_KIB [FRAMES]]: 60, 30 and 10 percent in three functions, beneath a deep stack. */
#include "truth.h"

static long long step, used[3];

APART void sixty(void) { used[0] += burn(6 * step); }
APART void thirty(void) { used[1] += burn(3 * step); }
APART void ten(void) { used[2] += burn(step); }

APART void work(void) {
    for (int round = 0; round < 5; round++) {
        sixty();
        thirty();
        ten();
    }
    STAY();
}

APART void recurse(int frames) {
    frames > 0 ? recurse(frames - 1) : work();
    STAY();
}

APART void pad(int kib, int frames) {
    char room[1024];
    memset(room, 1, sizeof room);
    kib > 1 ? pad(kib - 1, frames) : recurse(frames);
    __asm__ volatile("" ::"r"(room) : "memory");
}

int main(int count, char **arguments) {
    step = atoi(arguments[1]) * MS / 50;
    pad(count > 2 ? atoi(arguments[2]) : 1, count > 3 ? atoi(arguments[3]) : 0);
    tell("sixty", used[0]);
    tell("thirty", used[1]);
    tell("ten", used[2]);
    return 0;
}
