/* 200 ms of CPU time in compute, and 20,000 page faults in touch. */
#include "truth.h"
#include <sys/mman.h>

#define PAGES 2000

APART long long compute(void) { return burn(20 * MS); }

APART void touch(void) {
    size_t page = getpagesize();
    char *memory = mmap(NULL, PAGES * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * page, MADV_NOHUGEPAGE);
    for (int index = 0; index < PAGES; index++) memory[index * page] = 1;
    munmap(memory, PAGES * page);
    STAY();
}

int main(void) {
    long long used = 0;
    for (int round = 0; round < 10; round++) {
        used += compute();
        touch();
    }
    tell("compute", used);
    return 0;
}
