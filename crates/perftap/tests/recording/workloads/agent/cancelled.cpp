// Threads in waits with a timeout, which are cancelled after a line of input. Each has a destructor to run.
#include "../truth.h"
#include <signal.h>
#include <sys/epoll.h>

static int destructed;

struct Guard {
    ~Guard() { __atomic_add_fetch(&destructed, 1, __ATOMIC_RELAXED); }
};

APART void *wait_in(void *kind) {
    Guard guard;
    timespec time = {100, 0};
    epoll_event event;
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    if ((intptr_t)kind == 0) sigtimedwait(&set, nullptr, &time);
    if ((intptr_t)kind == 1) epoll_wait(epoll_create1(0), &event, 1, 100000);
    if ((intptr_t)kind == 2) epoll_pwait2(epoll_create1(0), &event, 1, &time, nullptr);
    return nullptr;
}

int main() {
    pthread_t threads[3];
    for (intptr_t kind = 0; kind < 3; kind++) threads[kind] = start_thread(wait_in, (void *)kind);
    stand_by();
    for (pthread_t thread : threads) pthread_cancel(thread), pthread_join(thread, nullptr);
    tell("destructed", destructed);
    return 0;
}
