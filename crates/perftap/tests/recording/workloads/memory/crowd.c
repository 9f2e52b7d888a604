/* Enough allocations, below and around the interval, for samples to estimate them. */
#include "ledger.h"

KEPT void small(void)
{
    for (long index = 0; index < 10000000; index++)
        free(used(malloc(600)));
    TELL(10000000, 6000000000, 0);
}

/* In step with a fixed interval, one of these two would take every sample. */
KEPT void first_of_pair(void) { free(used(malloc(32768))); }
KEPT void second_of_pair(void) { free(used(calloc(1, 8))), free(used(malloc(32760))); }

KEPT void pairs(void)
{
    for (long index = 0; index < 200000; index++)
        first_of_pair(), second_of_pair();
    printf("first_of_pair/bytes %ld\nsecond_of_pair/bytes %ld\n", 200000 * 32768l, 200000 * 32768l);
}

/* Half of them stay, untouched, and the others move first. */
KEPT void around_the_interval(void)
{
    for (long index = 0; index < 10000; index++) {
        used(malloc(400000));
        free(used(realloc(used(malloc(300000)), 500000)));
    }
    TELL(30000, 10000 * 1200000l, 10000 * 400000l);
}

KEPT void round_of_allocations(void)
{
    small();
    pairs();
    around_the_interval();
    used(NULL);
}
