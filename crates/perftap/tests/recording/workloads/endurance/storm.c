/* Starts short tasks in every way there is, for as many rounds as each line of its input says. Each
 * task does one piece of work, and its status shows whether that came out right. */
#include "../truth.h"
#include <errno.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>

enum { RIGHT = 42, BLOCK = 1234 };

static char *again[] = {"./storm", "piece", NULL};
static long wrong, pieces;

APART int piece(void) {
    unsigned char *block = malloc(BLOCK);
    memset(block, RIGHT, BLOCK);
    STAY();
    spin(200000);
    int result = block[BLOCK - 1];
    free(block);
    return result;
}

static void reap(void) {
    int status;
    wrong += wait(&status) < 0 || status != RIGHT << 8;
    pieces++;
}

static void *in_thread(void *unused) { wrong += piece() != RIGHT; return unused; }

static void *exec_in_thread(void *unused) { execv(again[0], again); return unused; }

APART void by_vfork(void) {
    if (!vfork()) execv(again[0], again), _exit(1);
    reap();
}

APART void round_of_tasks(void) {
    if (!fork()) _exit(piece());
    reap();
    if (!fork()) execv(again[0], again), _exit(1);
    reap();
    by_vfork();
    pid_t child;
    wrong += posix_spawn(&child, again[0], NULL, NULL, again, environ) != 0;
    reap();
    wrong += posix_spawn(&child, "./missing", NULL, NULL, again, environ) != ENOENT;
    if (!fork()) _exit(execv("/etc/passwd", again) < 0 && errno == EACCES ? piece() : 1);
    reap();
    if (!fork()) pthread_join(start_thread(exec_in_thread, NULL), NULL), _exit(1);
    reap();
    /* An orphan, as a daemon is. */
    if (!fork()) _exit(fork() ? RIGHT : piece());
    reap();
    reap();
    pthread_join(start_thread(in_thread, NULL), NULL);
}

static long long cpu_of_family(void) {
    struct rusage used;
    getrusage(RUSAGE_CHILDREN, &used);
    long long seconds = used.ru_utime.tv_sec + used.ru_stime.tv_sec;
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID) + seconds * 1000 * MS + (used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1000;
}

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "piece")) return piece();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    long long before = cpu_of_family();
    tell("ready", getpid());
    for (int rounds; scanf("%d", &rounds) == 1; tell("done", wrong))
        while (rounds--) round_of_tasks();
    tell("pieces", pieces);
    tell("cpu", cpu_of_family() - before);
    return 0;
}
