/* Uses the functions of an allocator's own that do not pass `malloc`. */
#include "ledger.h"

#if defined MIMALLOC
#include <mimalloc.h>
static mi_heap_t *heap;
__attribute__((constructor)) static void make_heap(void) { heap = mi_heap_new(); }

KEPT void own(void)
{
    mi_free(used(mi_heap_zalloc_aligned(heap, 100, 64)));
    used(mi_heap_recalloc(heap, used(mi_heap_calloc(heap, 3, 100)), 7, 1000));
    used(mi_new_n(5, 11));
    used(mi_strdup("seven.."));
    TELL(5, 100 + 300 + 7000 + 55 + 8, 7000 + 55 + 8);
}
#elif defined JEMALLOC
#include <jemalloc/jemalloc.h>
KEPT void own(void)
{
    sdallocx(used(mallocx(100, 0)), 100, 0);
    void *block = used(mallocx(1000, 0));
    if (xallocx(block, 1010, 0, 0) < 1010 || xallocx(block, 5000, 0, 0) >= 5000)
        abort();
    TELL(3, 100 + 1000 + 1010, 1010);
}
#elif defined TCMALLOC
#include <gperftools/tcmalloc.h>
KEPT void own(void)
{
    tc_free_sized(used(tc_malloc_skip_new_handler(100)), 100);
    used(tc_calloc(10, 100));
    TELL(2, 1100, 1000);
}
#elif defined TBB
#include <tbb/scalable_allocator.h>
KEPT void own(void)
{
    scalable_free(used(scalable_calloc(10, 10)));
    used(scalable_aligned_realloc(used(scalable_aligned_malloc(200, 64)), 9000, 64));
    TELL(3, 9300, 9000);
}
#else
KEPT void own(void)
{
    free(used(strdup(used("four"))));
    used(strdup(used("seven..")));
    TELL(2, 13, 8);
}
#endif

KEPT void standard(void)
{
    used(malloc(77));
    TELL(1, 77, 77);
}

KEPT void round_of_allocations(void)
{
    own();
    standard();
    used(NULL);
}
