/* Replaces `new` and `delete`: over an array, or with HEADER over `malloc`. Link it with a ledger. */
#include <cstdlib>
#include <new>

#ifdef HEADER
void *operator new(std::size_t size) { return (char *)std::malloc(size + 16) + 16; }
void operator delete(void *block) noexcept { std::free((char *)block - 16); }
#else
void *operator new(std::size_t size)
{
    alignas(16) static char heap[1 << 20];
    static std::size_t used;
    return heap + (used += (size + 15) & -16) - ((size + 15) & -16);
}
void operator delete(void *) noexcept { __asm__ volatile("nop; nop; nop; nop; nop"); }
#endif
void operator delete(void *block, std::size_t) noexcept { operator delete(block); }
