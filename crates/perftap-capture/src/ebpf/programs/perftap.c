/* The eBPF programs. `build` compiles them into `perftap.o`, which is committed. */

#include "kernel.h"

#include "abi.h"
#include "arch.h"
#include "compact_rule.h"
#include "maps.h"
#include "scratch.h"

#include "output.h"
#include "targets.h"
#include "wait_sums.h"

#include "go.h"
#include "interpreter.h"
#include "stacks.h"

#include "mappings.h"
#include "memory.h"
#include "samples.h"
#include "tasks.h"
#include "wakeups.h"

#include "descriptors.h"
#include "schedule.h"
#include "transfers.h"

/* The kernel restricts its tracing helpers to programs with a GPL-compatible licence. */
SEC("license") char LICENSE[] = "Dual MIT/GPL";
