/* Calls whose number and time are known. With `wait` it does a round for each line of input. */
#include <stdio.h>
#include <time.h>
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

static volatile int sink;

static unsigned long long clock_of(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void say(const char *name, unsigned long long figure)
{
    printf("%s %llu\n", name, figure);
    fflush(stdout);
}

KEPT int tiny(int x) { return x + 1; }

KEPT void leaf(int rounds)
{
    for (int i = 0; i < rounds; i++)
        sink++;
}

KEPT int fibonacci(int n)
{
    if (n < 2)
        return n;
    int sum = fibonacci(n - 1) + fibonacci(n - 2);
    sink = sum;
    return sum;
}

KEPT void jumps_on(int rounds) { leaf(rounds + 1); }

KEPT void naps(void) { usleep(20000); }

KEPT void branch(void)
{
    for (int i = 0; i < 3; i++)
        leaf(tiny(i));
    jumps_on(1);
    sink = getppid();
}

KEPT void *worker(void *unused)
{
    for (int i = 0; i < 1000; i++)
        branch();
    return unused;
}

/* Each call is timed from outside by the program itself. */
KEPT void timed(void) { leaf(60000); sink++; }

KEPT void measure(void)
{
    unsigned long long elapsed = 0, cpu = clock_of(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < 2000; i++) {
        unsigned long long start = clock_of(CLOCK_MONOTONIC);
        timed();
        elapsed += clock_of(CLOCK_MONOTONIC) - start;
    }
    say("timed_cpu", clock_of(CLOCK_THREAD_CPUTIME_ID) - cpu);
    say("timed", elapsed);
    elapsed = clock_of(CLOCK_MONOTONIC);
    naps();
    say("naps", clock_of(CLOCK_MONOTONIC) - elapsed);
}

KEPT void round_of_calls(void)
{
    pthread_t threads[3];
    /* One after the other, so that each takes over the last one's stack. */
    for (int i = 0; i < 3; i++) {
        pthread_create(&threads[i], NULL, worker, NULL);
        pthread_join(threads[i], NULL);
    }
    fibonacci(15);
    sink++;
}

__attribute__((constructor)) KEPT static void constructor(void) { leaf(1); sink++; }

KEPT void in_child(void) { leaf(1); sink++; }

KEPT void family(char *program)
{
    if (!fork()) {
        in_child();
        execl("./absent", "absent", NULL);
        execl(program, program, "child", NULL);
        _exit(1);
    }
    wait(NULL);
#ifdef PLUGIN
    for (int i = 0; i < 2; i++) {
        void *plugin = dlopen("./libplugin.so", RTLD_NOW);
        ((void (*)(void))dlsym(plugin, "plugin_entry"))();
        dlclose(plugin);
    }
#endif
}

int main(int count, char **arguments)
{
    const char *what = count > 1 ? arguments[1] : "";
    char line[64];
    if (!strcmp(what, "child")) {
        branch();
    } else if (!strcmp(what, "family")) {
        family(arguments[0]);
    } else if (!strcmp(what, "wait")) {
        for (say("ready", getpid()); fgets(line, sizeof line, stdin); say("done", 1))
            line[0] == 'm' ? measure() : round_of_calls();
    } else {
        round_of_calls();
        if (!strcmp(what, "measure"))
            measure();
    }
    return 0;
}
