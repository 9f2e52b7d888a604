/* Sends a busy child numbered signals, and stops and continues it. Both print what they have seen. */
#include "../truth.h"
#include <signal.h>

enum { SIGNALS = 4000, STOPS = 40 };

static volatile sig_atomic_t received, disordered, continued;

static void note(int signal, siginfo_t *info, void *context) {
    (void)context;
    if (signal == SIGCONT) continued++;
    else disordered += info->si_value.sival_int != received++ || info->si_pid != getppid();
}

APART void busy(void) {
    while (received < SIGNALS) spin(1000);
}

int main(void) {
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO};
    sigaction(SIGRTMIN, &action, NULL);
    sigaction(SIGCONT, &action, NULL);
    pid_t child = fork();
    if (child == 0) {
        busy();
        tell("received", received);
        tell("disordered", disordered);
        tell("continued", continued > 0);
        return 7;
    }
    int status, stops = 0, ran_while_stopped = 0;
    clockid_t clock;
    clock_getcpuclockid(child, &clock);
    for (int number = 0; number < SIGNALS; number++) {
        if (number % (SIGNALS / STOPS) == 0) {
            kill(child, SIGSTOP);
            stops += waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP;
            usleep(2000);
            long long before = clock_ns(clock);
            usleep(5000);
            ran_while_stopped += clock_ns(clock) - before > 2 * MS;
            kill(child, SIGCONT);
        }
        while (sigqueue(child, SIGRTMIN, (union sigval){number})) usleep(100);
        if (number % 4 == 0) usleep(100);
    }
    waitpid(child, &status, 0);
    tell("status", WEXITSTATUS(status));
    tell("stops", stops);
    tell("ran_while_stopped", ran_while_stopped);
    return 0;
}
