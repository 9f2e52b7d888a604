/* crowd SLEEPERS: that many idle threads, and two that are busy. After a line of input a third joins
 * in, and each works for 300 ms. */
#include "truth.h"
#include <stdatomic.h>

static atomic_int go;

APART void *sleeper(void *unused) {
    for (;;) pause();
    return unused;
}

APART void measured(const char *name) { tell(name, burn(300 * MS)); STAY(); }
APART void *first(void *unused) { while (!go) spin(1000); measured("first"); STAY(); return unused; }
APART void *second(void *unused) { while (!go) spin(1000); measured("second"); STAY(); return unused; }
APART void *late(void *unused) { measured("late"); STAY(); return unused; }

int main(int count, char **arguments) {
    int sleepers = count > 1 ? atoi(arguments[1]) : 0;
    for (int made = 0; made < sleepers; made++) start_thread(sleeper, NULL);
    pthread_t busy[] = {start_thread(first, NULL), start_thread(second, NULL)};
    stand_by();
    go = 1;
    pthread_join(start_thread(late, NULL), NULL);
    pthread_join(busy[0], NULL);
    pthread_join(busy[1], NULL);
    return 0;
}
