/* Serves as many requests as each line of its input says: "COUNT SORTS". A request calls each of four
 * functions once, but sort SORTS times. Each call uses 1 ms of CPU time and allocates one block,
 * which only sort leaks. */
#include "truth.h"

static void *volatile block;

#define STEP(name, leaks) \
    APART void name(void) { \
        block = malloc(64); \
        burn(MS); \
        if (!leaks) free(block); \
        STAY(); \
    }

STEP(parse, 0)
STEP(look_up, 0)
STEP(sort, 1)
STEP(reply, 0)

int main(void) {
    tell("ready", getpid());
    for (int count, sorts; scanf("%d %d", &count, &sorts) == 2; tell("done", count)) {
        for (int request = 0; request < count; request++) {
            parse();
            look_up();
            for (int round = 0; round < sorts; round++) sort();
            reply();
        }
    }
    return 0;
}
