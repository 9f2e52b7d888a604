#include "ledger.h"
#include <new>
#include <vector>

struct alignas(128) Wide {
    char bytes[256];
};

extern "C" KEPT void objects()
{
    for (int index = 0; index < 1000; index++)
        delete (long *)used(new long);
    used(new char[333]);
    delete[] (char *)used(new (std::nothrow) char[50]);
    delete (Wide *)used(new Wide);
    TELL(1003, 8000 + 333 + 50 + 256, 333);
}

extern "C" KEPT void containers()
{
    std::vector<int> numbers;
    for (int index = 0; index < 1024; index++)
        numbers.push_back(index);
    used(numbers.data());
    TELL(11, 2047 * sizeof(int), 0);
}

/* The exception must get out of the allocator. */
extern "C" KEPT void asks_too_much()
{
    std::set_new_handler([] { throw std::bad_alloc(); });
    try {
        used(operator new((size_t)1 << 62));
        abort();
    } catch (const std::bad_alloc &) {
    }
}

KEPT void round_of_allocations()
{
    objects();
    containers();
#ifndef NO_THROWING
    asks_too_much();
#endif
    used(NULL);
}
