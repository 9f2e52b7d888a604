/* System calls and the clock, without a C library: no errno, no locks. */
#pragma once
#include <asm/unistd.h>

typedef unsigned long u64;
typedef unsigned int u32;

struct timespec {
    long tv_sec, tv_nsec;
};

static inline long syscall6(long number, long a, long b, long c, long d, long e, long f)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static inline long syscall5(long number, long a, long b, long c, long d, long e)
{
    return syscall6(number, a, b, c, d, e, 0);
}

static inline long syscall0(long number) { return syscall5(number, 0, 0, 0, 0, 0); }

static inline u64 rdtsc(void) { return __builtin_ia32_rdtsc(); }
