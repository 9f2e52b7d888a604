/* Spends its time in a restartable sequence, and counts how often that went on after the kernel had
 * forgotten it. An allocator with per-CPU caches would be corrupted then. */
#include "../truth.h"
#include <signal.h>
#include <sys/rseq.h>

static volatile int is_over;
static void end(int signal) { is_over = signal; }

APART int is_forgotten(struct rseq *area) {
    int result = 0;
    __asm__ volatile(".pushsection .data\n .balign 32\n"
                     "3: .long 0, 0\n .quad 1f, 2f - 1f, 4f\n"
                     ".popsection\n"
                     "lea 3b(%%rip), %%rax\n mov $1000000, %%ecx\n mov %%rax, %[descriptor]\n"
                     "1: cmpq $0, %[descriptor]\n je 5f\n dec %%ecx\n jnz 1b\n"
                     "2: jmp 4f\n"
                     "5: mov $1, %[result]\n jmp 4f\n"
                     ".byte 0x0f, 0xb9, 0x3d\n .long %c[signature]\n"
                     "4:\n"
                     : [result] "+r"(result), [descriptor] "+m"(area->rseq_cs)
                     : [signature] "i"(RSEQ_SIG)
                     : "rax", "rcx", "cc");
    return result;
}

int main(void) {
    int forgotten = 0;
    signal(SIGTERM, end);
    tell("ready", __rseq_size);
    while (!is_over) forgotten += is_forgotten((struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset));
    tell("forgotten", forgotten);
    return 0;
}
