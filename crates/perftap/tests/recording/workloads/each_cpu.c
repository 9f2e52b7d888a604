/* The same work on each of the first two CPUs. */
#include "truth.h"
#include <sched.h>

static void move_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0) abort();
}

APART void on_first(void) { move_to(0); tell("on_first", burn(500 * MS)); STAY(); }
APART void on_second(void) { move_to(1); tell("on_second", burn(500 * MS)); STAY(); }

int main(void) {
    on_first();
    on_second();
    return 0;
}
