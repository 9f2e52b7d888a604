// Strict C99, and C++ too. It calls before main, in main and in a second source file, and exits.
#include <errno.h>

#include "VSPerf.h"

void mark_elsewhere(void);

__attribute__((constructor)) static void early(void) { perftap_mark("constructor"); }

int main(void) {
    errno = EDOM;
    StopProfile(PROFILE_THREADLEVEL, 0x7ffffff0);
    CommentMarkProfile(7, "main");
    mark_elsewhere();
    return errno != EDOM;
}
