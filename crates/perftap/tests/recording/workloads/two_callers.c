/* The same work beneath 256 KiB of stack, for 2 parts under one caller and 1 under another, on a thread.
 * Most of that stack is never touched. */
#include "truth.h"

APART long long leaf(long long length) { return burn(length); }

APART long long descend(int levels, long long length) {
    char room[16 << 10];
    __asm__ volatile("" ::"r"(room) : "memory");
    long long used = levels > 1 ? descend(levels - 1, length) : leaf(length);
    __asm__ volatile("" ::"r"(room) : "memory");
    return used;
}

APART void left(void) { tell("left", descend(16, 40 * MS)); STAY(); }
APART void right(void) { tell("right", descend(16, 20 * MS)); STAY(); }

APART void *alternate(void *unused) {
    for (int round = 0; round < 10; round++) {
        left();
        right();
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, alternate, NULL) || pthread_join(thread, NULL);
}
