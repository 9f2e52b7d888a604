/* Does what its input says, a line at a time, and answers with the amount that a mode should record:
 *   work, rest, step, grab, ask   CPU time, a sleep, calls, bytes, system calls
 *   copy                          time in the kernel
 *   exec PATH, become UID, hide   go on as that program, as that user, or without core dumps
 */
#include "truth.h"
#include <sys/prctl.h>
#include <sys/syscall.h>

#ifndef WORK
#define WORK work
#endif

APART long long WORK(void) { return burn(400 * MS); }
APART void step(void) { spin(50); }
APART void *grab(void) { void *block = malloc(12345); STAY(); return block; }
APART void ask(void) { syscall(SYS_getppid); STAY(); }

APART long long rest(void) {
    long long start = clock_ns(CLOCK_MONOTONIC);
    usleep(100000);
    return clock_ns(CLOCK_MONOTONIC) - start;
}

/* Time in the kernel. */
APART void copy(void) {
    static char bytes[1 << 20];
    FILE *zeros = fopen("/dev/zero", "r");
    for (long long start = cpu_ns(); cpu_ns() - start < 150 * MS;)
        if (read(fileno(zeros), bytes, sizeof bytes) < 0) abort();
    fclose(zeros);
}

int main(void) {
    char line[4096];
    setvbuf(stdin, NULL, _IONBF, 0);
    tell("ready", geteuid());
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = 0;
        long long answer = 0;
        if (!strncmp(line, "exec ", 5)) execl(line + 5, line + 5, NULL);
        else if (!strncmp(line, "become ", 7)) {
            int id = atoi(line + 7);
            if (setresgid(id, id, id) || setresuid(id, id, id)) abort();
            prctl(PR_SET_DUMPABLE, 1);
        } else if (!strcmp(line, "hide")) prctl(PR_SET_DUMPABLE, 0);
        else if (!strcmp(line, "work")) answer = WORK();
        else if (!strcmp(line, "rest")) answer = rest();
        else if (!strcmp(line, "copy")) copy();
        else if (!strcmp(line, "step")) for (; answer < 1000; answer++) step();
        else if (!strcmp(line, "grab")) for (; answer < 100 * 12345; answer += 12345) free(grab());
        else if (!strcmp(line, "ask")) for (; answer < 500; answer++) ask();
        else abort();
        tell("done", answer);
    }
    return 0;
}
