/* The programs' working memory. */

enum { MAX_KERNEL_FRAMES = 127, MAX_FRAMES = 1024, MAX_FP_FRAMES = 127, PATH_MAX = 4096 };

/* The start of the Go runtime's `g`. */
struct go_g { u64 stack_lo, stack_hi, unused[4], m, sched_sp; };

/* Programs can interrupt each other, so each has its own scratch slot on each CPU. The slot also tells
 * a function in what context it runs. */
enum slot {
    FOR_SAMPLES, FOR_MAPPINGS, FOR_TASKS, FOR_SWITCHES, FOR_WAKEUPS, FOR_SNAPSHOTS, FOR_TRANSFERS, FOR_PACKETS,
    /* For the mappings that are looked up while a stack is taken. */
    FOR_SAMPLED_MAPPINGS, FOR_SWITCHED_MAPPINGS,
    SLOT_COUNT,
};

/* Whether the sampling event runs this program, possibly in NMI. */
INLINE int is_sampler(u32 slot) { return slot == FOR_SAMPLES || slot == FOR_SAMPLED_MAPPINGS; }

/* Whether a scheduler tracepoint runs it. Those programs cannot interrupt each other. */
INLINE int is_scheduler(u32 slot) { return slot == FOR_SWITCHES || slot == FOR_WAKEUPS; }

/* Whether it looks up mappings while it may have interrupted a change to them. */
INLINE int may_interrupt_mmap(u32 slot) { return slot == FOR_SAMPLED_MAPPINGS || slot == FOR_SWITCHED_MAPPINGS; }

enum { REPORTED_VMAS = 128, CHAIN_WINDOW = 256, CHAIN_WINDOW_BITS = 4, CACHED_THREAD_STATES = 128 };
struct scratch {
    struct header header;
    union {
        u64 words[MAX_KERNEL_FRAMES + MAX_FRAMES + 1];
        struct { struct file_info info; char path[PATH_MAX + 256]; } file;
    };
    struct header block_header;
    union {
        u8 block[PAGE_SIZE + 8];
        struct layout no_layout;
    };
    /* Loops keep their state here, because the verifier does not track values in map memory. */
    u64 used;
    struct pt_regs regs;
    struct {
        u64 pc, sp, fp, fp_source, unknown_pc, block_start, block_size, start, end, is_end_certain;
        struct mapping mapping;
    } walk;
    struct { u64 m, g0, curg, other_sp; struct go_g fields; } go;
    struct {
        u64 interpreter, state, frame, outer_frame, end, regs, depth, used, is_readable, faults;
        /* A cache of the target's memory, for one walk. A start is odd if nothing is readable there. */
        u64 window_starts[1 << CHAIN_WINDOW_BITS];
        u8 windows[1 << CHAIN_WINDOW_BITS][CHAIN_WINDOW];
        /* By tid. An entry is checked before it is used. */
        u64 thread_states[CACHED_THREAD_STATES];
    } chain;
    struct { struct vfsmount *mount, *root_mount; struct dentry *entry, *root; } cursor;
    struct { u64 next, end, node, last, seed, pivots[16]; } search;
    u64 reported_vmas[REPORTED_VMAS];
    u64 free_mapping, identity, address, is_in_timer, exec_id;
    struct { u64 thread, time; } sender;
    struct { u32 position, chosen; } subsample;
    struct { u64 time, idle_stamp, period, weight, is_irregular; } tick;
    /* The target thread that is on this CPU, and the CPU time of wake-ups that has not been sampled yet. */
    struct { u64 thread, start, sum_exec_runtime, ticks, sleeps; s64 unsampled, threshold; } run;
    struct { u64 time, ticks; } short_runs;
};

MAP(scratch_slots, BPF_MAP_TYPE_PERCPU_ARRAY, u32, struct scratch, SLOT_COUNT, 0);

INLINE struct scratch *scratch_of(u32 slot) { return bpf_map_lookup_elem(&scratch_slots, &slot); }

/* The verifier allows arithmetic on a pointer only after it has been stored in a map and read back as a
 * scalar. */
INLINE u64 ptr_to_u64(struct scratch *scratch, void *address) {
    if (!scratch) return 0;
    *(void *volatile *)&scratch->address = address;
    return *(volatile u64 *)&scratch->address;
}
