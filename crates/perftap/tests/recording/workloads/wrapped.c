/* Allocates through a wrapper, as servers do, three parts in `parse` to one in `reply`; then waits. */
#include <poll.h>
#include <stdlib.h>

static void *volatile block;

__attribute__((noinline)) void *xmalloc(size_t size) {
    void *new = malloc(size);
    if (!new)
        abort();
    return new;
}

__attribute__((noinline)) void parse(void) {
    free(block = xmalloc(3000000));
    block = NULL;
}

__attribute__((noinline)) void reply(void) {
    free(block = xmalloc(1000000));
    block = NULL;
}

int main(void) {
    parse();
    reply();
    return poll(NULL, 0, 500);
}
