/* Work in a signal handler, after a call that never returns, and beneath generated code. */
#include "truth.h"
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

static sigjmp_buf escape;

/* Faults on its very first instruction, right after the end of another function. */
void faults_at_once(void);
__asm__(".text\n"
        ".type neighbour, @function\nneighbour: .cfi_startproc\n ret\n .cfi_endproc\n .size neighbour, 1\n"
        ".type faults_at_once, @function\nfaults_at_once: .cfi_startproc\n ud2\n .cfi_endproc\n"
        ".size faults_at_once, 2\n");

APART void handler(int signal) {
    tell("handler", burn(300 * MS));
    siglongjmp(escape, signal);
}

APART void beneath_generated(void) { tell("beneath_generated", burn(300 * MS)); STAY(); }

APART void generate(void) {
    /* push rbp; mov rbp, rsp; call rdi; pop rbp; ret */
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    ((void (*)(void (*)(void)))page)(beneath_generated);
    STAY();
}

APART __attribute__((noreturn)) void never_returns(void) {
    tell("never_returns", burn(300 * MS));
    _exit(0);
}

APART void ends_in_a_call(void) { never_returns(); }

int main(void) {
    signal(SIGILL, handler);
    if (!sigsetjmp(escape, 1)) faults_at_once();
    generate();
    ends_in_a_call();
}
