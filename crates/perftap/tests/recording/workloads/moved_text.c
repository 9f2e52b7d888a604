/* moved_text HOW: runs code that is not where the loader put it, or no longer backed by its file.
 * With LIBRARY it is that code alone, which needs no relocation. */
#include "truth.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#define PAGE 4096L

#if defined LIBRARY || defined WITH_CODE
#define MOVED APART __attribute__((section("moved"), visibility("protected")))

__attribute__((aligned(PAGE))) MOVED void inner(void *(*allocate)(size_t)) {
    volatile char frame[200];
    frame[0] = !allocate(100);
    spin(1000000 + frame[0]);
}

MOVED void outer(void *(*allocate)(size_t)) {
    inner(allocate);
    STAY();
}
#endif

#ifndef LIBRARY
typedef void code(void *(*)(size_t));

static void replace(const char *how, char *start, size_t size) {
    int is_shared = !strncmp(how, "shared", 6), is_memfd = is_shared || !strcmp(how, "memfd");
    int file = is_memfd ? memfd_create("text", 0) : -1;
    if (is_memfd && ftruncate(file, size)) abort();
    char *copy = mmap(0, size, PROT_READ | PROT_WRITE, is_memfd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    memcpy(copy, start, size);
    if (is_memfd) {
        int protection = PROT_READ | PROT_EXEC | (strcmp(how, "shared-writable") ? 0 : PROT_WRITE);
        mmap(start, size, protection, (is_shared ? MAP_SHARED : MAP_PRIVATE) | MAP_FIXED, file, 0);
    } else if (!strcmp(how, "mremap")) {
        mprotect(copy, size, PROT_READ | PROT_EXEC);
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    } else {
        mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        mprotect(memcpy(start, copy, size), size, PROT_READ | PROT_EXEC);
    }
}

#ifdef WITH_CODE
extern char __start_moved[], __stop_moved[];

static code *prepare(const char *how) {
    replace(how, __start_moved, (__stop_moved - __start_moved) & -PAGE);
    return outer;
}

/* Keeps the code that does the moving off the pages that are moved. */
__asm__(".pushsection moved, \"ax\"; .subsection 1; .balign 4096; .popsection");
#else
static code *prepare(const char *how) {
    void *library = dlopen("./libmoved.so", RTLD_NOW);
    Dl_info found;
    dladdr(dlsym(library, "outer"), &found);
    ElfW(Ehdr) *header = found.dli_fbase;
    ElfW(Phdr) *text = (void *)((char *)header + header->e_phoff);
    while (!(text->p_flags & PF_X)) text++;
    char *start = (char *)header + text->p_vaddr;
    size_t size = (text->p_filesz + PAGE - 1) & -PAGE;
    if (strcmp(how, "archive") && strcmp(how, "bundle")) return replace(how, start, size), found.dli_saddr;
    char *mapped = (char *)mmap(0, 64 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + text->p_vaddr;
    int archive = open(how, O_RDONLY);
    mmap(mapped, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, archive, 64 * PAGE + text->p_offset);
    return (code *)(mapped + ((char *)found.dli_saddr - start));
}
#endif

int main(int count, char **arguments) {
    code *run = prepare(arguments[count - 1]);
    stand_by();
    long long start = cpu_ns(), calls = 0;
    for (; cpu_ns() - start < 300 * MS; calls++) run(malloc);
    tell("outer", cpu_ns() - start);
    tell("calls", calls);
}
#endif
