/* Two static functions of one name, in this file and in other.c, work for different times. */
#include "../truth.h"

long long call_other(void);

APART static long long helper(void) { return burn(300 * MS); }

int main(void) {
    tell("main.c", helper());
    tell("other.c", call_other());
    return 0;
}
