/* Forks more children than there are slots, and kills each at a random moment of its calls, allocations
 * and failing execs. After another line of input it does some work, which must be recorded in full. */
#include "../truth.h"
#include <signal.h>

APART void allocates(int depth) {
    void *volatile block = depth ? (allocates(depth - 1), NULL) : malloc(50);
    free(block);
}

APART void survivor(void) {
    for (int depth = 0; depth < 300; depth++) allocates(depth);
    STAY();
}

static void *in_new_thread(void *unused) { return survivor(), unused; }

int main(void) {
    stand_by();
    for (int round = 0; round < 1500; round++) {
        pid_t child = fork();
        for (int depth = round; !child; depth++) {
            allocates(depth % 200);
            if (round % 8 == 0) execl("/nonexistent", "nonexistent", NULL);
        }
        usleep(rand() % 300);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    stand_by();
    pthread_join(start_thread(in_new_thread, NULL), NULL);
    return 0;
}
