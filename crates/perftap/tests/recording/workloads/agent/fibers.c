/* User-level threads that a timer signal preempts at any instruction. While one is switched out, its
 * stack is scrambled, so no search of memory could find where it will resume. */
#include "../truth.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

enum { FIBERS = 100, STACK = 32 << 10, TOP_WORDS = 2048 };

static ucontext_t scheduler, fibers[FIBERS];
static uint64_t stacks[FIBERS][STACK / 8];
static volatile int current, wrong, is_in_fiber;
static volatile long rounds;

APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

/* Short instructions at the entry, a loop right after them, and calls into a library. */
APART int digits(int n) {
    static const char *volatile text = "0123456789";
    int sum = 0;
    for (int index = 0; index < n; index++) sum += strlen(text + index % 10) + fibonacci(index % 3);
    return sum;
}

APART void work(void) {
    for (is_in_fiber = 1;; rounds++) {
        volatile int n = 12;
#ifdef MAPS
        munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
#endif
        if (fibonacci(n) != 144 || digits(n * 5) != 370) wrong = 1;
    }
}

static void preempt(int signal) {
    (void)signal;
    if (!is_in_fiber) return;
    is_in_fiber = 0;
    swapcontext(fibers + current, &scheduler);
    is_in_fiber = 1;
}

static void scramble(int fiber) {
    for (int index = 1; index <= TOP_WORDS; index++) stacks[fiber][STACK / 8 - index] ^= 0x5a5a5a5a5a5a5a5a;
}

/* For each line of input, lets every fiber run again and reports any wrong result. */
static void *answer(void *unused) {
    for (char line[64]; fgets(line, sizeof line, stdin); tell("wrong", wrong))
        for (int seen = 0, last = current; seen < FIBERS; usleep(500)) seen += (current - last + FIBERS) % FIBERS, last = current;
    tell("rounds", rounds);
    exit(0);
    return unused;
}

int main(void) {
    sigset_t alarm;
    sigemptyset(&alarm), sigaddset(&alarm, SIGALRM);
    for (volatile int fiber = 0; fiber < FIBERS; fiber++) {
        getcontext(fibers + fiber);
        fibers[fiber].uc_stack = (stack_t){.ss_sp = stacks[fiber], .ss_size = STACK};
        makecontext(fibers + fiber, work, 0);
        scramble(fiber);
    }
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    start_thread(answer, NULL);
    signal(SIGALRM, preempt);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    tell("ready", getpid());
    for (;; current = (current + 1) % FIBERS) {
        scramble(current);
        swapcontext(&scheduler, fibers + current);
        scramble(current);
    }
}
