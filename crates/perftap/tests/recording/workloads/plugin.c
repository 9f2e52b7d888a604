/* A library for the puppet, whose hot function is called NAME. */
#include "truth.h"

APART static long long NAME(long long time) { return burn(time); }

APART void never_called(void) { STAY(); }

long long enter(long long time) {
    long long used = NAME(time);
    STAY();
    return used;
}
