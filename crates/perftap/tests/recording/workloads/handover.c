/* handover ROUNDS CPU CPU: two threads on those CPUs pass a semaphore back and forth. */
#include "truth.h"
#include <sched.h>
#include <semaphore.h>

sem_t to_ping, to_pong;
static int rounds;

APART void serve(sem_t *other) { sem_post(other); STAY(); }
APART void receive(sem_t *own) { sem_wait(own); STAY(); }

INLINED void settle_on(const char *name, const char *cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(atoi(cpu), &only);
    sched_setaffinity(0, sizeof only, &only);
    pthread_setname_np(pthread_self(), name);
}

APART void *pong(void *cpu) {
    settle_on("pong", cpu);
    for (int round = 0; round < rounds; round++) receive(&to_pong), serve(&to_ping);
    return NULL;
}

APART void ping(const char *cpu) {
    settle_on("ping", cpu);
    for (int round = 0; round < rounds; round++) serve(&to_pong), receive(&to_ping);
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    rounds = atoi(arguments[1]);
    sem_init(&to_ping, 0, 0);
    sem_init(&to_pong, 0, 0);
    stand_by();
    long long start = clock_ns(CLOCK_MONOTONIC);
    pthread_t thread = start_thread(pong, arguments[3]);
    ping(arguments[2]);
    pthread_join(thread, NULL);
    tell("elapsed", clock_ns(CLOCK_MONOTONIC) - start);
    tell("cpu", clock_ns(CLOCK_PROCESS_CPUTIME_ID));
    stand_by();
    return 0;
}
