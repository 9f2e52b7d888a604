/* A busy service that checks its own results until its input ends, and reports any harm. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile int is_over;
static _Atomic long wrong, interrupted, rounds, sent, received;

KEPT unsigned step(unsigned x)
{
    switch (x % 7) {
    case 0: return x * 3 + 1;
    case 1: return x ^ 0x5bd1e995;
    case 2: x += 11; /* fall through */
    case 3: return x >> 1;
    case 4: return step(x / 7) + 2;
    case 5: return x + (unsigned)atoi("12");
    default: return ~x;
    }
}

KEPT unsigned mix(unsigned x, int depth) { return depth ? mix(step(x), depth - 1) * 31 + step(x + 1) : x; }

static unsigned expected[64];

KEPT void check(unsigned seed) { wrong += mix(seed % 64, 20) != expected[seed % 64]; }

KEPT void handler(int signal) { check(signal); received++; }

KEPT void *compute(void *unused)
{
    for (unsigned seed = 0; !is_over; seed++, rounds++) {
        check(seed);
        unsigned *block = calloc(seed % 100 + 1, sizeof *block);
        __asm__ volatile("" : "+r"(block) : : "memory");
        wrong += block[seed % 100]++;
        free(block);
        /* Busy in its own code, but with few enough calls for a slow machine to record. */
        for (volatile int spin = 0; spin < 20000; spin++)
            ;
        usleep(200);
    }
    return unused;
}

KEPT void *brief(void *unused) { check(1); return unused; }

/* Real-time signals queue, so each must arrive. */
KEPT void *pester(void *victim)
{
    for (pthread_t thread; !is_over; usleep(200)) {
        sent += !pthread_kill(*(pthread_t *)victim, SIGRTMIN);
        pthread_create(&thread, NULL, brief, NULL);
        pthread_join(thread, NULL);
    }
    return NULL;
}

KEPT void *waits(void *unused)
{
    struct epoll_event event;
    for (int poll = epoll_create1(0); !is_over;) {
        interrupted += epoll_wait(poll, &event, 1, 20) < 0;
        interrupted += nanosleep(&(struct timespec){0, 2000000}, NULL) < 0;
    }
    return unused;
}

int main(void)
{
    pthread_t self = pthread_self(), threads[5];
    for (unsigned seed = 0; seed < 64; seed++)
        expected[seed] = mix(seed, 20);
    signal(SIGRTMIN, handler);
    pthread_create(&threads[0], NULL, pester, &self);
    pthread_create(&threads[1], NULL, waits, NULL);
    for (int i = 2; i < 5; i++)
        pthread_create(&threads[i], NULL, compute, NULL);
    char line[64];
    do {
        printf("rounds %ld\n", rounds);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    wrong += !feof(stdin);
    is_over = 1;
    for (int i = 0; i < 5; i++)
        pthread_join(threads[i], NULL);
    usleep(1000);
    printf("wrong %ld\ninterrupted %ld\nlost_signals %ld\n", wrong, interrupted, sent - received);
    return 0;
}
