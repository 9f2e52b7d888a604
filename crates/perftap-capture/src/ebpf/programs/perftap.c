/* The eBPF programs. `build` compiles them into `perftap.o`, which is committed. */

#include "kernel.h"

#include "arch.h"
#include "records.h"
#include "targets.h"

#include "go.h"
#include "stacks.h"

#include "mappings.h"
#include "memory.h"
#include "samples.h"
#include "tasks.h"
#include "wakeups.h"

#include "descriptors.h"
#include "schedule.h"
#include "transfers.h"
