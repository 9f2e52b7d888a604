/* Functions with known numbers of page faults and system calls. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

enum { PAGE = 4096 };
static volatile int sink;

KEPT void touch(volatile char *memory, int pages)
{
    for (int page = 0; page < pages; page++)
        memory[page * PAGE] = 1;
}

KEPT void compute(void)
{
    for (int round = 0; round < 5000; round++)
        sink += round;
}

KEPT void ask(int times)
{
    /* Events are matched to calls by their times, which are less precise than a system call is long. */
    compute();
    while (times-- > 0)
        sink = syscall(SYS_getppid);
    compute();
}

KEPT void handle(char *memory)
{
    compute();
    touch(memory, 30);
    compute();
    ask(7);
    for (int page = 30; page < 40; page++)
        ((volatile char *)memory)[page * PAGE] = 1;
}

int main(void)
{
    size_t size = 100 * 40 * PAGE;
    char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, size, MADV_NOHUGEPAGE);
    /* The first call has page faults of its own. */
    sink = syscall(SYS_getppid);
    for (int request = 0; request < 100; request++)
        handle(memory + request * 40 * PAGE);
}
