/* What the workloads share: work that is measured by the thread's own CPU clock. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000LL

#ifdef __clang__
#define APART __attribute__((noinline, used))
#else
#define APART __attribute__((noipa, used))
#endif
#define INLINED static inline __attribute__((always_inline))

/* After a call, keeps it from becoming a jump, which would take the caller off the stack. */
#define STAY() __asm__ volatile("" ::: "memory")

INLINED long long clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

INLINED long long cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

INLINED void spin(int rounds) {
    unsigned value = 1;
    for (int round = 0; round < rounds; round++) {
        value = value * 31 + 7;
        __asm__ volatile("" : "+r"(value));
    }
}

/* Uses at least this much CPU time in the calling function itself, and returns how much it was. */
INLINED long long burn(long long wanted) {
    long long start = cpu_ns(), used;
    do spin(wanted < 5 * MS ? 20000 : 200000);
    while ((used = cpu_ns() - start) < wanted);
    return used;
}

/* Prints a named number for the test. One write, so that the lines of several processes do not mix. */
INLINED void tell(const char *name, long long figure) { dprintf(1, "%s %lld\n", name, figure); }

/* Signals to the test that the workload is set up, and waits for a line or the end of its input. */
INLINED void stand_by(void) {
    tell("ready", getpid());
    for (char byte = 0; read(0, &byte, 1) == 1 && byte != '\n';) {}
}

INLINED pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    if (pthread_create(&thread, &small, body, argument) != 0) abort();
    return thread;
}
