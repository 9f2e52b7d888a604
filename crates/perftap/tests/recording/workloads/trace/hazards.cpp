// Everything that breaks under a careless tracer. It prints the same with and without one.
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <execinfo.h>
#include <immintrin.h>
#include <pthread.h>
#include <stdexcept>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT extern "C" __attribute__((noipa))

static volatile long sink, destroyed, signals;

struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

KEPT void after() { for (int i = 0; i < 3; i++) sink = i; }

KEPT void thrower(int depth)
{
    Guard guard;
    if (!depth)
        throw std::runtime_error("thrown");
    thrower(depth - 1);
}

KEPT void rethrower()
{
    try { thrower(3); } catch (...) { throw; }
}

KEPT void exceptions()
{
    for (int i = 0; i < 100; i++) {
        try { rethrower(); } catch (const std::exception &error) { sink = error.what()[0]; }
        after();
    }
    printf("destroyed %ld\n", destroyed);
}

static jmp_buf target;
KEPT void leaps(int is_due) { if (is_due) longjmp(target, 1); }
KEPT void jumper(int depth) { depth ? jumper(depth - 1) : leaps(1); sink = 0; }

KEPT void jumps()
{
    for (volatile int i = 0; i < 100; i = i + 1) {
        if (!setjmp(target))
            jumper(2);
        after();
    }
}

static ucontext_t outer, inner;
KEPT void yields(int value) { sink = value; swapcontext(&inner, &outer); sink = 0; }
KEPT void coroutine() { for (int i = 1; i <= 100; i++) yields(i); }

KEPT void coroutines()
{
    static char stack[1 << 16];
    getcontext(&inner);
    inner.uc_stack = {stack, 0, sizeof stack};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine, 0);
    long sum = 0;
    for (int i = 0; i <= 100; i++) {
        swapcontext(&outer, &inner);
        sum += sink;
        after();
    }
    printf("yielded %ld\n", sum);
}

KEPT int is_odd(long n);
KEPT int is_even(long n) { return n ? is_odd(n - 1) : 1; }
KEPT int is_odd(long n) { return n ? is_even(n - 1) : 0; }

KEPT void *cancelled(void *)
{
    Guard guard;
    for (;;)
        pause();
}

KEPT void cancellation()
{
    pthread_t thread;
    pthread_create(&thread, nullptr, cancelled, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, nullptr);
    printf("destroyed_by_cancel %ld\n", destroyed);
}

KEPT __attribute__((target("avx"))) __m256d vector(__m256d a, __m256d b) { return a * b + a; }
KEPT long double extended(long double a, long double b) { return a / b + 1; }

KEPT double variadic(int count, ...)
{
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--)
        sum += va_arg(list, double);
    va_end(list);
    return sum;
}

// In assembly: one byte, a jump into a prologue, a loop to the entry, and a callee that keeps every
// register, the flags and its red zone, as its caller knows.
asm(R"(
.macro begin name
    .globl \name
    .type \name, @function
\name: .cfi_startproc
.endm
.macro finish name
    .cfi_endproc
    .size \name, . - \name
.endm
    .pushsection .text
begin one_byte; ret; finish one_byte; hlt; hlt; hlt; hlt
begin entered; xor %esi, %esi; 1: lea 1(%rdi,%rsi), %eax; add $2, %eax; ret; finish entered
begin intruder; mov $40, %esi; jmp 1b; finish intruder
begin countdown; 2: dec %edi; jnz 2b; mov $7, %eax; ret; finish countdown
begin keeper; movq $5, -8(%rsp); nopl 0(%rax,%rax); xchg -8(%rsp), %rdi; nopl 0(%rax,%rax); ret; finish keeper
begin trusting
    mov $1, %eax; mov $2, %ecx; mov $3, %edx; mov $4, %esi; mov $8, %r8d; mov $9, %r9d
    mov $10, %r10d; mov $11, %r11d
    stc; call keeper; adc %rcx, %rax
    add %rdx, %rax; add %rsi, %rax; add %rdi, %rax; add %r8, %rax; add %r9, %rax; add %r10, %rax; add %r11, %rax
    ret
finish trusting
    .popsection
)");
extern "C" void one_byte();
extern "C" int entered(int), intruder(int), countdown(int), trusting();

KEPT void handler(int) { after(); signals = signals + 1; }

// Long enough to fill the buffers, and under frequent signals.
KEPT __attribute__((target("avx"))) void arguments()
{
    signal(SIGALRM, handler);
    itimerval often = {{0, 100}, {0, 100}}, never = {};
    setitimer(ITIMER_REAL, &often, nullptr);
    __m256d lanes = {1, 2, 3, 4};
    long double wide = 1;
    double sum = 0;
    long integers = 0;
    errno = EDOM;
    for (int i = 0; i < 100000; i++) {
        lanes = vector(lanes, __m256d{1e-6, 2e-6, 3e-6, 4e-6});
        wide = extended(wide, 3);
        sum += variadic(3, 0.1, 0.2, sum / 1e9);
        one_byte();
        integers += entered(i) + intruder(i) + countdown(5) + trusting();
    }
    int error = errno;
    setitimer(ITIMER_REAL, &never, nullptr);
    printf("%a %a %a %a %La %a %ld %d\n", lanes[0], lanes[1], lanes[2], lanes[3], wide, sum, integers, error);
    fprintf(stderr, "signals %ld\n", signals);
}

KEPT int depth()
{
    void *frames[32];
    return backtrace(frames, 32);
}

int main()
{
    exceptions();
    jumps();
    coroutines();
    printf("even %d\n", is_even(100000));
    cancellation();
    arguments();
    printf("depth %d\n", depth());
}
