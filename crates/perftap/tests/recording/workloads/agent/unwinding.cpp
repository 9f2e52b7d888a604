// Unwinds from signal handlers, which mostly interrupt the agent: with a backtrace, an exception, and an
// asynchronous cancellation. Build it with -fnon-call-exceptions.
#include "../truth.h"
#include <link.h>
#include <signal.h>
#include <sys/time.h>
#include <unwind.h>

static volatile int sink, backtraces, truncated, in_agent, destructed;
static void *volatile outer_return;

APART int leaf(int n) { return n < 2 ? n + sink : leaf(n - 1) + leaf(n - 2); }

struct Guard {
    ~Guard() { destructed = destructed + 1; }
};

// The call through a pointer may throw, as far as the compiler knows.
static void (*volatile body)();
APART void guarded() {
    Guard guard;
    body();
    STAY();
}

APART void calls() {
    for (;;) sink = leaf(12) & 0;
}

APART void allocates_until(int count) {
    outer_return = __builtin_return_address(0);
    while (backtraces < count) {
        void *volatile block = malloc(leaf(4));
        free(block);
    }
}

static int is_in_object(dl_phdr_info *object, size_t, void *data) {
    uintptr_t pc = ~*(uintptr_t *)data;
    for (int index = 0; index < object->dlpi_phnum; index++)
        if (pc - object->dlpi_addr - object->dlpi_phdr[index].p_vaddr < object->dlpi_phdr[index].p_memsz) return 1;
    return 0;
}

static void take_backtrace(int, siginfo_t *, void *context) {
    auto visit = [](_Unwind_Context *frame, void *found) {
        *(bool *)found |= (void *)_Unwind_GetIP(frame) == outer_return;
        return *(bool *)found ? _URC_END_OF_STACK : _URC_NO_REASON;
    };
    bool is_whole = false;
    if (!outer_return) return;
    _Unwind_Backtrace(visit, &is_whole);
    // Inverted, since the agent shows its code to whoever looks for an address in it.
    uintptr_t pc = ~((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    in_agent = in_agent + !dl_iterate_phdr(is_in_object, &pc);
    truncated = truncated + !is_whole;
    backtraces = backtraces + 1;
}

static void set_timer(long first, long period) {
    itimerval timer = {{0, period}, {0, first}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

static int count_objects() {
    int count = 0;
    dl_iterate_phdr([](dl_phdr_info *, size_t, void *count) { return ++*(int *)count, 0; }, &count);
    return count;
}

static int catch_from_handlers(int rounds) {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; };
    action.sa_flags = SA_NODEFER;
    sigaction(SIGALRM, &action, nullptr);
    int caught = 0;
    for (int round = 0; round < rounds; round++) {
        body = [] { sink = 0, set_timer(2000 + rand() % 100, 0), calls(); };
        try {
            guarded();
        } catch (int) {
            caught++;
        }
    }
    return caught;
}

static void cancel_threads(int rounds) {
    static pthread_barrier_t started;
    pthread_barrier_init(&started, nullptr, 2);
    for (int round = 0; round < rounds; round++) {
        body = [] { pthread_barrier_wait(&started), pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr), calls(); };
        pthread_t thread = start_thread([](void *) { return guarded(), (void *)nullptr; }, nullptr);
        pthread_barrier_wait(&started);
        usleep(1000);
        pthread_cancel(thread);
        pthread_join(thread, nullptr);
    }
}

extern "C" __attribute__((weak)) int _ULx86_64_set_caching_policy(void *, int);
extern "C" __attribute__((weak)) void *_ULx86_64_local_addr_space;

int main(int count, char **) {
    // libunwind's cache does not tell a return address from an interrupted instruction at the same address.
    if (_ULx86_64_set_caching_policy) _ULx86_64_set_caching_policy(_ULx86_64_local_addr_space, 0);
    int objects = count_objects();
    stand_by();
    tell("new_objects", count_objects() - objects);
    struct sigaction action = {};
    action.sa_sigaction = take_backtrace;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGALRM, &action, nullptr);
    // The first use of the unwinder takes locks.
    _Unwind_Backtrace([](_Unwind_Context *, void *) { return _URC_END_OF_STACK; }, nullptr);
    set_timer(100, 100);
    allocates_until(2000);
    outer_return = nullptr;
    set_timer(0, 0);
    tell("truncated", truncated);
    tell("in_agent", in_agent);
    if (count > 1) return 0;
    tell("caught", catch_from_handlers(100));
    cancel_threads(100);
    tell("destructed", destructed);
    return 0;
}
