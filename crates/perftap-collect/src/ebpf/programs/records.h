/* What the programs share with the Rust side, which mirrors it in `records.rs` and `kernel.rs`. */

enum kind {
    SAMPLE, STACK_BLOCK, FORK, EXEC, NAMED, EXIT, MAPPED, CAUGHT,
    SWITCH, WAKING, FOUND, BLIND, DESCRIBED, TRANSFER, ESTRANGED,
};

/* What a record tells of the user stack. */
enum form {
    NO_STACK,
    WALKED,     /* its frames */
    COPIED,     /* registers and the chain of frame pointers; the memory came in blocks before */
    UNFAMILIAR, /* likewise, for want of a table that could be loaded */
};

struct header {
    u64 time;
    u32 pid, tid;
    u8 kind, form, slot, word_size;
    u16 cpu, kernel_frames;
    u64 values[4];
};

enum { MOST_KERNEL_FRAMES = 127, MOST_FRAMES = 1024, MOST_CHAINED = 127, MOST_PATH = 4096 };

/* Set and read while the programs run. */
struct shared {
    u32 is_on, has_paused, has_awaited;
    u32 lost_samples, lost_reports, unfollowed;
    u32 is_blind, lost_transfers;
    u32 wants_irregular, has_go;
};
#define SHARED ((volatile struct shared *)SUPPLIED(shared))

struct process {
    u32 changes; /* of its executable memory */
    u32 lost_samples;
    u64 last_store; /* a hash of the VMA that was last stored into its maple tree */
    struct { u64 start, end; } mprotect; /* what it may have made executable since its last stack */
    u64 is_estranged;
    /* Under the service, those that it was admitted with. The ids are the real, effective and saved. */
    struct credentials { u32 uids[3], gids[3]; u64 capabilities; } credentials;
};

/* The files that a process has mapped. It holds only while `as_of` equals the process's `changes`. */
enum { MOST_MAPPINGS = 160 };
struct layout {
    u32 as_of, count;
    struct mapping {
        u64 start;
        u32 size, first_page;
        u64 file;
    } mappings[MOST_MAPPINGS];
};

/* The unwinding rules for one piece of a file. */
enum { TABLE_SPAN = 512, MOST_RULES = 32 };
struct table_key { u64 file, number; };
struct table {
    u8 rule_of_byte[TABLE_SPAN];
    struct rule {
        u8 base, fp;
        s16 fp_offset;
        u32 cfa_offset;
    } rules[MOST_RULES];
};
enum { TOO_COMPLEX, ROOT, FROM_SP, FROM_FP };
enum { FP_KEPT, FP_SAVED, FP_LOST };

/* A walk that a thread will probably repeat: where it began, each word of the stack that decided its
 * course, and the frames that it found. */
enum { MEMOS = 256, MOST_CHECKS = 48 };
struct memo {
    u32 pid, changes;
    u64 pc, sp, fp;
    u8 needs_fp, is_complete, check_count, frame_count;
    struct check { u64 address, word; } checks[MOST_CHECKS];
    u64 frames[MOST_CHECKS];
};

/* The start of the Go runtime's `g`. */
struct go_g { u64 stack_lo, stack_hi, unused[4], m, sched_sp; };

struct name { char bytes[128]; };

/* A program's working memory. Programs can interrupt each other, so each has its own on each CPU. */
enum slot {
    FOR_SAMPLES, FOR_MAPPINGS, FOR_EXECS, FOR_SWITCHES, FOR_WAKES, FOR_SURVEYS, FOR_TRANSFERS, FOR_PACKETS,
    FOR_SAMPLED_MAPPINGS, FOR_SWITCHED_MAPPINGS,
};
enum { REPORTED_VMAS = 128 };
struct scratch {
    struct header header;
    union {
        u64 words[MOST_KERNEL_FRAMES + MOST_FRAMES + 1];
        struct { u64 device, file; char path[MOST_PATH + 256]; } mapped;
    };
    struct header block_header;
    union {
        u8 block[PAGE + 8];
        struct layout no_layout;
    };
    /* Loops keep their state here, where the verifier does not try to follow each value. */
    u64 used;
    struct registers registers;
    struct {
        u64 pc, sp, fp, fp_source, unknown_pc, block_start, block_size, start, end, is_end_certain;
        struct mapping mapping;
    } walk;
    struct { u64 m, g0, curg, other_sp; struct go_g fields; } go;
    struct { struct vfsmount *mount, *root_mount; struct dentry *entry, *root; } place;
    struct { u64 next, end, node, last, seed, pivots[16]; } search;
    u64 reported_vmas[REPORTED_VMAS];
    u64 free_mapping, identity, address, is_in_timer;
    struct { u64 thread, time; } sender;
    struct { u32 position, chosen; } draw;
    struct { u64 time, rests, weight, is_irregular; } tick;
    /* The target's thread that is on this CPU, and the CPU time of wake-ups that awaits a sample. */
    struct { u64 thread, start, sum_exec_runtime, ticks, sleeps; s64 unsampled, threshold; } run;
    struct { u64 time, ticks; } short_runs;
};

_Static_assert(sizeof(struct scratch) <= 16 << 10, "maps.rs has its size");

INLINE struct scratch *scratch_of(u32 slot) { return map_lookup(MAP(scratch), &slot); }

/* The verifier lets us calculate with an address only after it has been through a map. */
INLINE u64 as_number(struct scratch *scratch, void *address) {
    if (!scratch) return 0;
    *(void *volatile *)&scratch->address = address;
    return *(volatile u64 *)&scratch->address;
}

/* Whether this program may interrupt a process that is changing its mappings. */
#define TAKES_STACKS (SUPPLIED(is_sampler) || SUPPLIED(is_scheduler))

INLINE void begin(struct header *header, enum kind kind, u32 pid, u32 tid) {
    *header = (struct header){
        .time = monotonic_time(), .pid = pid, .tid = tid, .kind = kind, .cpu = current_cpu()};
}

/* A ring buffer has a spinlock, and the sampler may run in NMI. If it waited there for a lock that its
 * own CPU holds, the machine would freeze; where it only tries the lock, samples would be lost. So on
 * each CPU it has a ring that no other program writes to. */
INLINE void *own_ring(void) {
    u32 cpu = current_cpu();
    return SUPPLIED(is_sampler) ? map_lookup(MAP(sample_rings), &cpu) : MAP(ring);
}

/* The reader comes by itself now and then, and is woken only when the ring fills faster. */
INLINE long output(void *record, u64 size, u64 most_waiting) {
    void *ring = own_ring();
    if (!ring) return -1;
    u64 waiting = ring_query(ring, BPF_RB_AVAIL_DATA), mark = SUPPLIED(ring_size) / 8;
    if (waiting > most_waiting) return -1;
    u64 crosses_mark = waiting / mark != (waiting + size + 16) / mark;
    return ring_output(ring, record, size, crosses_mark ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Leaves the ring's last part to `report`, so that a burst cannot push out a fork or a mapping. */
INLINE long offer(void *record, u64 size) { return output(record, size, SUPPLIED(ring_size) / 16 * 15); }

INLINE long report(void *record, u64 size) {
    long error = output(record, size, -1);
    if (error) __sync_fetch_and_add(&SHARED->lost_reports, 1);
    return error;
}
