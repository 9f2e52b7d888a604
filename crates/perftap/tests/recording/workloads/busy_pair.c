/* busy_pair ROUNDS: two threads on one CPU pass a semaphore back and forth. The client waits in three
 * functions that have the same stack pointer. Each 50,000th time, the server takes 30 ms to answer. */
#include "truth.h"
#include <sched.h>
#include <semaphore.h>
#include <sys/resource.h>
#ifdef PAUSES
#include <perftap.h>
#endif

sem_t requests, replies;
static int rounds;
static long long sleeps[3], slow_time;

INLINED int is_slow(int round) { return round % 50000 == 49999; }

INLINED long long voluntary_switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

APART void call(int kind) {
    long long before = voluntary_switches();
    sem_post(&requests);
    sem_wait(&replies);
    sleeps[kind] += voluntary_switches() - before;
}

APART void often(void) { call(0); STAY(); }
APART void sometimes(void) { call(1); STAY(); }
APART void slow(void) { call(2); STAY(); }

APART void answer(void) { sem_post(&replies); STAY(); }
APART void answer_late(void) { usleep(30000); sem_post(&replies); STAY(); }

APART void *server(void *unused) {
    pthread_setname_np(pthread_self(), "server");
    for (int round = 0; round < rounds; round++) {
        sem_wait(&requests);
        is_slow(round) ? answer_late() : answer();
    }
    return unused;
}

APART void client(void) {
    for (int round = 0; round < rounds; round++) {
        /* Stacks are copied until the kernel has unwind tables, and a flood of copies would be cut short. */
        if (round < 1000) burn(MS / 2);
        long long start = clock_ns(CLOCK_MONOTONIC);
        is_slow(round) ? slow() : round % 4 ? often() : sometimes();
        if (is_slow(round)) slow_time += clock_ns(CLOCK_MONOTONIC) - start;
    }
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    rounds = atoi(arguments[1]);
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(sched_getcpu(), &only);
    sched_setaffinity(0, sizeof only, &only);
    /* A batch thread does not preempt its waker, so each round has two sleeps. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    sem_init(&requests, 0, 0);
    sem_init(&replies, 0, 0);
    stand_by();
#ifdef PAUSES
    perftap_stop(PERFTAP_PROCESS);
    perftap_start(PERFTAP_PROCESS);
#endif
    long long start = clock_ns(CLOCK_MONOTONIC);
    pthread_t thread = start_thread(server, NULL);
    client();
    pthread_join(thread, NULL);
    tell("elapsed", clock_ns(CLOCK_MONOTONIC) - start);
    tell("often", sleeps[0]);
    tell("sometimes", sleeps[1]);
    tell("slow", slow_time);
    return 0;
}
