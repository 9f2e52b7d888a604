/* A toy JIT compiler. Its first argument is how it reports its names: in a perf `map`, in a `dump` with
 * times of the clock or in `ticks`, in a dump that is a `liar` about which, or `none`. The others are steps. */
#include "../truth.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <x86intrin.h>

#define AREA ((unsigned char *)0x20000000)
#define SLOT 0x100

/* push rbp; mov rbp, rsp; then a loop over the first argument; pop rbp; ret */
static const unsigned char framed[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
static const unsigned char frameless[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

/* CPython's where it is built without frame pointers: sub rsp, 8; call rcx; add rsp, 8; ret */
static const unsigned char trampoline[] = {0x48, 0x83, 0xec, 0x08, 0xff, 0xd1, 0x48, 0x83, 0xc4, 0x08, 0xc3};

static const char *format;
static int file = -1;

static int is(const char *word, const char *other) { return strcmp(word, other) == 0; }

static void put(const void *bytes, size_t size) {
    if (write(file, bytes, size) != (ssize_t)size) abort();
}

static void record(uint32_t kind, const uint64_t *words, size_t count, const char *text) {
    size_t length = text ? strlen(text) + 1 : 0;
    uint64_t time = is(format, "ticks") ? __rdtsc() : (uint64_t)clock_ns(CLOCK_MONOTONIC);
    put((uint64_t[]){kind | (16 + 8 * count + length) << 32, time}, 16);
    put(words, 8 * count);
    if (text) put(text, length);
}

static void open_file(void) {
    char path[64];
    sprintf(path, is(format, "map") ? "/tmp/perf-%d.map" : "jit-%d.dump", getpid());
    file = open(path, O_CREAT | O_TRUNC | O_RDWR, 0600);
    if (is(format, "map")) return;
    uint32_t header[10] = {0x4a695444, 1, sizeof header, 62, 0, getpid(), 0, 0, !is(format, "dump")};
    put(header, sizeof header);
    if (mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED) abort();
}

static void announce(const char *name, uint64_t start) {
    if (is(format, "map")) {
        dprintf(file, "%lx %zx %s\n", start, sizeof framed, name);
    } else if (file >= 0) {
        record(2, (uint64_t[]){start, 1, start, 42}, 4, "toy.source");
        record(0, (uint64_t[]){0, start, start, sizeof framed, 0}, 5, name);
    }
}

/* It keeps a frame pointer, so that a walk which skips it would go unnoticed but for the test. */
APART __attribute__((optimize("no-omit-frame-pointer"))) static long long run(void *code, long long wanted) {
    long long start = cpu_ns(), used;
    do ((void (*)(long))code)(1000000);
    while ((used = cpu_ns() - start) < wanted);
    return used;
}

APART static long long evaluate(long long wanted) { return burn(wanted); }

INLINED void interpret(void *code, const char *name, long long wanted) {
    memcpy(code, trampoline, sizeof trampoline);
    dprintf(file, "%lx %zx py::%s:toy.py\n", (uint64_t)code, sizeof trampoline, name);
    tell(name, ((long long (*)(long long, int, int, void *))code)(wanted, 0, 0, evaluate));
}

int main(int count, char **words) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(AREA, 16 * 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0) != AREA) abort();
    format = words[1];
    if (!is(format, "none")) open_file();
    tell("pid", getpid());
    for (int index = 2; index < count; index++) {
        char step[16] = "", name[32] = "";
        int slot = 0, figure = 0;
        sscanf(words[index], "%15[^:]:%31[^:]:%d:%d", step, name, &slot, &figure);
        unsigned char *code = AREA + SLOT * slot, *other = AREA + SLOT * figure;
        if (is(step, "emit") || is(step, "hide")) memcpy(code, framed, sizeof framed);
        if (is(step, "bare")) memcpy(code, frameless, sizeof frameless);
        if (is(step, "emit") || is(step, "bare") || is(step, "name")) announce(name, (uint64_t)code);
        if (is(step, "half")) dprintf(file, "%lx %zx %s", (uint64_t)code, sizeof framed, name);
        if (is(step, "move")) {
            memcpy(other, code, SLOT);
            record(1, (uint64_t[]){0, (uint64_t)other, (uint64_t)code, (uint64_t)other, sizeof framed, 0}, 6, 0);
        }
        if (is(step, "run")) tell(name, run(code, figure * MS));
        if (is(step, "interpret")) interpret(code, name, figure * MS);
        if (is(step, "wait")) stand_by();
        if (is(step, "fork") && fork() != 0) return wait(0) < 0;
    }
}
