/* Makes code executable with mprotect alone, in each way, and spends its time in a callee of that code. */
#include "truth.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { PAGE = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

/* push rbp; mov rbp, rsp; call rsi; pop rbp; ret */
static const unsigned char caller[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
static int perf_map;

APART static long long callee(long long wanted) { return burn(wanted); }

INLINED void run(const char *name, char *code, int protection) {
    memcpy(code, caller, sizeof caller);
    if (mprotect((void *)((uintptr_t)code & -PAGE), PAGE, protection)) abort();
    dprintf(perf_map, "%lx %zx %s\n", (uintptr_t)code, sizeof caller, name);
    tell(name, ((long long (*)(long long, void *))code)(250 * MS, callee));
}

int main(void) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    perf_map = open(path, O_CREAT | O_TRUNC | O_WRONLY, 0600);
    tell("pid", getpid());
    char *area = mmap(0, 8 * PAGE, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    run("splits_a_vma", area + PAGE, PROT_READ | PROT_EXEC);

    munmap(area + 3 * PAGE, PAGE);
    munmap(area + 5 * PAGE, PAGE);
    run("fills_a_vma", area + 4 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);

    void *plugin = dlopen("./plugin.so", RTLD_NOW);
    char *old = dlsym(plugin, "enter");
    dlclose(plugin);
    void *page = (void *)((uintptr_t)old & -PAGE);
    if (mmap(page, PAGE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != page) abort();
    run("replaces_a_library", old, PROT_READ | PROT_EXEC);
    return 0;
}
