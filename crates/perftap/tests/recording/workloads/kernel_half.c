/* Half of the time in user code, half in the kernel. */
#include "truth.h"
#include <fcntl.h>

APART long long compute(void) { return burn(100 * MS); }

APART long long read_zeros(int zeros) {
    static char buffer[4 << 20];
    long long start = cpu_ns();
    while (cpu_ns() - start < 100 * MS)
        if (read(zeros, buffer, sizeof buffer) < 0) abort();
    return cpu_ns() - start;
}

int main(void) {
    int zeros = open("/dev/zero", O_RDONLY);
    for (int round = 0; round < 6; round++) {
        tell("compute", compute());
        tell("read_zeros", read_zeros(zeros));
    }
    return 0;
}
