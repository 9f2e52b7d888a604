/* Serves as many requests as each line of its input says: "COUNT SORTS". A request calls each of four
 * functions once, but sort SORTS times. Each call uses 1 ms of CPU time and allocates one block. */
#include "truth.h"

static void *volatile block;

#define STEP(name) \
    APART void name(void) { \
        block = malloc(64); \
        burn(MS); \
        free(block); \
        STAY(); \
    }

STEP(parse)
STEP(look_up)
STEP(sort)
STEP(reply)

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
