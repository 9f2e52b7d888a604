/* Half of its calls to the allocator pass an entry that perftap does not know, as if they were inlined. */
#include <stddef.h>
#include <string.h>

#define KEPT __attribute__((noipa))

static _Alignas(16) char pool[1 << 16];
static volatile size_t used;

KEPT void *hidden_take(size_t size) { return pool + (used += size) - size; }
KEPT void hidden_give(void *block) { used = (char *)block - pool; }
KEPT void *dlmalloc(size_t size) { return memset(hidden_take(size), 0, size); }
KEPT void dlfree(void *block)
{
    hidden_give(block);
    used += 0;
}

int main(int count, char **arguments)
{
    (void)arguments;
    for (int index = 0; index < 1000; index++)
        count > 1 ? hidden_give(dlmalloc(64)) : dlfree(hidden_take(64));
}
