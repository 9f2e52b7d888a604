// Waits inside `operator new`, in its handler, and then throws out of it. It also allocates from deeper
// down after such an exception.
#include "../truth.h"
#include <new>

static int handled;

extern "C" APART void later(int depth) {
    void *volatile block = depth ? (later(depth - 1), nullptr) : malloc(777);
    free(block);
}

int main() {
    stand_by();
    std::set_new_handler([] {
        if (handled++) stand_by();
        throw std::bad_alloc();
    });
    int caught = 0;
    for (int round = 0; round < 2; round++) {
        try {
            operator delete(operator new((size_t)1 << 62));
        } catch (const std::bad_alloc &) {
            caught++;
        }
        later(100);
    }
    tell("caught", caught);
    tell("handled", handled);
    return 0;
}
