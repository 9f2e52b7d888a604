/* Alternates 200 µs of work with each of the waits that a stop interrupts, and prints how they ended. */
#include "../truth.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/syscall.h>

static int poller, sockets[2], semaphore;
static aio_context_t context;

/* Each returns whether it failed with EINTR. */
static int wait_in(int kind, int milliseconds) {
    struct timespec time = {0, milliseconds * MS};
    struct epoll_event event;
    struct io_event done;
    sigset_t set;
    sigemptyset(&set);
    errno = 0;
    switch (kind) {
    case 0: epoll_wait(poller, &event, 1, milliseconds); break;
    case 1: epoll_pwait(poller, &event, 1, milliseconds, &set); break;
    case 2: syscall(SYS_epoll_pwait2, poller, &event, 1, (long long[]){0, milliseconds * MS}, NULL, 0); break;
    case 3: sigaddset(&set, SIGUSR1), sigtimedwait(&set, NULL, &time); break;
    case 4: semtimedop(semaphore, &(struct sembuf){0, -1, 0}, 1, &time); break;
    case 5: syscall(SYS_io_getevents, context, 1, 1, &done, &time); break;
    default: recv(sockets[0], &event, 1, 0);
    }
    return errno == EINTR;
}

/* The time that this thread has waited for a CPU, which is not the wait's fault. */
static long long queued(void) {
    static int file;
    char text[99] = "";
    if (!file) file = open("/proc/thread-self/schedstat", O_RDONLY);
    return pread(file, text, sizeof text - 1, 0) > 0 ? atoll(strchr(text, ' ')) : 0;
}

APART long long work(long long time) { return burn(time); }

int main(int count, char **arguments) {
    enum { TIMEOUT = 1, LONG = 200 };
    int rounds = count > 1 ? atoi(arguments[1]) : 0, interruptions = 0, early = 0, late = 0;
    poller = epoll_create1(0);
    semaphore = semget(IPC_PRIVATE, 1, 0600);
    if (semaphore < 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) || syscall(SYS_io_setup, 1, &context)) abort();
    setsockopt(sockets[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, TIMEOUT * 1000}, sizeof(struct timeval));
    stand_by();
    long long used = 0;
    for (int round = 0; round < rounds; round++) {
        /* Half are epoll_wait. A socket's timeout is in ticks, so it is not timed. */
        int kind = round % 2 ? 0 : 1 + round / 2 % 6;
        long long start = clock_ns(CLOCK_MONOTONIC), before = queued();
        used += work(200000);
        long long entered = clock_ns(CLOCK_MONOTONIC);
        interruptions += wait_in(kind, TIMEOUT);
        long long end = clock_ns(CLOCK_MONOTONIC);
        early += kind < 6 && end - entered < TIMEOUT * MS;
        late += kind < 6 && end - start - (queued() - before) > 2 * TIMEOUT * MS;
    }
    long long start = clock_ns(CLOCK_MONOTONIC);
    interruptions += wait_in(0, LONG);
    tell("long_wait", clock_ns(CLOCK_MONOTONIC) - start);
    semctl(semaphore, 0, IPC_RMID);
    tell("work", used);
    tell("interruptions", interruptions);
    tell("early", early);
    tell("late", late);
    return 0;
}
