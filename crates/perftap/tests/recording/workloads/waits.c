/* Waits of every sort, each in a function of its own, which prints how long it was off the CPU. */
#include "truth.h"
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>

enum { ROUNDS = 20, BLOCK = 64 << 10 };

INLINED long long off_cpu_ns(void) { return clock_ns(CLOCK_MONOTONIC) - cpu_ns(); }

#define TIMED(name, call) \
    static long long in_##name; \
    APART void name(void) { long long start = off_cpu_ns(); call; in_##name += off_cpu_ns() - start; }

pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static sem_t may_start, has_started;
static int work, ends[2], file;
static char block[BLOCK];
static volatile char *page;

TIMED(take_lock, pthread_mutex_lock(&cache_lock))
TIMED(await_work, while (!work) pthread_cond_wait(&has_work, &queue_lock))
TIMED(doze, usleep(10000))
TIMED(read_pipe, if (read(ends[0], block, 100) != 100) abort())
TIMED(flush_file, fsync(file))
TIMED(touch_page, (void)*page)

APART void release_lock(void) { pthread_mutex_unlock(&cache_lock); STAY(); }
APART void give_work(void) { pthread_cond_signal(&has_work); STAY(); }
APART void write_pipe(void) { if (write(ends[1], block, 100) != 100) abort(); }

APART void *partner(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        sem_wait(&may_start);
        pthread_mutex_lock(&cache_lock);
        sem_post(&has_started);
        usleep(10000);
        release_lock();
        usleep(10000);
        pthread_mutex_lock(&queue_lock);
        work = 1;
        pthread_mutex_unlock(&queue_lock);
        give_work();
        usleep(10000);
        write_pipe();
    }
    return unused;
}

int main(void) {
    if (pipe(ends) || (file = open("data", O_RDWR | O_CREAT, 0600)) < 0) abort();
    sem_init(&may_start, 0, 0);
    sem_init(&has_started, 0, 0);
    pthread_t thread = start_thread(partner, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        sem_post(&may_start);
        sem_wait(&has_started);
        take_lock();
        pthread_mutex_unlock(&cache_lock);
        pthread_mutex_lock(&queue_lock);
        await_work();
        work = 0;
        pthread_mutex_unlock(&queue_lock);
        read_pipe();
        doze();
        if (write(file, block, BLOCK) != BLOCK) abort();
        flush_file();
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        page = mmap(NULL, BLOCK, PROT_READ, MAP_SHARED, file, round * BLOCK);
        touch_page();
        munmap((void *)page, BLOCK);
    }
    pthread_join(thread, NULL);
    tell("take_lock", in_take_lock);
    tell("await_work", in_await_work);
    tell("doze", in_doze);
    tell("read_pipe", in_read_pipe);
    tell("flush_file", in_flush_file);
    tell("touch_page", in_touch_page);
    tell("cpu", cpu_ns());
    return 0;
}
