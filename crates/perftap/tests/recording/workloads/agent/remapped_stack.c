/* A coroutine allocates on a large stack. That is unmapped, and its lower part mapped again for another
 * one, whose outermost frame leads into what is now a hole. */
#include "../truth.h"
#include <sys/mman.h>

enum { PAGE = 4096, SIZE = 64 * PAGE };

APART void allocates(void) {
    void *volatile block = malloc(100);
    free(block);
}

/* Runs `body` with the stack pointer at `top`. Its CFI trusts the frame pointer. */
void run_on(void (*body)(void), char *top, char *frame);
__asm__(".text\n .globl run_on\n .type run_on, @function\n run_on:\n .cfi_startproc\n"
        "push %rbp\n push %rbx\n mov %rsp, %rbx\n mov %rsi, %rsp\n mov %rdx, %rbp\n"
        ".cfi_def_cfa rbp, 16\n call *%rdi\n"
        "mov %rbx, %rsp\n pop %rbx\n pop %rbp\n ret\n .cfi_endproc\n .size run_on, . - run_on");

int main(void) {
    stand_by();
    for (int round = 0; round < 20; round++) {
        char *stack = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        run_on(allocates, stack + 16 * PAGE, stack + 40 * PAGE);
        munmap(stack + 16 * PAGE, SIZE - 16 * PAGE);
        run_on(allocates, stack + 16 * PAGE, stack + 40 * PAGE);
        munmap(stack, 16 * PAGE);
        /* So that perftap has sent its rules. */
        usleep(10000);
    }
    return 0;
}
