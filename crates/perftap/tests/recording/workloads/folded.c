/* `first` and `second` have the same code, and only `second` runs. `work` has a second name. */
#include "truth.h"

APART long long first(void) { return burn(100 * MS); }
APART long long second(void) { return burn(100 * MS); }
APART long long work(void) { return burn(101 * MS); }
long long app_work(void) __attribute__((alias("work")));
long long labour(void) __attribute__((weak, alias("work")));

int main(int count, char **arguments) {
    tell("second", count > 5 && arguments ? first() : second());
    tell("work", work());
}
