/* Never has the same stack twice, until it is killed. */
#include "truth.h"

static void descend(int depth);

APART void left(int depth) {
    descend(depth);
    STAY();
}

APART void right(int depth) {
    descend(depth);
    __asm__ volatile("nop");
}

static void descend(int depth) {
    if (depth == 0) spin(100000);
    else (random() % 2 ? left : right)(depth - 1);
}

int main(void) {
    tell("ready", getpid());
    for (;;) descend(100);
}
