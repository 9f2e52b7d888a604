/* The library that `perftap env` preloads. It is linked to be initialized before all others. */
#include "system.h"

void join(const char *text, u64 length);

__attribute__((constructor)) static void on_load(void) { join("{}", 2); }
