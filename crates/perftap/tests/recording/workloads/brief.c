/* brief threads|children MICROSECONDS COUNT: half of the work in that many short-lived threads or
 * processes, half in the main thread. A child runs the program anew, and works in a constructor too. */
#include "truth.h"
#include <sys/resource.h>

static long long length, in_brief, in_steady;

APART void *brief(void *unused) { in_brief += burn(length); return unused; }
APART void steady(void) { in_steady += burn(length); }

APART __attribute__((constructor)) static void early(void) {
    const char *given = getenv("BRIEF_LENGTH");
    if (given) length = atoll(given) * 1000 / 2, brief(NULL);
    STAY();
}

int main(int count, char **arguments) {
    if (count < 4) {
        brief(NULL);
        tell("brief", in_brief);
        return 0;
    }
    length = atoll(arguments[2]) * 1000;
    setenv("BRIEF_LENGTH", arguments[2], 1);
    for (int left = atoi(arguments[3]); left > 0; left--) {
        if (!strcmp(arguments[1], "threads")) pthread_join(start_thread(brief, NULL), NULL);
        else if (fork() == 0) execl(arguments[0], arguments[0], NULL), abort();
        else wait(NULL);
        steady();
    }
    struct rusage children;
    getrusage(RUSAGE_CHILDREN, &children);
    long long seconds = children.ru_utime.tv_sec + children.ru_stime.tv_sec;
    long long microseconds = children.ru_utime.tv_usec + children.ru_stime.tv_usec;
    tell("brief", in_brief);
    tell("steady", in_steady);
    tell("all", clock_ns(CLOCK_PROCESS_CPUTIME_ID) + seconds * 1000 * MS + microseconds * 1000);
    return 0;
}
