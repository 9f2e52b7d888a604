/* Large writes, small writes and large writes again, with no pause. Prints when the small ones were. */
#include "truth.h"
#include <fcntl.h>

static long long write_blocks(int file, int count, int size) {
    static char block[1 << 16];
    while (count--)
        if (write(file, block, size) != size) abort();
    return clock_ns(CLOCK_MONOTONIC);
}

int main(void) {
    int file = open("/dev/null", O_WRONLY);
    long long from = write_blocks(file, 20000, 1 << 16), to = write_blocks(file, 10, 1);
    write_blocks(file, 20, 1 << 16);
    tell("from", from);
    tell("to", to);
    return 0;
}
