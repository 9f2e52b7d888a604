#include "../truth.h"

APART static long long helper(void) { return burn(100 * MS); }

APART long long call_other(void) {
    long long used = helper();
    STAY();
    return used;
}
