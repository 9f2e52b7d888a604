/* Captures the current thread's user stack: as frames if the unwind tables reach its root, else as a copy. */

enum {
    MAX_STACK_COPY = 1280 << 10,
    /* How far a copy reaches past the last known frame, when the stack's end is not known. */
    UNKNOWN_STACK_SIZE = 64 << 10,
    /* Reading this much costs little more than reading one word, if it is in the cache. */
    READ_WINDOW = 1024,
};

/* A cached stack walk: its initial registers, each stack word that it depended on, and the resulting
 * frames. */
enum { UNWIND_CACHE_ENTRIES = 256, MAX_CHECKS = 48, MAX_CHECK_DISTANCE = 256 };
struct cached_walk {
    u32 pid, changes;
    u64 pc, sp, fp;
    u8 needs_fp, is_complete, check_count, frame_count;
    struct check { u64 address, word; } checks[MAX_CHECKS];
    /* For each check, the bytes to read so that the checks close after it need no read of their own. */
    u16 windows[MAX_CHECKS];
    u8 first_in_window;
    u64 frames[MAX_CHECKS];
};

MAP(unwind_cache, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct cached_walk, UNWIND_CACHE_ENTRIES, 0);

struct walker {
    struct scratch *scratch;
    struct layout *layout;
    struct cached_walk *cached;
};

int report_unknown_code(u32 slot, u32 pid, u64 pc);

/* A read fails entirely if it touches a page that is not present. */
INLINE u64 rest_of_page(u64 address) { return PAGE_SIZE - (address & (PAGE_SIZE - 1)); }

/* If it has to read, it reads ahead up to `window` bytes. */
INLINE long read_word_ahead(struct scratch *scratch, u64 address, u64 window, u64 *word) {
    u64 size = scratch->header.word_size, at = address - scratch->walk.block_start;
    if (at >= READ_WINDOW || at + size > scratch->walk.block_size) {
        u64 wanted = rest_of_page(address);
        if (wanted > window) wanted = window;
        barrier_var(wanted);
        if (wanted < size || wanted > READ_WINDOW || bpf_probe_read_user(scratch->block, wanted, address)) return -1;
        scratch->walk.block_start = address;
        scratch->walk.block_size = wanted;
        at = 0;
    }
    barrier_var(at);
    u64 value = *(u64 *)&scratch->block[at & (READ_WINDOW - 1)];
    *word = size == 4 ? (u32)value : value;
    return 0;
}

INLINE long read_word(struct scratch *scratch, u64 address, u64 *word) {
    return read_word_ahead(scratch, address, READ_WINDOW, word);
}

INLINE void add_cache_check(struct cached_walk *cached, u64 address, u64 word) {
    if (!cached) return;
    u64 count = cached->check_count;
    if (!address) {
        cached->needs_fp = 1;
        return;
    }
    u64 first = count ? cached->first_in_window : 0;
    barrier_var(first);
    if (count >= MAX_CHECKS || first >= MAX_CHECKS) {
        cached->pid = 0;
        return;
    }
    cached->checks[count] = (struct check){address, word}, cached->check_count = count + 1;
    cached->windows[count] = sizeof word;
    u64 window = address + sizeof word - cached->checks[first].address;
    if (window > READ_WINDOW || window > cached->windows[first] + MAX_CHECK_DISTANCE) first = count;
    else if (window > cached->windows[first]) cached->windows[first] = window;
    cached->first_in_window = first;
}

static long find_mapping(u64 index, struct walker *walker) {
    if (index >= MAX_MAPPINGS) return LOOP_BREAK;
    struct mapping *mapping = &walker->layout->mappings[index];
    if (walker->scratch->walk.pc - mapping->start >= mapping->size) return LOOP_CONTINUE;
    walker->scratch->walk.mapping = *mapping;
    return LOOP_BREAK;
}

/* Records a frame and unwinds to its caller. It takes only steps for which the Rust unwinder gives the
 * same result. */
static long walk_frame(u64 depth, struct walker *walker) {
    struct scratch *scratch = walker->scratch;
    struct mapping *mapping = &scratch->walk.mapping;
    u64 pc = scratch->walk.pc, used = scratch->used;
    if (used >= MAX_KERNEL_FRAMES + MAX_FRAMES) return LOOP_BREAK;
    scratch->words[used] = pc;
    scratch->used = used + 1;

    if (pc - mapping->start >= mapping->size) bpf_loop(walker->layout->count, find_mapping, walker, 0);
    if (pc - mapping->start >= mapping->size) {
        scratch->walk.unknown_pc = pc;
        return LOOP_BREAK;
    }
    u64 offset = pc - mapping->start + (u64)mapping->pgoff * PAGE_SIZE;
    struct table_key key = {mapping->file_id, offset / TABLE_SPAN};
    struct table *table = bpf_map_lookup_elem(&tables, &key);
    if (!table) {
        scratch->header.format = STACK_FORMAT_TABLE_MISS;
        return LOOP_BREAK;
    }
    u64 now = scratch->header.time & -(u64)TABLE_USE_RESOLUTION;
    if (table->last_used < now) table->last_used = now;
    u64 rule = table->rules[table->rule_of_byte[offset % TABLE_SPAN] % MAX_RULES];
    if (rule & RULE_ROOT) scratch->header.format = STACK_FORMAT_WALKED;
    if (rule & (RULE_ROOT | RULE_COMPLEX)) return LOOP_BREAK;

    u64 sp = scratch->walk.sp, cfa = (rule & RULE_FROM_FP ? scratch->walk.fp : sp) + rule_cfa_offset(rule);
    if (cfa <= sp) return LOOP_BREAK;
    if (rule & RULE_FROM_FP) add_cache_check(walker->cached, scratch->walk.fp_source, scratch->walk.fp);
    if (rule & RULE_FP_LOST) scratch->walk.fp = 0;
    if (rule & RULE_FP_SAVED) {
        /* In an epilogue the CFI still says that bp is saved after it has been popped, so its slot is
         * below sp and the register already has the caller's value. Only the innermost frame can be in an
         * epilogue. */
        u64 saved_at = cfa + rule_fp_offset(rule);
        if (saved_at < sp ? depth > 0 : read_word(scratch, saved_at, &scratch->walk.fp)) return LOOP_BREAK;
        if (saved_at >= sp) scratch->walk.fp_source = saved_at;
    }
    if (read_word(scratch, cfa - scratch->header.word_size, &scratch->walk.pc)) return LOOP_BREAK;
    add_cache_check(walker->cached, cfa - scratch->header.word_size, scratch->walk.pc);
    scratch->walk.pc--;
    scratch->walk.sp = cfa;
    return LOOP_CONTINUE;
}

/* Threads block and wake at the same few places, and validating a cached walk costs a fraction of a new
 * one. Only the scheduler programs use the cache, since they cannot interrupt each other. */
INLINE struct cached_walk *unwind_cache_entry(struct scratch *scratch, u32 slot) {
    u32 index = ((scratch->walk.pc ^ scratch->walk.sp << 8) + scratch->header.pid) * 0x9e3779b97f4a7c15 >> 32;
    index %= UNWIND_CACHE_ENTRIES;
    return is_scheduler(slot) ? bpf_map_lookup_elem(&unwind_cache, &index) : 0;
}

INLINE int reuse_cached_walk(struct scratch *scratch, struct cached_walk *cached, u32 changes) {
    if (!cached->is_complete || cached->pid != scratch->header.pid || cached->changes != changes ||
        cached->pc != scratch->walk.pc || cached->sp != scratch->walk.sp ||
        (cached->needs_fp && cached->fp != scratch->walk.fp))
        return 0;
    for (u64 index = 0; index < MAX_CHECKS && index < cached->check_count; index++) {
        struct check *check = &cached->checks[index];
        u64 word;
        if (read_word_ahead(scratch, check->address, cached->windows[index], &word) || word != check->word) return 0;
    }
    u64 count = cached->frame_count;
    if (count > MAX_CHECKS) return 0;
    bpf_probe_read_kernel(scratch->words, count * 8, cached->frames);
    scratch->used = count;
    scratch->header.format = STACK_FORMAT_WALKED;
    return 1;
}

GLOBAL_FUNC walk_stack(u32 slot, u32 changes) {
    struct walker walker = {scratch_of(slot)};
    struct scratch *scratch = walker.scratch;
    if (!scratch) return 0;
    scratch->walk = (typeof(scratch->walk)){
        .pc = scratch->regs.ip, .sp = scratch->regs.sp, .fp = scratch->regs.bp};
    struct cached_walk *cached = walker.cached = unwind_cache_entry(scratch, slot);
    if (cached) {
        if (reuse_cached_walk(scratch, cached, changes)) return 0;
        cached->pid = scratch->header.pid, cached->changes = changes;
        cached->pc = scratch->walk.pc, cached->sp = scratch->walk.sp, cached->fp = scratch->walk.fp;
        cached->needs_fp = cached->is_complete = cached->check_count = 0;
    }
    scratch->header.format = STACK_FORMAT_COPIED;
    walker.layout = bpf_map_lookup_elem(&layouts, &scratch->header.pid);
    u32 table_generation = controls.table_generation;
    if (walker.layout && walker.layout->generation == changes) bpf_loop(MAX_FRAMES, walk_frame, &walker, 0);
    else scratch->walk.unknown_pc = scratch->walk.pc;
    /* A hash map reuses a deleted element at once, without an RCU grace period. So a table that was
     * evicted during the walk may have been overwritten with another file's rules. */
    if (controls.table_generation != table_generation) scratch->header.format = STACK_FORMAT_COPIED;
    u64 count = scratch->used;
    if (cached && scratch->header.format == STACK_FORMAT_WALKED && count <= MAX_CHECKS) {
        bpf_probe_read_kernel(cached->frames, count * 8, scratch->words);
        cached->frame_count = count;
        cached->is_complete = 1;
    }
    return 0;
}

/* Prepares to copy the stack from `sp` up. The main thread's stack ends at the program's arguments. For
 * other threads, the C library puts the thread control block (TCB), which begins with its own address,
 * just above the stack. */
INLINE void find_stack_end(struct scratch *scratch, struct task_struct *task, u64 sp, u64 tcb) {
    u64 size = task->mm->start_stack + 64 - sp;
    if (tcb - sp < size) size = tcb - sp;
    if (scratch->go.curg && is_on_goroutine_stack(scratch, sp)) size = scratch->go.fields.stack_hi - sp;
    scratch->walk.is_end_certain = size <= MAX_STACK_COPY;
    if (size > MAX_STACK_COPY) size = scratch->walk.sp - sp + UNKNOWN_STACK_SIZE;
    scratch->walk.end = sp + (size > MAX_STACK_COPY ? MAX_STACK_COPY : size);
    scratch->walk.start = scratch->walk.sp = sp;
}

/* Sends the rest of a page. `walk.end` becomes 0 if the ring has no room. */
INLINE long copy_block(struct reader *reader, int is_current) {
    struct scratch *scratch = reader->scratch;
    u64 address = scratch->walk.sp, size = rest_of_page(address);
    if (address >= scratch->walk.end) return LOOP_BREAK;
    if (size > scratch->walk.end - address) size = scratch->walk.end - address;
    scratch->walk.sp = address + size;
    barrier_var(size);
    if (size > PAGE_SIZE) return LOOP_BREAK;
    /* A large local variable leaves pages untouched. */
    if (read_task(reader->task, is_current, scratch->block, size, address))
        return scratch->walk.is_end_certain ? LOOP_CONTINUE : LOOP_BREAK;
    scratch->block_header.payload.stack_block.offset = address - scratch->walk.start;
    if ((is_current || is_still_target(scratch, reader->task)) &&
        !output_droppable(&scratch->block_header, sizeof(struct header) + size))
        return LOOP_CONTINUE;
    scratch->walk.end = 0;
    return LOOP_BREAK;
}

static long copy_own_block(u64 index, struct reader *reader) { return copy_block(reader, 1); }
static long copy_foreign_block(u64 index, struct reader *reader) { return copy_block(reader, 0); }

/* Sends a thread's stack, and under Go its other one too. Returns 0 if the ring has no room. */
INLINE int copy_stacks(struct scratch *scratch, struct task_struct *task, int is_current) {
    struct reader reader = {scratch, task};
    void *copy = is_current ? copy_own_block : copy_foreign_block;
    u64 tcb = thread_pointer(task);
    if (read_pointer(task, is_current, tcb, 0) != tcb) tcb = 0;
    find_goroutine(scratch, task, is_current);
    scratch->block_header = scratch->header;
    scratch->block_header.kind = KIND_STACK_BLOCK;
    scratch->block_header.payload.stack_block = (struct stack_block){
        .g = scratch->go.curg, .stack_hi = scratch->go.curg ? scratch->go.fields.stack_hi : 0};
    find_stack_end(scratch, task, scratch->regs.sp, tcb);
    bpf_loop(MAX_STACK_COPY / PAGE_SIZE + 1, copy, &reader, 0);
    if (!scratch->walk.end || !scratch->go.other_sp) return scratch->walk.end != 0;

    scratch->block_header.payload.stack_block.other_start = scratch->walk.sp = scratch->go.other_sp;
    find_stack_end(scratch, task, scratch->go.other_sp, tcb);
    /* A system stack with an unknown end was not allocated by the C library, so it has no C callers. */
    if (scratch->walk.is_end_certain || is_on_goroutine_stack(scratch, scratch->go.other_sp))
        bpf_loop(MAX_STACK_COPY / PAGE_SIZE + 1, copy, &reader, 0);
    return scratch->walk.end != 0;
}

GLOBAL_FUNC copy_stack(u32 slot) {
    struct scratch *scratch = scratch_of(slot);
    return scratch ? copy_stacks(scratch, bpf_get_current_task_btf(), 1) : 0;
}

/* Reads the thread's registers, and returns whether it has a user stack. */
INLINE int has_user_stack(struct scratch *scratch, struct task_struct *task) {
    struct pt_regs *regs = bpf_task_pt_regs(task);
    copy_unwind_regs(&scratch->regs, regs);
    /* At the end of an exec, the registers are the new program's before its code has been reported. */
    if (regs->sp == task->mm->start_stack && (s64)regs->orig_ax >= 0) return 0;
    scratch->header.word_size = word_size(&scratch->regs);
    /* A kernel worker of the process, such as io_uring's, has no user stack. */
    return task->mm && task->mm->end_code && (scratch->regs.ip || scratch->regs.sp);
}

INLINE long output_words(struct scratch *scratch, u64 count) {
    barrier_var(count);
    if (count > MAX_KERNEL_FRAMES + MAX_FRAMES) return -1;
    return output_droppable(&scratch->header, sizeof(struct header) + count * 8);
}

/* When the ring is filling up, what makes a stack large is dropped rather than the context switch. */
INLINE int is_short_of_room(u32 slot) {
    return is_scheduler(slot) && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > config.ring_size / 8 * 3;
}

/* Sends the record started in `scratch`, with the user stack after its kernel frames. */
INLINE long output_with_stack(void *ctx, struct scratch *scratch, u32 slot, struct process *process) {
    scratch->used = scratch->header.kernel_frames;
    if (has_user_stack(scratch, bpf_get_current_task_btf())) {
        if (controls.has_interpreter && !is_short_of_room(slot)) send_own_interpreter_frames(slot);
        walk_stack(slot, process->changes);
        if (scratch->walk.unknown_pc || process->mprotect.end)
            report_unknown_code(is_sampler(slot) ? FOR_SAMPLED_MAPPINGS : FOR_SWITCHED_MAPPINGS,
                                scratch->header.pid, scratch->walk.unknown_pc);
    }
    if (scratch->header.format >= STACK_FORMAT_COPIED && is_short_of_room(slot)) {
        scratch->header.format = STACK_FORMAT_NO_STACK;
        scratch->used = 0;
    }
    if (scratch->header.format < STACK_FORMAT_COPIED) return output_words(scratch, scratch->used);

    if (!copy_stack(slot)) return -1;
    u64 used = scratch->header.kernel_frames & MAX_KERNEL_FRAMES;
    bpf_probe_read_kernel(&scratch->words[used], sizeof scratch->regs, bpf_task_pt_regs(bpf_get_current_task_btf()));
    used += sizeof scratch->regs / 8;
    long chained = bpf_get_stack(ctx, &scratch->words[used], MAX_FP_FRAMES * 8, BPF_F_USER_STACK);
    return output_words(scratch, used + (chained > 0 ? (u64)chained / 8 : 0));
}
