/* Finds the two stacks of a thread that runs Go: its goroutine's, and the system stack (`g0`), on which C
 * code runs. `ptrace/go.rs` does the same, and describes the runtime's structures. */

enum { GO_TLS_SIZE = 1024, GO_CURG_SINCE_1_25 = 0xb8, GO_CURG_UNTIL_1_24 = 0xc0, GO_MAX_VDSO_FRAMES = 4 };

struct reader {
    struct scratch *scratch;
    struct task_struct *task;
};

/* On failure the bytes are 0. */
INLINE long read_task(struct task_struct *task, int is_current, void *to, u32 size, u64 from) {
    return is_current ? bpf_probe_read_user(to, size, from) : bpf_copy_from_user_task(to, size, from, task, 0);
}

/* A read that faults is slow, so what cannot be a pointer is not followed. */
INLINE u64 read_pointer(struct task_struct *task, int is_current, u64 base, u64 offset) {
    u64 word = 0;
    if (base % 8 == 0 && base >> 16 && !(base >> 47)) read_task(task, is_current, &word, 8, base + offset);
    return word;
}

INLINE long check_tls_word(u64 index, struct reader *reader, int is_current) {
    struct scratch *scratch = reader->scratch;
    u64 at = GO_TLS_SIZE - 8 - index * 8;
    barrier_var(at);
    u64 g = *(u64 *)&scratch->block[at & (GO_TLS_SIZE - 8)];
    u64 m = read_pointer(reader->task, is_current, g, __builtin_offsetof(struct go_g, m));
    u64 g0 = read_pointer(reader->task, is_current, m, 0);
    if (!g0 || g0 == m || read_pointer(reader->task, is_current, g0, __builtin_offsetof(struct go_g, m)) != m)
        return LOOP_CONTINUE;
    scratch->go.m = m, scratch->go.g0 = g0;
    return LOOP_BREAK;
}

static long check_own_tls_word(u64 index, struct reader *reader) { return check_tls_word(index, reader, 1); }
static long check_foreign_tls_word(u64 index, struct reader *reader) { return check_tls_word(index, reader, 0); }

INLINE int read_curg(struct scratch *scratch, struct task_struct *task, int is_current, u64 offset) {
    u64 g = read_pointer(task, is_current, scratch->go.m, offset);
    if (!g || read_task(task, is_current, &scratch->go.fields, sizeof(struct go_g), g)) return 0;
    if (scratch->go.fields.m != scratch->go.m) return 0;
    scratch->go.curg = g;
    return 1;
}

INLINE int is_on_goroutine_stack(struct scratch *scratch, u64 address) {
    return address >= scratch->go.fields.stack_lo && address < scratch->go.fields.stack_hi;
}

/* Sets `go.curg`, and `go.other_sp` to the stack pointer of the stack that is not in use; or each to 0. */
INLINE void find_goroutine(struct scratch *scratch, struct task_struct *task, int is_current) {
    struct reader reader = {scratch, task};
    u64 tls_end = thread_pointer(task);
    scratch->go.m = scratch->go.curg = scratch->go.other_sp = 0;
    if (!controls.has_go || scratch->header.word_size != 8 || !tls_end) return;
    if (read_task(task, is_current, scratch->block, GO_TLS_SIZE, tls_end - GO_TLS_SIZE))
        read_task(task, is_current, &scratch->block[GO_TLS_SIZE - 8], 8, tls_end - 8);
    bpf_loop(GO_TLS_SIZE / 8, is_current ? check_own_tls_word : check_foreign_tls_word, &reader, 0);
    if (!read_curg(scratch, task, is_current, GO_CURG_SINCE_1_25) &&
        !read_curg(scratch, task, is_current, GO_CURG_UNTIL_1_24))
        return;

    if (is_on_goroutine_stack(scratch, scratch->regs.sp)) {
        scratch->go.other_sp =
            read_pointer(task, is_current, scratch->go.g0, __builtin_offsetof(struct go_g, sched_sp));
        return;
    }
    u64 sp = scratch->go.fields.sched_sp, fp = scratch->regs.bp;
    if (is_on_goroutine_stack(scratch, sp)) scratch->go.other_sp = sp;
    for (int depth = 0; depth < GO_MAX_VDSO_FRAMES && !is_on_goroutine_stack(scratch, fp); depth++)
        fp = read_pointer(task, is_current, fp, 0);
    if (is_on_goroutine_stack(scratch, fp) && (!scratch->go.other_sp || fp < sp)) scratch->go.other_sp = fp;
}
