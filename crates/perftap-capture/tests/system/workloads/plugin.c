// A second user of the header: as a second source file, or as a library.
#include "perftap.h"

void mark_elsewhere(void);
void mark_elsewhere(void) { perftap_mark("elsewhere"); }
