/* For each line of input, which holds a number: that many rounds of system calls, from frames of many
 * kinds beneath 64 KiB of stack. Each line also makes one call from frames that no simple rule fits. */
#include "truth.h"
#include <alloca.h>
#include <signal.h>

APART void call(void) { getppid(); STAY(); }

APART void sized_at_run_time(int size) {
    char *room = alloca(size);
    call();
    __asm__ volatile("" ::"r"(room) : "memory");
}

/* Its callers need their frame pointer back. */
APART void uses_the_frame_pointer(void) {
    __asm__ volatile("xor %%ebp, %%ebp" ::: "ebp");
    call();
    STAY();
}

APART void framed(int size) {
    char *room = alloca(size);
    uses_the_frame_pointer();
    __asm__ volatile("" ::"r"(room) : "memory");
}

APART int compare(const void *one, const void *other) {
    call();
    return *(const int *)one - *(const int *)other;
}

APART void through_the_library(void) {
    int numbers[] = {3, 1, 2};
    qsort(numbers, 3, sizeof *numbers, compare);
    STAY();
}

APART void realigned(int size) {
    __attribute__((aligned(128))) char aligned[128];
    char *room = alloca(size);
    call();
    __asm__ volatile("" ::"r"(room), "r"(aligned) : "memory");
}

APART void handler(int signal) {
    sized_at_run_time(signal);
    STAY();
}

APART void rounds(int count) {
    char room[64 << 10];
    memset(room, 1, sizeof room);
    for (int round = 0; round < count; round++) {
        sized_at_run_time(1 + round % 5000);
        framed(1 + round % 100);
        through_the_library();
    }
    realigned(count);
    raise(SIGUSR1);
    __asm__ volatile("" ::"r"(room) : "memory");
}

int main(void) {
    signal(SIGUSR1, handler);
    tell("ready", getpid());
    for (int count; scanf("%d", &count) == 1; tell("done", count)) rounds(count);
    return 0;
}
