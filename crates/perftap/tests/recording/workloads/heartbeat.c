/* Alternates a little work with a wait that any signal or stop would interrupt, until its input ends.
 * Then prints how often it was disturbed. */
#include "truth.h"
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>

static volatile sig_atomic_t signals;

static void count(int signal) { signals += signal > 0; }

int main(void) {
    for (int number = 1; number < 32; number++) sigaction(number, &(struct sigaction){.sa_handler = count}, NULL);
    int poller = epoll_create1(0), interruptions = 0, beats = 0, ready;
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
    tell("ready", getpid());
    while ((ready = epoll_wait(poller, &event, 1, 1)) <= 0) {
        interruptions += ready < 0 && errno == EINTR;
        beats++;
        burn(200000);
    }
    tell("beats", beats);
    tell("interruptions", interruptions);
    tell("signals", signals);
    return 0;
}
