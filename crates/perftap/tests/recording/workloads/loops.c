/* loops faults|calls COUNT CALLERS PAUSE: that many page faults or system calls, made by each of
 * 2, 5 or 10 functions in turn, with PAUSE rounds of other work after each. */
#include "truth.h"
#include <sys/mman.h>
#include <sys/syscall.h>

static char *page;

INLINED void cause_one(void) {
    if (page) *(volatile char *)page = 1, page += 4096;
    else syscall(SYS_getppid);
    STAY();
}

#define CALLER(n) APART void caller##n(void) { cause_one(); }
CALLER(0) CALLER(1) CALLER(2) CALLER(3) CALLER(4) CALLER(5) CALLER(6) CALLER(7) CALLER(8) CALLER(9)

APART void loop(int count, int callers, int pause) {
    void (*const each[])(void) = {caller0, caller1, caller2, caller3, caller4,
                                  caller5, caller6, caller7, caller8, caller9};
    for (int made = 0; made < count; made++) {
        each[made % callers]();
        spin(pause);
    }
}

int main(int given, char **arguments) {
    if (given != 5) return 2;
    int count = atoi(arguments[2]);
    if (!strcmp(arguments[1], "faults")) {
        page = mmap(NULL, count * 4096L, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(page, count * 4096L, MADV_NOHUGEPAGE);
    }
    stand_by();
    loop(count, atoi(arguments[3]), atoi(arguments[4]));
    stand_by();
    return 0;
}
