/* Finds the code that a target has just mapped.
 *
 * No tracepoint reports mappings, not every kernel lets a program hook a function, and hooking system
 * calls would slow all of them on the whole machine. But each change ends by releasing the process's
 * mmap lock, which has a tracepoint, and at that moment its tree of mappings stands still. */

enum { MOST_STEPS = 1 << 16 };

/* A link to a node of a maple tree has its type in its low bits. */
enum { MAPLE_NODE_MASK = 255, MAPLE_LEAF_64 = 1, MAPLE_ARANGE_64 = 3 };

/* Moves `search.node` to its entry for `search.next`, and `search.last` to that entry's last address.
 * A node is a link to its parent, the last address of each entry but one, and the entries. */
CHECKED_ONCE descend(u32 slot, u64 pivot_count) {
    struct scratch *scratch = scratch_of(slot);
    if (!scratch) return 0;
    u64 *node = (void *)(scratch->search.node & ~MAPLE_NODE_MASK), index = 0;
    read_kernel(scratch->search.pivots, sizeof scratch->search.pivots, node + 1);
    for (; index < 15 && index < pivot_count; index++) {
        u64 pivot = scratch->search.pivots[index];
        if (!pivot && index) break;
        if (pivot < scratch->search.next) continue;
        scratch->search.last = pivot;
        break;
    }
    scratch->search.node = READ(node[1 + pivot_count + index]);
    return 0;
}

struct searcher {
    struct scratch *scratch;
    u64 slot, root;
};

/* Goes one level down. At the bottom it deals with the mapping, and starts anew for the next. */
static long search_step(u64 index, struct searcher *searcher) {
    struct scratch *scratch = searcher->scratch;
    u64 type = scratch->search.node >> 3 & 15;
    descend(searcher->slot, type == MAPLE_ARANGE_64 ? 9 : 15);
    if (type != MAPLE_LEAF_64) return type && type <= MAPLE_ARANGE_64 ? GO_ON : STOP;
    struct vm_area_struct *area = (void *)scratch->search.node;
    if (area && READ(area->vm_end) - 1 != scratch->search.last) return STOP;
    if (area && READ(area->vm_flags) & VM_EXEC) report_mapping(searcher->slot, (u64)area);
    if (scratch->search.last >= scratch->search.end - 1) {
        scratch->search.end = 0;
        return STOP;
    }
    scratch->search.next = scratch->search.last + 1;
    scratch->search.node = searcher->root;
    scratch->search.last = -1;
    return GO_ON;
}

/* Reports the executable mappings of the current process in a range. */
CHECKED_ONCE report_code(u32 slot, u64 start, u64 end) {
    struct mm_struct *memory = current_task()->mm;
    struct searcher searcher = {scratch_of(slot), slot, (u64)READ(memory->mm_mt.ma_root)};
    struct scratch *scratch = searcher.scratch;
    if (!scratch || start >= end) return 0;
    scratch->search.next = start;
    scratch->search.end = end;
    scratch->search.node = searcher.root;
    scratch->search.last = -1;
    loop(MOST_STEPS, search_step, &searcher, 0);
    /* The tree is not as we know it. The session then reads the mappings from /proc. */
    if (scratch->search.end) __sync_fetch_and_add(&SHARED->lost_reports, 1);
    return 0;
}

PROGRAM(on_free_area)(u64 *arguments) {
    struct process *process = listed(pid_of(current_task()));
    if (process) process->free_area = arguments[0];
    return 0;
}

PROGRAM(on_unlock)(u64 *arguments) {
    /* The tracepoint has lost its second argument over time. */
    u64 was_writing;
    if (HAS(struct trace_event_raw_mmap_lock, __data_loc_memcg_path))
        asm volatile("%0 = *(u64 *)(%1 + 16)" : "=r"(was_writing) : "r"(arguments));
    else
        was_writing = arguments[1];
    if (!(u8)was_writing) return 0;
    struct task_struct *task = current_task();
    struct process *process = target(task, pid_of(task));
    if (!process) return 0;
    u64 found = process->free_area;
    process->free_area = 0;

    struct registers *registers = user_registers(task);
    u64 executable = task->personality & READ_IMPLIES_EXEC ? PROT_EXEC | PROT_READ : PROT_EXEC;
    if (!is_mapping(registers) || !(argument(registers, 2) & executable)) return 0;
    u64 start = found ?: argument(registers, 0) & -PAGE, size = argument(registers, 1);
    /* A large mapping may be moved up to the start of a huge page. */
    report_code(FOR_MAPPINGS, start, start + size + (found && size >= HUGE_PAGE ? HUGE_PAGE : 0));
    return 0;
}
