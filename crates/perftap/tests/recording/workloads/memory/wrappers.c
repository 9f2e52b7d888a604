/* Functions that pass a request on under any name, and functions named like allocators that do not.
 * Each `leaks_…` function is the site of what it leaks; any other name in the report is wrong. */
#include <stdlib.h>
#include <string.h>

#define KEPT __attribute__((noinline, noclone))

void *volatile kept;
static volatile size_t total, varying = 100;

KEPT void *obtain(size_t size)
{
    void *block = malloc(size);
    if (!block)
        abort();
    total += size;
    return block;
}

KEPT void *with_header(const char *tag, size_t size)
{
    const char **block = obtain(size + 16);
    *block = tag;
    return block + 2;
}

KEPT void *cleared(size_t count, size_t size) { return memset(obtain(count * size), 1, count * size); }

KEPT void *aligned(size_t size)
{
    void *block;
    return posix_memalign(&block, 64, size) ? NULL : block;
}

struct arena {
    char *next, *end;
} arena;

KEPT void *take(struct arena *from, size_t size)
{
    if ((size_t)(from->end - from->next) >= size)
        return (from->next += size) - size;
    char *block = malloc(4096);
    from->next = block + size;
    from->end = block + 4096;
    return block;
}

static inline __attribute__((always_inline)) void *inlined(size_t size)
{
    void *block = calloc(1, size);
    total += size;
    return block;
}

KEPT void leaks_obtained(void) { kept = obtain(1001); }
KEPT void leaks_with_header(void) { kept = with_header("tag", 1002 - 16); }
KEPT void leaks_cleared(void) { kept = cleared(17, 59); }
KEPT void leaks_aligned(void) { kept = aligned(1004); }
KEPT void leaks_from_arena(void) { kept = take(&arena, 10); }
KEPT void leaks_inlined_first(void) { kept = inlined(1005); }
KEPT void leaks_inlined_second(void) { kept = inlined(1006); }

/* It returns one block and keeps another. */
KEPT void *leaks_alloc_session(size_t size)
{
    void *session = malloc(size);
    kept = malloc(2000);
    return session;
}

KEPT void *opens(size_t size)
{
    void *session = leaks_alloc_session(size);
    total += size;
    return session;
}

/* It chooses the size itself. */
KEPT void *leaks_alloc_node(int value)
{
    int *node = malloc(24);
    *node = value;
    return node;
}

/* The block is still in the result's register when it returns. */
KEPT void leaks_without_result(size_t size) { kept = malloc(size); }

KEPT long leaks_and_sums(size_t size)
{
    volatile long *numbers = calloc(1, size);
    return numbers[0] + numbers[1];
}

int main(void)
{
    leaks_obtained();
    leaks_with_header();
    leaks_cleared();
    leaks_aligned();
    leaks_from_arena();
    leaks_inlined_first();
    leaks_inlined_second();
    free(opens(varying));
    kept = leaks_alloc_node(varying);
    leaks_without_result(varying + 1);
    leaks_without_result(varying + 2);
    total += leaks_and_sums(varying + 4);
}
