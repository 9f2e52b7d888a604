/* ping_pong ROUNDS: two threads on one CPU pass 7 bytes back and forth through two pipes. */
#include "truth.h"
#include <sched.h>

static int there[2], back[2], rounds;

static void pass(int from, int to, int first) {
    char bytes[7] = {0};
    for (int round = 0; round < rounds; round++) {
        if (!first && read(from, bytes, sizeof bytes) != sizeof bytes) abort();
        if (write(to, bytes, sizeof bytes) != sizeof bytes) abort();
        if (first && read(from, bytes, sizeof bytes) != sizeof bytes) abort();
        spin(10000);
    }
}

static void *pong(void *unused) {
    pass(there[0], back[1], 0);
    return unused;
}

int main(int count, char **arguments) {
    if (count != 2 || pipe(there) != 0 || pipe(back) != 0) return 2;
    rounds = atoi(arguments[1]);
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    sched_setaffinity(0, sizeof only, &only);
    pthread_t thread = start_thread(pong, NULL);
    pass(back[0], there[1], 1);
    pthread_join(thread, NULL);
    return 0;
}
