/* Sends records to user space. */

INLINE void init_header(struct header *header, u32 slot, enum kind kind, u32 pid, u32 tid) {
    __builtin_memset(header, 0, sizeof *header);
    header->time = bpf_ktime_get_ns();
    header->pid = pid, header->tid = tid, header->kind = kind, header->slot = slot;
    header->cpu = bpf_get_smp_processor_id();
}

/* A ring buffer has a spinlock, and the sampler may run in NMI. If it waited there for a lock that its
 * own CPU holds, the machine would freeze; where it only tries the lock, samples would be lost. So on
 * each CPU it has a ring that no other program writes to. */
INLINE void *output_ring(u32 slot) {
    if (!is_sampler(slot)) return &ring;
    u32 cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&sample_rings, &cpu);
}

/* Fails if more than `max_sixteenths` of the ring are in use. The reader polls periodically, and is woken
 * only when the ring fills faster than that. */
INLINE long output(struct header *record, u64 size, u64 max_sixteenths) {
    u32 slot = record->slot;
    u64 ring_size = is_sampler(slot) ? config.sample_ring_size : config.ring_size;
    void *to = output_ring(slot);
    if (!to) return -1;
    u64 waiting = bpf_ringbuf_query(to, BPF_RB_AVAIL_DATA), mark = ring_size / 8;
    if (waiting > ring_size / 16 * max_sixteenths) return -1;
    u64 crosses_mark = waiting / mark != (waiting + size + 16) / mark;
    return bpf_ringbuf_output(to, record, size, crosses_mark ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Reserves the last 1/16 of the ring for `output_essential`, so that a burst cannot push out a fork or a
 * mapping. */
INLINE long output_droppable(struct header *record, u64 size) { return output(record, size, 15); }

INLINE long output_essential(struct header *record, u64 size) {
    long error = output(record, size, 16);
    if (error) __sync_fetch_and_add(&counters.lost_sideband, 1);
    return error;
}

/* One missing record would turn on-CPU time into off-CPU time. So after a loss, report its time and send
 * nothing more until the reader has caught up and takes a new snapshot of the threads. */
INLINE void report_sched_loss(u32 slot) {
    struct header header;
    init_header(&header, slot, KIND_LOST, 0, 0);
    __sync_fetch_and_add(&counters.sched_losses, 1);
    output_essential(&header, sizeof header);
}

INLINE int is_sched_suspended(void) { return counters.sched_losses != controls.sched_losses_seen; }
