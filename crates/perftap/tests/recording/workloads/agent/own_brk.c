/* Its `malloc` has nothing but `sbrk`. After a line of input it prints how many MiB of 1500 it gets. */
#include "../truth.h"

APART void *malloc(size_t size) {
    void *block = sbrk((size + 15) / 16 * 16);
    return block == (void *)-1 ? NULL : block;
}

APART void free(void *block) { (void)block; }

int main(void) {
    int count = 0;
    stand_by();
    while (count < 1500 && malloc(1 << 20)) count++;
    tell("got", count);
    return 0;
}
