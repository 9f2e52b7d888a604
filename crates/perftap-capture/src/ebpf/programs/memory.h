/* Finds the code that a target maps.
 *
 * No tracepoint reports mappings as such, and not every kernel lets a program hook a function. Hooking
 * system calls would slow all of them on the machine, and the mmap_lock tracepoints format a cgroup path
 * under a global lock, on Linux 6.1 at every page fault. So we watch the stores into the maple tree of
 * VMAs. mprotect changes a VMA's flags after its last store, or with none: the code that it makes is
 * looked up when the process's next stack is taken. */

enum { MAX_STEPS = 1 << 16, MAX_STEPS_PER_SAMPLE = 256 };

/* A pointer to a maple tree node has the node's type in its low bits. */
enum { MAPLE_NODE_MASK = 255, MAPLE_LEAF_64 = 1, MAPLE_ARANGE_64 = 3 };

/* Moves `search.node` to its slot for `search.next`, and `search.last` to that slot's last address. A node
 * consists of a parent pointer, the pivots (the last address of every slot but the final one), and the
 * slots. */
GLOBAL_FUNC maple_descend(u32 slot, u64 pivot_count) {
    struct scratch *scratch = scratch_of(slot);
    if (!scratch) return 0;
    u64 *node = (void *)(scratch->search.node & ~MAPLE_NODE_MASK), index = 0;
    bpf_probe_read_kernel(scratch->search.pivots, sizeof scratch->search.pivots, node + 1);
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

/* Descends one level. At a leaf it handles the VMA, and restarts from the root for the next. */
static long search_step(u64 index, struct searcher *searcher) {
    struct scratch *scratch = searcher->scratch;
    u64 type = scratch->search.node >> 3 & 15;
    maple_descend(searcher->slot, type == MAPLE_ARANGE_64 ? 9 : 15);
    if (type != MAPLE_LEAF_64) return type && type <= MAPLE_ARANGE_64 ? LOOP_CONTINUE : LOOP_BREAK;
    struct vm_area_struct *vma = (void *)scratch->search.node;
    /* Without the mmap lock, the tree may change under us. */
    if (vma && (READ(vma->vm_end) - 1 != scratch->search.last || READ(vma->vm_mm) != bpf_get_current_task_btf()->mm))
        return LOOP_BREAK;
    if (vma && READ(vma->vm_flags) & VM_EXEC &&
        (!may_interrupt_mmap(searcher->slot) || is_unreported(scratch, vma)))
        report_mapping(searcher->slot, (u64)vma);
    if (scratch->search.last >= scratch->search.end - 1) {
        scratch->search.end = 0;
        return LOOP_BREAK;
    }
    scratch->search.next = scratch->search.last + 1;
    scratch->search.node = searcher->root;
    scratch->search.last = -1;
    return LOOP_CONTINUE;
}

/* Reports the executable mappings of the current process in a range. Returns whether it saw them all. */
GLOBAL_FUNC report_code(u32 slot, u64 start, u64 end, u64 seed) {
    struct mm_struct *memory = bpf_get_current_task_btf()->mm;
    struct searcher searcher = {scratch_of(slot), slot, (u64)READ(memory->mm_mt.ma_root)};
    struct scratch *scratch = searcher.scratch;
    if (!scratch || start >= end) return 1;
    scratch->search.next = start;
    scratch->search.end = end;
    scratch->search.node = searcher.root;
    scratch->search.last = -1;
    scratch->search.seed = seed;
    bpf_loop(may_interrupt_mmap(slot) ? MAX_STEPS_PER_SAMPLE : MAX_STEPS, search_step, &searcher, 0);
    return !scratch->search.end;
}

/* Reports what mprotect has made executable, and the code at `pc`, which the process's layout lacks. */
GLOBAL_FUNC report_unknown_code(u32 slot, u32 pid, u64 pc) {
    struct process *process = lookup_process(pid);
    if (!process) return 0;
    u64 start = process->mprotect.start, end = process->mprotect.end;
    u64 seed = mix((u64)process->changes << 32 | pid, ptr_to_u64(scratch_of(slot), bpf_get_current_task_btf()->mm));
    if (end && !is_in_mprotect_exec(bpf_get_current_task_btf())) {
        process->mprotect.end = 0;
        report_code(slot, start, end, seed);
    }
    if (pc) report_code(slot, pc, pc + 1, seed);
    return 0;
}

INLINE void note_mprotect(struct process *process, struct pt_regs *regs) {
    u64 start = syscall_arg(regs, 0), end = start + syscall_arg(regs, 1);
    if (!process->mprotect.end || start < process->mprotect.start) process->mprotect.start = start;
    if (end > process->mprotect.end) process->mprotect.end = end;
}

static long find_overlap(u64 index, struct walker *walker) {
    if (index >= MAX_MAPPINGS) return LOOP_BREAK;
    struct mapping *mapping = &walker->layout->mappings[index];
    struct scratch *scratch = walker->scratch;
    if (!mapping->size || mapping->start >= scratch->search.end ||
        mapping->start + mapping->size <= scratch->search.next)
        return LOOP_CONTINUE;
    scratch->search.end = 0;
    return LOOP_BREAK;
}

/* Whether a range overlaps the code of a file in the process's layout. */
GLOBAL_FUNC replaces_code(u32 pid, u64 start, u64 end) {
    struct walker walker = {scratch_of(FOR_MAPPINGS), bpf_map_lookup_elem(&layouts, &pid)};
    if (!walker.scratch || !walker.layout) return 0;
    walker.scratch->search.next = start;
    walker.scratch->search.end = end;
    bpf_loop(walker.layout->count, find_overlap, &walker, 0);
    return !walker.scratch->search.end;
}

/* ma_write(function, state, pivot, entry) runs under the mmap lock, several times for one store. */
SEC("tp_btf/ma_write")
int on_maple_write(u64 *args) {
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = pid_of(task);
    struct process *process = lookup_target(FOR_MAPPINGS, task, pid);
    if (!process || is_in_exec(task)) return 0;
    struct ma_state *state = (void *)args[1];
    if ((u64)READ(state->tree) != (u64)READ(task->mm) + bpf_core_field_offset(struct mm_struct, mm_mt)) return 0;
    if (is_in_mprotect_exec(task)) note_mprotect(process, bpf_task_pt_regs(task));

    struct vm_area_struct *vma = (void *)ptr_to_u64(scratch_of(FOR_MAPPINGS), (void *)args[3]);
    u64 hash = vma ? hash_of_vma(vma, 0) : 0;
    if (hash == process->last_store) return 0;
    process->last_store = hash;
    /* A mapping that replaces code may become executable later, and must not keep the old symbols. */
    if (vma && (READ(vma->vm_flags) & VM_EXEC || replaces_code(pid, READ(vma->vm_start), READ(vma->vm_end))))
        report_mapping(FOR_MAPPINGS, (u64)vma);
    return 0;
}
