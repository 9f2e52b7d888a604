/* A thread in each kind of wait with a timeout. Each prints by how many milliseconds its wait has missed
 * the timeout, and whether its result was another than in a bare run. */
#include "../truth.h"
#include <errno.h>
#include <liburing.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/syscall.h>

enum { TIMEOUT = 2500, KINDS = 11 };
static const char *names[KINDS] = {"epoll_wait",   "epoll_pwait",  "epoll_pwait2", "sigtimedwait",
                                   "semtimedop",   "io_getevents", "poll",         "nanosleep",
                                   "uring_submit", "uring_wait",   "uring_timeout"};
static _Atomic int wrong, early;
static pthread_barrier_t ready;

APART void *wait_in(void *number) {
    struct timespec time = {TIMEOUT / 1000, TIMEOUT % 1000 * MS};
    struct __kernel_timespec span = {time.tv_sec, time.tv_nsec};
    int kind = (intptr_t)number, poller = epoll_create1(0), semaphore = semget(IPC_PRIVATE, 1, 0600), is_right;
    aio_context_t context = 0;
    struct epoll_event event;
    struct io_event done;
    struct io_uring ring;
    struct io_uring_cqe *completion;
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    if (syscall(SYS_io_setup, 1, &context) || io_uring_queue_init(4, &ring, 0)) exit(77);
    if (kind == 8 || kind == 9) io_uring_prep_timeout(io_uring_get_sqe(&ring), &span, 0, 0);
    pthread_barrier_wait(&ready);
    long long start = clock_ns(CLOCK_MONOTONIC);
    switch (kind) {
    case 0: is_right = epoll_wait(poller, &event, 1, TIMEOUT) == 0; break;
    case 1: is_right = epoll_pwait(poller, &event, 1, TIMEOUT, &set) == 0; break;
    case 2: is_right = syscall(SYS_epoll_pwait2, poller, &event, 1, &span, NULL, 0) == 0; break;
    case 3: is_right = sigtimedwait(&set, NULL, &time) < 0 && errno == EAGAIN; break;
    case 4: is_right = semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &time) < 0 && errno == EAGAIN; break;
    case 5: is_right = syscall(SYS_io_getevents, context, 1, 1, &done, &time) == 0; break;
    case 6: is_right = poll(NULL, 0, TIMEOUT) == 0; break;
    case 7: is_right = nanosleep(&time, NULL) == 0; break;
    case 8: is_right = io_uring_submit_and_wait(&ring, 1) == 1 && io_uring_cq_ready(&ring) == 1; break;
    case 9: is_right = io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0; break;
    default: is_right = io_uring_wait_cqe_timeout(&ring, &completion, &span) == -ETIME;
    }
    long long late = clock_ns(CLOCK_MONOTONIC) - start - TIMEOUT * MS;
    wrong += !is_right || time.tv_nsec != TIMEOUT % 1000 * MS || span.tv_nsec != time.tv_nsec;
    early += late < 0;
    semctl(semaphore, 0, IPC_RMID);
    tell(names[kind], late < 0 ? 0 : late / MS);
    return NULL;
}

int main(void) {
    pthread_t threads[KINDS];
    pthread_barrier_init(&ready, NULL, KINDS + 1);
    for (intptr_t kind = 0; kind < KINDS; kind++) threads[kind] = start_thread(wait_in, (void *)kind);
    pthread_barrier_wait(&ready);
    tell("ready", getpid());
    for (int kind = 0; kind < KINDS; kind++) pthread_join(threads[kind], NULL);
    tell("wrong", wrong);
    tell("early", early);
    return 0;
}
