/* Allocates beneath code that it has generated, which keeps a frame pointer as a JIT compiler's does. */
#include "../truth.h"
#include <sys/mman.h>

APART void beneath(void) {
    void *block = malloc(777);
    __asm__ volatile("" : "+r"(block));
    free(block);
    STAY();
}

APART void above(void (*generated)(void (*)(void))) {
    for (int round = 0; round < 10; round++) generated(beneath);
}

int main(void) {
    /* push rbp; mov rbp, rsp; call rdi; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    stand_by();
    above(page);
    stand_by();
    return 0;
}
