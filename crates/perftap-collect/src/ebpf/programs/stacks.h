/* Takes the current thread's user stack: as frames if the tables lead to its root, else as a copy. */

enum {
    MOST_COPIED = 1280 << 10,
    /* How far a copy reaches past the last known frame, when the stack's end is not known. */
    BLIND_REACH = 64 << 10,
    /* A read costs the same for a word as for this much. */
    WINDOW = 1024,
};

struct walker {
    struct scratch *scratch;
    struct layout *layout;
    struct memo *memo;
};

int report_unknown_code(u32 pid, u64 pc);

/* A read fails as a whole if it reaches a page that is not there. */
INLINE u64 rest_of_page(u64 address) { return PAGE - (address & (PAGE - 1)); }

INLINE long read_word(struct scratch *scratch, u64 address, u64 *word) {
    u64 size = scratch->header.word_size, at = address - scratch->walk.block_start;
    if (at >= WINDOW || at + size > scratch->walk.block_size) {
        u64 wanted = rest_of_page(address);
        if (wanted > WINDOW) wanted = WINDOW;
        if (wanted < size || read_user(scratch->block, wanted, address)) return -1;
        scratch->walk.block_start = address;
        scratch->walk.block_size = wanted;
        at = 0;
    }
    PIN(at);
    u64 value = *(u64 *)&scratch->block[at & (WINDOW - 1)];
    *word = size == 4 ? (u32)value : value;
    return 0;
}

INLINE void note_check(struct memo *memo, u64 address, u64 word) {
    if (!memo) return;
    u64 count = memo->check_count;
    if (!address) memo->needs_fp = 1;
    else if (count >= MOST_CHECKS) memo->pid = 0;
    else memo->checks[count] = (struct check){address, word}, memo->check_count = count + 1;
}

static long find_mapping(u64 index, struct walker *walker) {
    if (index >= MOST_MAPPINGS) return STOP;
    struct mapping *mapping = &walker->layout->mappings[index];
    if (walker->scratch->walk.pc - mapping->start >= mapping->size) return GO_ON;
    walker->scratch->walk.mapping = *mapping;
    return STOP;
}

/* Notes a frame and moves to its caller. It takes only steps that the Rust unwinder takes alike. */
static long walk_frame(u64 depth, struct walker *walker) {
    struct scratch *scratch = walker->scratch;
    struct mapping *mapping = &scratch->walk.mapping;
    u64 pc = scratch->walk.pc, used = scratch->used;
    if (used >= MOST_KERNEL_FRAMES + MOST_FRAMES) return STOP;
    scratch->words[used] = pc;
    scratch->used = used + 1;

    if (pc - mapping->start >= mapping->size) loop(walker->layout->count, find_mapping, walker, 0);
    if (pc - mapping->start >= mapping->size) {
        scratch->walk.unknown_pc = pc;
        return STOP;
    }
    u64 offset = pc - mapping->start + (u64)mapping->first_page * PAGE;
    struct table_key key = {mapping->file, offset / TABLE_SPAN};
    struct table *table = map_lookup(MAP(tables), &key);
    if (!table) {
        scratch->header.form = UNFAMILIAR;
        return STOP;
    }
    struct rule *rule = &table->rules[table->rule_of_byte[offset % TABLE_SPAN] % MOST_RULES];
    if (rule->base == ROOT) scratch->header.form = WALKED;
    if (rule->base <= ROOT) return STOP;

    u64 sp = scratch->walk.sp, cfa = (rule->base == FROM_SP ? sp : scratch->walk.fp) + rule->cfa_offset;
    if (cfa <= sp) return STOP;
    if (rule->base == FROM_FP) note_check(walker->memo, scratch->walk.fp_source, scratch->walk.fp);
    if (rule->fp == FP_LOST) scratch->walk.fp = 0;
    if (rule->fp == FP_SAVED) {
        /* In an epilogue the rule outlasts the register's pop. */
        u64 saved_at = cfa + rule->fp_offset;
        if (saved_at < sp ? depth > 0 : read_word(scratch, saved_at, &scratch->walk.fp)) return STOP;
        if (saved_at >= sp) scratch->walk.fp_source = saved_at;
    }
    if (read_word(scratch, cfa - scratch->header.word_size, &scratch->walk.pc)) return STOP;
    note_check(walker->memo, cfa - scratch->header.word_size, scratch->walk.pc);
    scratch->walk.pc--;
    scratch->walk.sp = cfa;
    return GO_ON;
}

/* Threads block and wake at the same few places, and to check the words of an earlier walk costs a
 * fraction of a new one. Only the scheduler's programs keep memos, since they cannot interrupt each other. */
INLINE struct memo *memo_for(struct scratch *scratch) {
    u32 index = ((scratch->walk.pc ^ scratch->walk.sp << 8) + scratch->header.pid) * 0x9e3779b97f4a7c15 >> 32;
    index %= MEMOS;
    return SUPPLIED(is_scheduler) ? map_lookup(MAP(memos), &index) : 0;
}

INLINE int recall(struct scratch *scratch, struct memo *memo, u32 changes) {
    if (!memo->is_complete || memo->pid != scratch->header.pid || memo->changes != changes ||
        memo->pc != scratch->walk.pc || memo->sp != scratch->walk.sp ||
        (memo->needs_fp && memo->fp != scratch->walk.fp))
        return 0;
    for (u64 index = 0; index < MOST_CHECKS && index < memo->check_count; index++) {
        u64 word;
        if (read_word(scratch, memo->checks[index].address, &word) || word != memo->checks[index].word) return 0;
    }
    u64 count = memo->frame_count;
    if (count > MOST_CHECKS) return 0;
    read_kernel(scratch->words, count * 8, memo->frames);
    scratch->used = count;
    scratch->header.form = WALKED;
    return 1;
}

CHECKED_ONCE walk_stack(u32 slot, u32 changes) {
    struct walker walker = {scratch_of(slot)};
    struct scratch *scratch = walker.scratch;
    if (!scratch) return 0;
    scratch->walk = (typeof(scratch->walk)){
        .pc = scratch->registers.pc, .sp = scratch->registers.sp, .fp = scratch->registers.fp};
    struct memo *memo = walker.memo = memo_for(scratch);
    if (memo) {
        if (recall(scratch, memo, changes)) return 0;
        memo->pid = scratch->header.pid, memo->changes = changes;
        memo->pc = scratch->walk.pc, memo->sp = scratch->walk.sp, memo->fp = scratch->walk.fp;
        memo->needs_fp = memo->is_complete = memo->check_count = 0;
    }
    scratch->header.form = COPIED;
    walker.layout = map_lookup(MAP(layouts), &scratch->header.pid);
    if (walker.layout && walker.layout->as_of == changes) loop(MOST_FRAMES, walk_frame, &walker, 0);
    else scratch->walk.unknown_pc = scratch->walk.pc;
    u64 count = scratch->used;
    if (memo && scratch->header.form == WALKED && count <= MOST_CHECKS) {
        read_kernel(memo->frames, count * 8, scratch->words);
        memo->frame_count = count;
        memo->is_complete = 1;
    }
    return 0;
}

/* Prepares to copy the stack from `sp` on. The first thread's stack ends at the program's arguments. A C
 * library puts the control block of any other thread, which begins with its own address, just above that
 * thread's stack. */
INLINE void find_end(struct scratch *scratch, struct task_struct *task, u64 sp, u64 control_block) {
    u64 size = task->mm->start_stack + 64 - sp;
    if (control_block - sp < size) size = control_block - sp;
    if (scratch->go.curg && is_on_goroutine_stack(scratch, sp)) size = scratch->go.fields.stack_hi - sp;
    scratch->walk.is_end_certain = size <= MOST_COPIED;
    if (size > MOST_COPIED) size = scratch->walk.sp - sp + BLIND_REACH;
    scratch->walk.end = sp + (size > MOST_COPIED ? MOST_COPIED : size);
    scratch->walk.start = scratch->walk.sp = sp;
}

/* Sends the rest of a page. `walk.end` becomes 0 if the ring has no room. */
INLINE long copy_block(struct reader *reader, int is_current) {
    struct scratch *scratch = reader->scratch;
    u64 address = scratch->walk.sp, size = rest_of_page(address);
    if (address >= scratch->walk.end) return STOP;
    if (size > scratch->walk.end - address) size = scratch->walk.end - address;
    scratch->walk.sp = address + size;
    PIN(size);
    if (size > PAGE) return STOP;
    /* A large local variable leaves pages untouched. */
    if (read_task(reader->task, is_current, scratch->block, size, address))
        return scratch->walk.is_end_certain ? GO_ON : STOP;
    scratch->block_header.values[0] = address - scratch->walk.start;
    if (!offer(&scratch->block_header, sizeof(struct header) + size)) return GO_ON;
    scratch->walk.end = 0;
    return STOP;
}

static long copy_own_block(u64 index, struct reader *reader) { return copy_block(reader, 1); }
static long copy_foreign_block(u64 index, struct reader *reader) { return copy_block(reader, 0); }

/* Sends a thread's stack, and under Go its other one too. Returns 0 if the ring has no room.
 *
 * A block's values are its offset; 0, or where the other stack's copy starts; and 0, or the goroutine's `g`
 * and the end of its stack. */
INLINE int copy_stacks(struct scratch *scratch, struct task_struct *task, int is_current) {
    struct reader reader = {scratch, task};
    void *copy = is_current ? copy_own_block : copy_foreign_block;
    u64 control_block = thread_pointer(task);
    if (read_pointer(task, is_current, control_block, 0) != control_block) control_block = 0;
    find_goroutine(scratch, task, is_current);
    scratch->block_header = scratch->header;
    scratch->block_header.kind = STACK_BLOCK;
    scratch->block_header.values[1] = 0;
    scratch->block_header.values[2] = scratch->go.curg;
    scratch->block_header.values[3] = scratch->go.curg ? scratch->go.fields.stack_hi : 0;
    find_end(scratch, task, scratch->registers.sp, control_block);
    loop(MOST_COPIED / PAGE + 1, copy, &reader, 0);
    if (!scratch->walk.end || !scratch->go.other_sp) return scratch->walk.end != 0;

    scratch->block_header.values[1] = scratch->walk.sp = scratch->go.other_sp;
    find_end(scratch, task, scratch->go.other_sp, control_block);
    /* A system stack whose end is not known is not the C library's, so no C code has called from it. */
    if (scratch->walk.is_end_certain || is_on_goroutine_stack(scratch, scratch->go.other_sp))
        loop(MOST_COPIED / PAGE + 1, copy, &reader, 0);
    return scratch->walk.end != 0;
}

CHECKED_ONCE copy_stack(u32 slot) {
    struct scratch *scratch = scratch_of(slot);
    return scratch ? copy_stacks(scratch, current_task(), 1) : 0;
}

/* Reads the thread's registers, and returns whether a user stack goes with them. */
INLINE int has_user_stack(struct scratch *scratch, struct task_struct *task) {
    struct registers *registers = user_registers(task);
    read_main_registers(&scratch->registers, registers);
    /* At the end of an exec, the registers are the new program's before its code has been reported. */
    if (registers->sp == task->mm->start_stack && (s64)registers->call_number >= 0) return 0;
    scratch->header.word_size = word_size(&scratch->registers);
    /* A worker that the kernel runs for the process, such as io_uring's, has no user side. */
    return task->mm && task->mm->end_code && (scratch->registers.pc || scratch->registers.sp);
}

INLINE long offer_words(struct scratch *scratch, u64 count) {
    PIN(count);
    if (count > MOST_KERNEL_FRAMES + MOST_FRAMES) return -1;
    return offer(&scratch->header, sizeof(struct header) + count * 8);
}

/* Sends the record that has been begun in `scratch`, with the user stack after its kernel frames. */
INLINE long offer_with_stack(void *context, struct scratch *scratch, u32 slot, struct process *process) {
    scratch->header.slot = slot;
    scratch->used = scratch->header.kernel_frames;
    if (has_user_stack(scratch, current_task())) {
        walk_stack(slot, process->changes);
        if (scratch->walk.unknown_pc || process->mprotect.end)
            report_unknown_code(scratch->header.pid, scratch->walk.unknown_pc);
    }
    /* A switch is worth more than its stack. */
    if (SUPPLIED(is_scheduler) && scratch->header.form >= COPIED &&
        ring_query(MAP(ring), BPF_RB_AVAIL_DATA) > SUPPLIED(ring_size) / 8 * 3) {
        scratch->header.form = NO_STACK;
        scratch->used = 0;
    }
    if (scratch->header.form < COPIED) return offer_words(scratch, scratch->used);

    if (!copy_stack(slot)) return -1;
    u64 used = scratch->header.kernel_frames & MOST_KERNEL_FRAMES;
    read_kernel(&scratch->words[used], sizeof scratch->registers, user_registers(current_task()));
    used += sizeof scratch->registers / 8;
    long chained = get_stack(context, &scratch->words[used], MOST_CHAINED * 8, BPF_F_USER_STACK);
    return offer_words(scratch, used + (chained > 0 ? (u64)chained / 8 : 0));
}
