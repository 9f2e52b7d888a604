/* Finds the code that a target maps.
 *
 * No tracepoint reports mappings as such, and not every kernel lets a program hook a function. Hooking
 * system calls would slow all of them on the machine, and the mmap_lock tracepoints format a cgroup path
 * under a global lock, on Linux 6.1 at every page fault. So we watch the stores into the maple tree of
 * VMAs. mprotect changes a VMA's flags after its last store, or with none: the code that it makes is
 * looked up when the process's next stack is taken. */

enum { MOST_STEPS = 1 << 16, MOST_STEPS_FOR_A_STACK = 256 };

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

INLINE u64 hash_of_vma(struct vm_area_struct *vma, u64 seed) {
    u64 hash = mix(mix(seed, READ(vma->vm_start)), READ(vma->vm_end));
    return mix(mix(mix(hash, READ(vma->vm_pgoff)), (u64)READ(vma->vm_file)), READ(vma->vm_flags)) | 1;
}

/* Whether this CPU has yet to report the VMA. Generated code is looked up at each of its samples. */
INLINE int is_unreported(struct scratch *scratch, struct vm_area_struct *vma) {
    u64 hash = hash_of_vma(vma, scratch->search.seed);
    u64 *known = &scratch->reported_vmas[(hash >> 32) % REPORTED_VMAS];
    if (*known == hash) return 0;
    *known = hash;
    return 1;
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
    /* Without the mmap lock, the tree may change under us. */
    if (area && (READ(area->vm_end) - 1 != scratch->search.last || READ(area->vm_mm) != current_task()->mm))
        return STOP;
    if (area && READ(area->vm_flags) & VM_EXEC && (!TAKES_STACKS || is_unreported(scratch, area)))
        report_mapping(searcher->slot, (u64)area);
    if (scratch->search.last >= scratch->search.end - 1) {
        scratch->search.end = 0;
        return STOP;
    }
    scratch->search.next = scratch->search.last + 1;
    scratch->search.node = searcher->root;
    scratch->search.last = -1;
    return GO_ON;
}

/* Reports the executable mappings of the current process in a range. Returns whether it saw them all. */
CHECKED_ONCE report_code(u32 slot, u64 start, u64 end, u64 seed) {
    struct mm_struct *memory = current_task()->mm;
    struct searcher searcher = {scratch_of(slot), slot, (u64)READ(memory->mm_mt.ma_root)};
    struct scratch *scratch = searcher.scratch;
    if (!scratch || start >= end) return 1;
    scratch->search.next = start;
    scratch->search.end = end;
    scratch->search.node = searcher.root;
    scratch->search.last = -1;
    scratch->search.seed = seed;
    loop(TAKES_STACKS ? MOST_STEPS_FOR_A_STACK : MOST_STEPS, search_step, &searcher, 0);
    return !scratch->search.end;
}

/* Reports what mprotect has made executable, and the code at `pc`, which the process's layout lacks. */
CHECKED_ONCE report_unknown_code(u32 pid, u64 pc) {
    struct process *process = listed(pid);
    if (!process) return 0;
    u32 slot = SUPPLIED(is_sampler) ? FOR_SAMPLED_MAPPINGS : FOR_SWITCHED_MAPPINGS;
    u64 start = process->mprotect.start, end = process->mprotect.end;
    u64 seed = mix((u64)process->changes << 32 | pid, as_number(scratch_of(slot), current_task()->mm));
    if (end && !is_making_code(current_task())) {
        process->mprotect.end = 0;
        report_code(slot, start, end, seed);
    }
    if (pc) report_code(slot, pc, pc + 1, seed);
    return 0;
}

INLINE void note_mprotect(struct process *process, struct registers *registers) {
    u64 start = argument(registers, 0), end = start + argument(registers, 1);
    if (!process->mprotect.end || start < process->mprotect.start) process->mprotect.start = start;
    if (end > process->mprotect.end) process->mprotect.end = end;
}

static long find_overlap(u64 index, struct walker *walker) {
    if (index >= MOST_MAPPINGS) return STOP;
    struct mapping *mapping = &walker->layout->mappings[index];
    struct scratch *scratch = walker->scratch;
    if (!mapping->size || mapping->start >= scratch->search.end ||
        mapping->start + mapping->size <= scratch->search.next)
        return GO_ON;
    scratch->search.end = 0;
    return STOP;
}

/* Whether a range overlaps the code of a file in the process's layout. */
CHECKED_ONCE replaces_code(u32 pid, u64 start, u64 end) {
    struct walker walker = {scratch_of(FOR_MAPPINGS), map_lookup(MAP(layouts), &pid)};
    if (!walker.scratch || !walker.layout) return 0;
    walker.scratch->search.next = start;
    walker.scratch->search.end = end;
    loop(walker.layout->count, find_overlap, &walker, 0);
    return !walker.scratch->search.end;
}

/* ma_write(function, state, pivot, entry) runs under the mmap lock, several times for one store. */
PROGRAM(on_maple_write)(u64 *arguments) {
    struct task_struct *task = current_task();
    u32 pid = pid_of(task);
    struct process *process = target(task, pid);
    if (!process || is_loading(task)) return 0;
    struct ma_state *state = (void *)arguments[1];
    if ((u64)READ(state->tree) != (u64)READ(task->mm) + OFFSET(struct mm_struct, mm_mt)) return 0;
    if (is_making_code(task)) note_mprotect(process, user_registers(task));

    struct vm_area_struct *vma = (void *)as_number(scratch_of(FOR_MAPPINGS), (void *)arguments[3]);
    u64 hash = vma ? hash_of_vma(vma, 0) : 0;
    if (hash == process->last_store) return 0;
    process->last_store = hash;
    /* What takes the place of code may become code later, and must not keep the old names. */
    if (vma && (READ(vma->vm_flags) & VM_EXEC || replaces_code(pid, READ(vma->vm_start), READ(vma->vm_end))))
        report_mapping(FOR_MAPPINGS, (u64)vma);
    return 0;
}
