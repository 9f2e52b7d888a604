/* `first` and `second` have the same code, and only `second` runs. Of the static `decode` and `encode`, only
 * `encode` runs. `work` has two aliases. With LIBRARY it is a library, which the build with PROGRAM runs. */
#include "truth.h"
#include <dlfcn.h>

#ifdef PROGRAM
int main(int count, char **arguments) {
    void (*run)(int) = dlsym(dlopen("./libfolded.so", RTLD_NOW), "run");
    run(count > 5 && arguments);
}
#else
APART long long first(void) { return burn(100 * MS); }
APART long long second(void) { return burn(100 * MS); }
APART long long work(void) { return burn(101 * MS); }
long long app_work(void) __attribute__((alias("work")));
long long labour(void) __attribute__((weak, alias("work")));

#ifdef LIBRARY
/* `noipa` would keep the compiler from folding these. */
static __attribute__((noinline)) long long decode(void) { return burn(102 * MS); }
static __attribute__((noinline)) long long encode(void) { return burn(102 * MS); }

void run(int never) {
    if (never) tell("decode", decode());
    tell("encode", encode());
    tell("second", never ? first() : second());
    tell("work", work());
    STAY();
}
#else
int main(int count, char **arguments) {
    tell("second", count > 5 && arguments ? first() : second());
    tell("work", work());
}
#endif
#endif
