/* The layouts shared with Rust, which mirrors them in `records.rs`, `tables.rs` and `probes/maps.rs`. */

enum kind {
    SAMPLE, STACK_BLOCK, FORK, EXEC, NAMED, EXIT, MAPPED, EXEC_MATCH,
    SWITCH, WAKING, SNAPSHOT, LOST, DESCRIBED, TRANSFER, CREDS_CHANGED,
};

/* How a record holds the user stack. */
enum stack_format {
    NO_STACK,
    WALKED,     /* unwound in the kernel: the record has the frames */
    COPIED,     /* registers and frame pointer chain; the memory precedes it in STACK_BLOCK records */
    TABLE_MISS, /* like COPIED, because an unwind table has not been loaded yet */
};

struct header {
    u64 time;
    u32 pid, tid;
    u8 kind, format, slot, word_size;
    u16 cpu, kernel_frames;
    u64 values[4];
};

enum { MAX_KERNEL_FRAMES = 127, MAX_FRAMES = 1024, MAX_FP_FRAMES = 127, PATH_MAX = 4096 };

/* Set and read while the programs run. */
struct shared {
    u32 is_on, has_paused, has_awaited;
    u32 lost_samples, lost_reports, unfollowed;
    u32 sched_lost, lost_transfers;
    u32 wants_irregular, has_go;
};
#define SHARED ((volatile struct shared *)EXTERN(shared))

struct process {
    u32 changes; /* of its executable mappings */
    u32 lost_samples;
    u64 last_store; /* a hash of the VMA that was last stored into its maple tree */
    struct { u64 start, end; } mprotect; /* the range that it may have made executable since its last stack */
    u64 creds_changed;
    /* Under the service, the credentials that it was admitted with. The ids are real, effective and saved. */
    struct credentials { u32 uids[3], gids[3]; u64 capabilities; } credentials;
};

/* A process's file-backed executable mappings. Valid only while `generation` equals the process's
 * `changes`. */
enum { MAX_MAPPINGS = 160 };
struct layout {
    u32 generation, count;
    struct mapping {
        u64 start;
        u32 size, first_page;
        u64 file;
    } mappings[MAX_MAPPINGS];
};

/* The unwind rules (compacted DWARF CFI) for one chunk of a file. */
enum { TABLE_SPAN = 512, MAX_RULES = 32 };
struct table_key { u64 file, number; };
struct table {
    u8 rule_of_byte[TABLE_SPAN];
    struct rule {
        u8 base, fp;
        s16 fp_offset;
        u32 cfa_offset;
    } rules[MAX_RULES];
};
enum { TOO_COMPLEX, ROOT, FROM_SP, FROM_FP };
enum { FP_KEPT, FP_SAVED, FP_LOST };

/* A cached stack walk: its initial registers, each stack word that it depended on, and the resulting
 * frames. */
enum { UNWIND_CACHE_ENTRIES = 256, MAX_CHECKS = 48 };
struct cached_walk {
    u32 pid, changes;
    u64 pc, sp, fp;
    u8 needs_fp, is_complete, check_count, frame_count;
    struct check { u64 address, word; } checks[MAX_CHECKS];
    u64 frames[MAX_CHECKS];
};

/* The start of the Go runtime's `g`. */
struct go_g { u64 stack_lo, stack_hi, unused[4], m, sched_sp; };

struct name { char bytes[128]; };

/* A program's working memory. Programs can interrupt each other, so each has its own on each CPU. */
enum slot {
    FOR_SAMPLES, FOR_MAPPINGS, FOR_EXECS, FOR_SWITCHES, FOR_WAKEUPS, FOR_SNAPSHOTS, FOR_TRANSFERS, FOR_PACKETS,
    FOR_SAMPLED_MAPPINGS, FOR_SWITCHED_MAPPINGS,
};
enum { REPORTED_VMAS = 128 };
struct scratch {
    struct header header;
    union {
        u64 words[MAX_KERNEL_FRAMES + MAX_FRAMES + 1];
        struct { u64 device, file; char path[PATH_MAX + 256]; } mapped;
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
    struct { struct vfsmount *mount, *root_mount; struct dentry *entry, *root; } cursor;
    struct { u64 next, end, node, last, seed, pivots[16]; } search;
    u64 reported_vmas[REPORTED_VMAS];
    u64 free_mapping, identity, address, is_in_timer;
    struct { u64 thread, time; } sender;
    struct { u32 position, chosen; } subsample;
    struct { u64 time, idle_stamp, weight, is_irregular; } tick;
    /* The target thread that is on this CPU, and the CPU time of wake-ups that has not been sampled yet. */
    struct { u64 thread, start, sum_exec_runtime, ticks, sleeps; s64 unsampled, threshold; } run;
    struct { u64 time, ticks; } short_runs;
};

_Static_assert(sizeof(struct scratch) <= 16 << 10, "maps.rs has its size");

INLINE struct scratch *scratch_of(u32 slot) { return bpf_map_lookup_elem(MAP(scratch), &slot); }

/* The verifier allows arithmetic on a pointer only after it has been stored in a map and read back as a
 * scalar. */
INLINE u64 ptr_to_u64(struct scratch *scratch, void *address) {
    if (!scratch) return 0;
    *(void *volatile *)&scratch->address = address;
    return *(volatile u64 *)&scratch->address;
}

/* Whether this program may interrupt a process that is changing its mappings. */
#define TAKES_STACKS (EXTERN(is_sampler) || EXTERN(is_scheduler))

INLINE void init_header(struct header *header, enum kind kind, u32 pid, u32 tid) {
    *header = (struct header){
        .time = bpf_ktime_get_ns(), .pid = pid, .tid = tid, .kind = kind, .cpu = bpf_get_smp_processor_id()};
}

/* A ring buffer has a spinlock, and the sampler may run in NMI. If it waited there for a lock that its
 * own CPU holds, the machine would freeze; where it only tries the lock, samples would be lost. So on
 * each CPU it has a ring that no other program writes to. */
INLINE void *output_ring(void) {
    u32 cpu = bpf_get_smp_processor_id();
    return EXTERN(is_sampler) ? bpf_map_lookup_elem(MAP(sample_rings), &cpu) : MAP(ring);
}

/* The reader polls periodically, and is woken only when the ring fills faster than that. */
INLINE long output(void *record, u64 size, u64 max_pending) {
    void *ring = output_ring();
    if (!ring) return -1;
    u64 waiting = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA), mark = EXTERN(ring_size) / 8;
    if (waiting > max_pending) return -1;
    u64 crosses_mark = waiting / mark != (waiting + size + 16) / mark;
    return bpf_ringbuf_output(ring, record, size, crosses_mark ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Reserves the last 1/16 of the ring for `output_essential`, so that a burst cannot push out a fork or a
 * mapping. */
INLINE long output_droppable(void *record, u64 size) { return output(record, size, EXTERN(ring_size) / 16 * 15); }

INLINE long output_essential(void *record, u64 size) {
    long error = output(record, size, -1);
    if (error) __sync_fetch_and_add(&SHARED->lost_reports, 1);
    return error;
}
