/* A service near its limits. It holds HELD MiB, and perhaps locks its memory. For each line of input,
 * eight threads make many calls and allocations while it takes a block of BLOCK MiB for a moment.
 * It answers with the number of requests for memory that have failed. */
#include "../truth.h"
#include <malloc.h>
#include <sys/mman.h>

enum { THREADS = 8 };
static _Atomic int failures;
static pthread_barrier_t turn;

APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

APART void allocate(size_t size) {
    void *volatile block = malloc(size);
    failures += !block;
    free(block);
}

APART void *serve(void *unused) {
    for (;;) {
        pthread_barrier_wait(&turn);
        for (int round = 0; round < 20000; round++) allocate(fibonacci(round % 4 + 3));
        pthread_barrier_wait(&turn);
    }
    return unused;
}

int main(int count, char **arguments) {
    size_t held = atol(arguments[1]) << 20, block = atol(arguments[2]) << 20;
    mallopt(M_ARENA_MAX, 1);
    static char *volatile memory;
    memory = memset(malloc(held + 1), 1, held);
#ifdef LOCKS
    failures += mlockall(MCL_CURRENT | MCL_FUTURE) != 0;
#endif
    pthread_barrier_init(&turn, NULL, THREADS + 1);
    for (int index = 0; index < THREADS; index++) start_thread(serve, NULL);
    tell("ready", getpid());
    for (char line[64]; count > 3 || fgets(line, sizeof line, stdin); count = 3) {
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
        allocate(block);
        tell("failures", failures);
    }
    return memory == NULL;
}
