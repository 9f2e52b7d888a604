/* Concurrency mode on a busy server: sums a thread's short waits by stack, instead of reporting each.
 *
 * A wait is reported once with the number of its site, and summed after that. A wait at a new site, a long
 * wait or run, and a random few end the sums, and are reported as usual.
 *
 * Only the switches of a thread change its sums, and those never run at the same time. A wake-up may, so it
 * only stores its time, unless the thread has blocked. */

MAP(thread_sums, BPF_MAP_TYPE_ARRAY, u32, struct thread_sums, THREAD_SUM_SLOTS, 0);

/* One in this many waits is reported anyway, as a sample of their wakers. A preemption in user code has no
 * stack of its own, so more of those are. */
enum { WAIT_SAMPLE_INTERVAL = 256, PREEMPTION_SAMPLE_INTERVAL = 32, PREEMPTION_KEY = 1 };

INLINE struct thread_sums *sum_slot_of(u64 ids) {
    u32 index = (ids >> 32) % THREAD_SUM_SLOTS;
    return controls.sum_epoch && ids ? bpf_map_lookup_elem(&thread_sums, &index) : 0;
}

INLINE struct thread_sums *active_sums_of(u64 ids) {
    struct thread_sums *sums = sum_slot_of(ids);
    return sums && sums->ids == ids && sums->is_active ? sums : 0;
}

INLINE int is_current_epoch(struct thread_sums *sums) { return controls.is_summing && sums->epoch == controls.sum_epoch; }

INLINE int can_sum(struct thread_sums *sums, u64 now) {
    return is_current_epoch(sums) && now - sums->since < LONG_INTERVAL;
}

GLOBAL_FUNC send_sums(u32 slot, u64 ids, u32 stage) {
    struct scratch *scratch = scratch_of(slot);
    struct thread_sums *sums = sum_slot_of(ids);
    if (!scratch || !sums || is_sched_suspended()) return 0;
    init_header(&scratch->block_header, slot, KIND_SUMS, ids, ids >> 32);
    scratch->block_header.payload.sums.stage = stage;
    if (stage == SUM_STAGE_BEGIN) scratch->block_header.payload.sums.on_cpu_time = scratch->header.payload.sched.on_cpu_time;
    bpf_probe_read_kernel(scratch->block, sizeof *sums, sums);
    if (output_droppable(&scratch->block_header, sizeof(struct header) + sizeof *sums) && stage != SUM_STAGE_READ)
        report_sched_loss(slot);
    return 0;
}

INLINE void end_sums(u32 slot, struct thread_sums *sums) {
    send_sums(slot, sums->ids, SUM_STAGE_END);
    sums->is_active = 0;
}

/* At an exec or an exit, after which the session no longer knows the thread's sites. */
INLINE void forget_sums(u32 pid, u32 tid) {
    u64 ids = (u64)tid << 32 | pid;
    struct thread_sums *sums = sum_slot_of(ids);
    if (!sums || sums->ids != ids) return;
    if (sums->is_active) end_sums(FOR_TASKS, sums);
    sums->epoch = 0;
}

INLINE void add_wait(struct thread_sums *sums, u64 end) {
    struct wait_site *site = &sums->sites[sums->site % WAIT_SITES];
    u64 woken = sums->woken, since = sums->since;
    /* A wake-up that came before the switch has left no blocked time. */
    if (sums->state == TASK_STATE_RUNNABLE || woken < since) woken = since;
    if (woken > end) woken = end;
    site->count++;
    site->blocked += woken - since;
    site->runnable += end - woken;
    if (woken - since > site->longest_blocked) site->longest_blocked = woken - since;
    if (end - woken > site->longest_runnable) site->longest_runnable = end - woken;
    sums->since = end;
    sums->state = TASK_STATE_RUNNING;
    sums->cpu = bpf_get_smp_processor_id();
}

/* These three return whether the event is summed, and so is not to be reported. */

INLINE int sum_switch_in(u64 ids, u64 now) {
    struct thread_sums *sums = active_sums_of(ids);
    if (!sums) return 0;
    if (!can_sum(sums, now) || sums->state == TASK_STATE_RUNNING) return end_sums(FOR_SWITCHES, sums), 0;
    add_wait(sums, now);
    return 1;
}

INLINE int sum_wakeup(u64 ids) {
    struct thread_sums *sums = active_sums_of(ids);
    if (!sums) return 0;
    int is_blocked = sums->state == TASK_STATE_BLOCKED;
    barrier();
    u64 now = bpf_ktime_get_ns();
    if (is_blocked && !can_sum(sums, now)) return end_sums(FOR_WAKEUPS, sums), 0;
    /* After a pause or a loss, `state` is out of date. */
    if (!is_current_epoch(sums)) return 0;
    sums->woken = now;
    return 1;
}

/* The switch is in `scratch`, and `key` identifies its site, or is 0 if that cannot be told. If it is to be
 * reported, it gets the number of its site. */
GLOBAL_FUNC sum_switch_out(u64 ids, u64 key) {
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    struct thread_sums *sums = sum_slot_of(ids);
    if (!scratch || !sums) return 0;
    struct sched *sched = &scratch->header.payload.sched;
    u64 now = scratch->header.time;
    u32 epoch = controls.sum_epoch, site = WAIT_SITES;
    /* Of two threads that share a slot, one is reported in full. */
    if (sums->ids != ids && (sums->is_active || sums->epoch == epoch)) return 0;
    if (key && sums->epoch != epoch) {
        if (sums->is_active) end_sums(FOR_SWITCHES, sums);
        for (int index = 0; index < WAIT_SITES; index++) sums->keys[index] = 0;
        sums->ids = ids, sums->epoch = epoch;
    }
    if (sums->is_active && sums->state != TASK_STATE_RUNNING && can_sum(sums, now)) {
        u64 switched_in = now - sched->on_cpu_time;
        add_wait(sums, switched_in > sums->since ? switched_in : sums->since);
    }
    for (int index = 0; index < WAIT_SITES; index++)
        if (key && sums->keys[index] == key) site = index;
    u32 interval = key == PREEMPTION_KEY ? PREEMPTION_SAMPLE_INTERVAL : WAIT_SAMPLE_INTERVAL;
    if (site == WAIT_SITES || !(bpf_get_prandom_u32() & (interval - 1)) || (sums->is_active && !can_sum(sums, now))) {
        if (sums->is_active) end_sums(FOR_SWITCHES, sums);
        if (!key) return 0;
        if (site == WAIT_SITES) site = sums->next_site++ % WAIT_SITES;
        sums->keys[site % WAIT_SITES] = key;
        sched->site = site + 1;
        return 0;
    }
    int begins = !sums->is_active;
    if (begins) {
        __builtin_memset(sums->sites, 0, sizeof sums->sites);
        sums->start = sums->since = now;
        sums->running = 0;
        sums->cpu = scratch->header.cpu;
    }
    sums->running += now - sums->since;
    sums->since = now;
    sums->site = site;
    barrier();
    sums->state = sched->state == TASK_STATE_RUNNABLE ? TASK_STATE_RUNNABLE : TASK_STATE_BLOCKED;
    if (begins) send_sums(FOR_SWITCHES, ids, SUM_STAGE_BEGIN);
    barrier();
    sums->is_active = 1;
    return 1;
}
