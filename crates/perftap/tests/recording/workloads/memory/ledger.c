#define _GNU_SOURCE
#include "ledger.h"
#include <alloca.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define PAGE 4096
static volatile size_t too_much = (size_t)1 << 62;

KEPT void temporary(void)
{
    for (int index = 0; index < 5000; index++)
        free(used(malloc(index % 100)));
    TELL(5000, 50 * 4950, 0);
}

KEPT void leaks(void)
{
    for (int index = 0; index < 77; index++)
        used(calloc(3, 101));
    TELL(77, 77 * 303, 77 * 303);
}

/* The allocator maps these by itself. */
KEPT void large(void)
{
    void *first = used(malloc(40000001)), *second = used(malloc(40000003));
    free(first);
    free(used(realloc(second, 90000000)));
    TELL(3, 170000004, 0);
}

KEPT void grows(void)
{
    void *block = used(NULL);
    for (int size = 1000; size <= 10000; size += 1000)
        block = used(realloc(block, size));
    errno = 0;
    if (realloc(block, too_much) || malloc(too_much) || calloc(too_much, 8))
        abort();
    TELL(10, 55000, 10000);
}

KEPT void aligned(void)
{
    void *block;
    if (posix_memalign(&block, 256, 1001) || !posix_memalign(&block, 3, 8))
        abort();
    used(block);
    free(used(aligned_alloc(64, 6400)));
    free(used(memalign(4096, 13)));
    TELL(3, 7414, 1001);
}

KEPT void maps(void)
{
    int access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
    char *holed = mmap(0, 10 * PAGE, access, kind, -1, 0), *moved = mmap(0, PAGE, access, kind, -1, 0);
    munmap(holed + 2 * PAGE, 3 * PAGE);
    used(mremap(moved, PAGE, 100 * PAGE, MREMAP_MAYMOVE));
    munmap(mmap(0, 5000, access, kind, -1, 0), 5000);
    used(mmap(0, 1 << 30, PROT_NONE, kind, -1, 0));
    TELL(4, 111 * PAGE + 5000, 107 * PAGE);
}

static int channel[2];

KEPT void *produces(void *unused)
{
    for (int index = 0; index < 3000; index++) {
        void *block = malloc(48);
        if (write(channel[1], &block, sizeof block) < 0)
            abort();
    }
    TELL(3000, 3000 * 48, 0);
    return unused;
}

KEPT void hands_over(void)
{
    pthread_t threads[3];
    if (pipe(channel))
        abort();
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, produces, NULL);
    for (int index = 0; index < 9000; index++) {
        void *block;
        free(read(channel[0], &block, sizeof block) > 0 ? block : NULL);
    }
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

KEPT void deepest(void)
{
    for (int index = 0; index < 300; index++)
        free(used(malloc(7)));
    TELL(300, 2100, 0);
}

/* These frames are found from the frame pointer. */
KEPT void descends(int depth)
{
    used(alloca(depth % 7 * 100));
    if (depth)
        descends(depth - 1);
    else
        deepest();
    used(NULL);
}

KEPT void in_handler(int signal)
{
    used(malloc(signal));
    TELL(1, signal, signal);
}

KEPT void in_child(void)
{
    used(malloc(555));
    TELL(1, 555, 555);
}

/* What the child frees is its own copy. */
KEPT void forks(void)
{
    void *inherited = used(malloc(4444));
    fflush(stdout);
    if (!fork()) {
        free(inherited);
        in_child();
        fflush(stdout);
        _exit(0);
    }
    wait(NULL);
    TELL(2, 4444 + 555, 4444 + 555);
}

KEPT void outlasts(void)
{
    void *block = used(malloc(31));
    usleep(120000);
    free(block);
    TELL(1, 31, 0);
}

KEPT void round_of_allocations(void)
{
    temporary();
    large();
    leaks();
    grows();
    aligned();
    maps();
    hands_over();
    descends(500);
    signal(SIGUSR1, in_handler);
    raise(SIGUSR1);
    forks();
    outlasts();
    used(NULL);
}
