/* Serves a batch of requests for each line of its input, while other threads keep the allocator busy
 * and check what it gives them. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define CACHED 64

static _Atomic long wrong;
static void *cache[CACHED], *held, *volatile latest;

KEPT void *scratch(void) { return latest = malloc(20000); }
KEPT void *cached(void) { return latest = malloc(500); }
KEPT void forgets(void) { latest = malloc(100); }
KEPT void holds(void) { held = malloc(7777); }

KEPT void serve(int request)
{
    void *buffer = scratch();
    free(cache[request % CACHED]);
    cache[request % CACHED] = cached();
    forgets();
    free(buffer);
}

KEPT void *churns(void *unused)
{
    for (unsigned round = 0;; round++) {
        unsigned size = round * 7919 % 3000 + 1;
        errno = EDOM;
        unsigned char *block = calloc(size, 1);
        wrong += block[size - 1] != 0;
        memset(block, round, size);
        block = realloc(block, 2 * size);
        wrong += block[size - 1] != (unsigned char)round;
        free(block);
        wrong += errno != EDOM;
        if (round % 200 == 0)
            usleep(500);
    }
    return unused;
}

int main(void)
{
    char line[100];
    pthread_t thread;
    for (int index = 0; index < 2; index++)
        pthread_create(&thread, NULL, churns, NULL);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready 1");
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "hold\n"))
            holds();
        else if (!strcmp(line, "release\n"))
            free(held);
        for (int request = 0; request < atoi(line); request++)
            serve(request);
        printf("wrong %ld\n", wrong);
    }
    return 0;
}
