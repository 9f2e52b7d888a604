/* execs PROGRAM: runs a setuid copy of itself often, from a child's first thread or from a later one,
 * with so many arguments that samples meet the exec. Prints how often it lacked its rights. */
#include "../truth.h"

enum { WORDS = 4000 };

static char *words[WORDS + 1];

static void *run(void *unused) {
    burn(MS);
    execv(words[0], words);
    _exit(2);
    return unused;
}

int main(int count, char **arguments) {
    if (count > 2) return geteuid() == getuid() || count != WORDS || !getenv("PATH");
    for (int index = 0; index < WORDS; index++) words[index] = arguments[1];
    int deprived = 0, status;
    for (int round = 0; round < 150; round++) {
        if (fork() == 0) round % 2 ? pthread_join(start_thread(run, NULL), NULL) : !run(NULL);
        wait(&status);
        deprived += status != 0;
    }
    tell("deprived", deprived);
    return 0;
}
