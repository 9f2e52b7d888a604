/* Prints what a program inherits: its environment, signal state, descriptors and limits. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

int main(int count, char **arguments, char **environment) {
    for (int index = 0; index < count; index++) puts(arguments[index]);
    while (*environment) puts(*environment++);
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction action = {0};
        sigaction(signal, NULL, &action);
        if (action.sa_handler != SIG_DFL) printf("ignored %d\n", signal);
        if (sigismember(&mask, signal)) printf("blocked %d\n", signal);
    }
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        if (fcntl(descriptor, F_GETFD) != -1) printf("open %d\n", descriptor);
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        printf("limit %d %lu %lu\n", resource, limit.rlim_cur, limit.rlim_max);
    }
    return 0;
}
