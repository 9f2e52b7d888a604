/* Concurrency mode (off-CPU analysis): when and why the targets' threads are switched out, and what wakes
 * them. */

enum { TASK_UNINTERRUPTIBLE = 2, TASK_STOPPED_OR_TRACED = 4 | 8, PF_IDLE = 2, PF_KTHREAD = 0x200000 };

INLINE enum syscall_role role_of(const struct pt_regs *regs, u64 call) {
    barrier_var(call);
    if (call >= MAX_SYSCALLS) return SYSCALL_ROLE_NO_DESCRIPTOR;
    return config.syscall_roles[call + (word_size(regs) == 4 ? MAX_SYSCALLS : 0)];
}

GLOBAL_FUNC is_unpaused(u32 pid, u32 tid) { return is_enabled(pid, tid); }

INLINE int is_enabled_sched(u32 pid, u32 tid) {
    return controls.has_paused ? is_unpaused(pid, tid) : controls.is_on;
}

/* A thread's tid and pid if it is a target with collection enabled, else 0. */
INLINE u64 enabled_ids(u32 slot, struct task_struct *task, struct process **process) {
    u32 pid = pid_of(task);
    if (!(*process = lookup_target(slot, task, pid)) || task->flags & PF_EXITING) return 0;
    u32 tid = tid_of(task);
    return is_enabled_sched(pid, tid) ? (u64)tid << 32 | pid : 0;
}

INLINE struct thread_id thread_id_of(u64 ids) { return (struct thread_id){.pid = ids, .tid = ids >> 32}; }

INLINE enum task_state task_state_of(u32 state) {
    if (!state) return TASK_STATE_RUNNABLE;
    if (state & TASK_STOPPED_OR_TRACED) return TASK_STATE_STOPPED;
    return state & TASK_UNINTERRUPTIBLE ? TASK_STATE_UNINTERRUPTIBLE : TASK_STATE_BLOCKED;
}

/* Starts a record with a thread's state, its system call and that call's arguments. */
INLINE void begin_state_record(struct scratch *scratch, u32 slot, enum kind kind, struct task_struct *task,
                               u64 ids, enum task_state task_state) {
    struct pt_regs *regs = bpf_task_pt_regs(task);
    scratch->identity = syscall_arg(regs, 0);
    if (task_state >= TASK_STATE_BLOCKED && role_of(regs, regs->orig_ax))
        identify_file(slot, file_of(task, scratch->identity));
    init_header(&scratch->header, slot, kind, ids, ids >> 32);
    struct sched *payload = &scratch->header.payload.sched;
    payload->state = task_state;
    payload->syscall_nr = regs->orig_ax;
    payload->first_arg = scratch->identity;
    payload->futex_op = syscall_arg(regs, 1);
    payload->futex_expects_two = (u32)syscall_arg(regs, 2) == 2;
}

/* Some kernels do not report every context switch. This gives the time of a missing switch-in. */
INLINE u64 time_on_cpu(struct task_struct *task) {
    if (!bpf_core_field_exists(struct sched_entity, cfs_rq) || !bpf_core_field_exists(struct task_struct, sched_info))
        return 0;
    u64 time = task->se.cfs_rq->rq->clock - task->sched_info.last_arrival;
    return time >> 40 ? 0 : time;
}

enum { MAX_HASHED_FRAMES = 128 };

/* Sums the switch in `scratch` if it can, like `sum_switch_out`. A stack that the kernel cannot unwind, or
 * that an interpreter's frames go with, does not identify a site. */
GLOBAL_FUNC sum_own_switch(u64 ids, u32 changes) {
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    struct sched *sched = &scratch->header.payload.sched;
    if (!controls.is_summing) return sum_switch_out(ids, 0);
    if (sched->state == TASK_STATE_RUNNABLE && sched->syscall_nr < 0) return sum_switch_out(ids, PREEMPTION_KEY);
    if (controls.has_interpreter && bpf_map_lookup_elem(&frame_chains, &scratch->header.pid))
        return sum_switch_out(ids, 0);
    scratch->used = 0;
    if (has_user_stack(scratch, bpf_get_current_task_btf())) walk_stack(FOR_SWITCHES, changes);
    u64 count = scratch->used, key = mix(changes, sched->state << 16 | (u16)sched->syscall_nr);
    int is_known = scratch->header.format == STACK_FORMAT_WALKED && count <= MAX_HASHED_FRAMES;
    scratch->header.format = STACK_FORMAT_NO_STACK;
    if (!is_known) return sum_switch_out(ids, 0);
    if (sched->state != TASK_STATE_RUNNABLE) key = mix(key, sched->first_arg);
    for (u64 index = 0; index < MAX_HASHED_FRAMES && index < count; index++) key = mix(key, scratch->words[index]);
    return sum_switch_out(ids, key | 2);
}

/* One record serves both threads. Returns the time, or 0 if it has not read the clock. */
INLINE u64 report_switch(u64 *args, struct scratch *scratch, u64 next_ids) {
    struct task_struct *prev = (void *)args[1];
    struct process *process;
    u64 prev_ids = enabled_ids(FOR_SWITCHES, prev, &process);
    if (!(prev_ids | next_ids) || is_sched_suspended()) return 0;
    if (!prev_ids || config.switches_only) process = 0;
    if (process) {
        enum task_state task_state = (u8)args[0] ? TASK_STATE_RUNNABLE : task_state_of(prev->__state);
        begin_state_record(scratch, FOR_SWITCHES, KIND_SWITCH, prev, prev_ids, task_state);
        scratch->header.payload.sched.on_cpu_time = time_on_cpu(prev);
        if (controls.sum_epoch && sum_own_switch(prev_ids, process->changes)) {
            process = 0;
            prev_ids = scratch->header.pid = scratch->header.tid = 0;
        }
    } else {
        init_header(&scratch->header, FOR_SWITCHES, KIND_SWITCH, prev_ids, prev_ids >> 32);
    }
    if (sum_switch_in(next_ids, scratch->header.time)) next_ids = 0;
    if (!(prev_ids | next_ids)) return scratch->header.time;
    scratch->header.payload.sched.next = thread_id_of(next_ids);
    if (process ? output_with_stack(args, scratch, FOR_SWITCHES, process) : output_words(scratch, 0))
        report_sched_loss(FOR_SWITCHES);
    return scratch->header.time;
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *args) {
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    struct task_struct *next = (void *)args[2];
    struct process *next_process;
    u64 next_ids = enabled_ids(FOR_SWITCHES, next, &next_process);
    int begins = next->pid && next_process;
    u64 now = report_switch(args, scratch, next_ids);
    if (config.times_wakeups) time_switch(args, scratch, begins, now);
    return 0;
}

/* Whether this runs in an interrupt, so that the current thread is not the waker. An interrupt in kernel
 * mode runs on the IRQ stack, and one in user mode finds the thread outside any system call. */
INLINE int is_interrupt(struct scratch *scratch, struct task_struct *task, void *ctx) {
    if (ptr_to_u64(scratch, ctx) - ptr_to_u64(scratch, task->stack) >= THREAD_SIZE) return 1;
    if (task->flags & (PF_KTHREAD | PF_EXITING)) return task->flags & PF_IDLE;
    struct pt_regs *regs = bpf_task_pt_regs(task);
    return (s64)regs->orig_ax < 0;
}

/* A loopback packet is delivered in a softirq, which its sender runs immediately. */
enum { NET_RX_SOFTIRQ = 3, MAX_LOOPBACK_DELAY = 200000 };

SEC("tp_btf/netif_rx")
int on_netif_rx(u64 *args) {
    struct scratch *wakeups = scratch_of(FOR_WAKEUPS), *own = scratch_of(FOR_PACKETS);
    struct task_struct *task = bpf_get_current_task_btf();
    if (!wakeups || !own || task->flags & PF_KTHREAD || is_interrupt(own, task, args)) return 0;
    wakeups->sender.thread = task->pid;
    wakeups->sender.time = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/softirq_exit")
int on_softirq_end(u64 *args) {
    struct scratch *wakeups = (u32)args[0] == NET_RX_SOFTIRQ ? scratch_of(FOR_WAKEUPS) : 0;
    if (wakeups) wakeups->sender.thread = 0;
    return 0;
}

INLINE int delivers_own_packet(struct scratch *scratch, struct task_struct *task) {
    return scratch->sender.thread && scratch->sender.thread == task->pid && !scratch->is_in_timer &&
           scratch->header.time - scratch->sender.time < MAX_LOOPBACK_DELAY;
}

/* Runs in the waker's context, possibly before the wakee has been switched out. */
SEC("tp_btf/sched_waking")
int on_waking(u64 *args) {
    struct task_struct *wakee = (void *)args[0];
    struct process *process;
    u64 woken = enabled_ids(FOR_WAKEUPS, wakee, &process);
    struct scratch *scratch = scratch_of(FOR_WAKEUPS);
    if (!woken || !scratch || is_sched_suspended() || sum_wakeup(woken)) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = pid_of(task);
    if (pid != (u32)woken || config.via_service) process = lookup_target(FOR_WAKEUPS, task, pid);
    init_header(&scratch->header, FOR_WAKEUPS, KIND_WAKING, 0, 0);
    struct waking *payload = &scratch->header.payload.waking;
    payload->wakee = thread_id_of(woken);
    long error;
    if (is_interrupt(scratch, task, args) && !delivers_own_packet(scratch, task)) {
        payload->waker = scratch->is_in_timer ? WAKER_TIMER : WAKER_INTERRUPT;
        error = output_words(scratch, 0);
    } else if (wakee->pid == task->pid) {
        return 0;
    } else if (process) {
        scratch->header.pid = pid;
        scratch->header.tid = tid_of(task);
        error = is_enabled_sched(pid, scratch->header.tid) ? output_with_stack(args, scratch, FOR_WAKEUPS, process)
                                                          : output_words(scratch, 0);
    } else {
        payload->waker = WAKER_NON_TARGET;
        if (!config.via_service) bpf_probe_read_kernel_str(payload->comm, TASK_COMM_LEN, task->group_leader->comm);
        error = output_words(scratch, 0);
    }
    if (error) report_sched_loss(FOR_WAKEUPS);
    return 0;
}

INLINE int set_in_timer(int is_in_timer) {
    struct scratch *scratch = scratch_of(FOR_WAKEUPS);
    if (scratch) scratch->is_in_timer = is_in_timer;
    return 0;
}

SEC("tp_btf/hrtimer_expire_entry") int on_hrtimer(u64 *args) { return set_in_timer(1); }
SEC("tp_btf/hrtimer_expire_exit") int on_hrtimer_end(u64 *args) { return set_in_timer(0); }
SEC("tp_btf/timer_expire_entry") int on_timer(u64 *args) { return set_in_timer(1); }
SEC("tp_btf/timer_expire_exit") int on_timer_end(u64 *args) { return set_in_timer(0); }

struct task_iter_ctx {
    void *meta;
    struct task_struct *task;
};

/* A task iterator that perftap runs: reports the state of each thread of a process without waking it. */
SEC("iter.s/task")
int snapshot_task(struct task_iter_ctx *iter) {
    struct task_struct *task = iter->task;
    struct scratch *scratch = scratch_of(FOR_SNAPSHOTS);
    if (!task || !scratch) return 0;
    struct process *process;
    scratch->exec_id = task->self_exec_id;
    u64 ids = enabled_ids(FOR_SNAPSHOTS, task, &process);
    if (!ids || is_sched_suspended()) return 0;
    /* The field's size differs between kernels. */
    u8 is_on_cpu = 0;
    bpf_probe_read_kernel(&is_on_cpu, sizeof is_on_cpu, &task->on_cpu);
    enum task_state task_state = is_on_cpu ? TASK_STATE_RUNNING : task_state_of(task->__state);
    begin_state_record(scratch, FOR_SNAPSHOTS, KIND_SNAPSHOT, task, ids, task_state);
    scratch->header.cpu = task->thread_info.cpu;
    u64 count = 0;
    if (has_user_stack(scratch, task) && task_state != TASK_STATE_RUNNING) {
        scratch->header.format = STACK_FORMAT_COPIED;
        scratch->walk.sp = scratch->regs.sp;
        send_interpreter_frames(scratch, task, 0);
        copy_stacks(scratch, task, 0);
        bpf_probe_read_kernel(scratch->words, sizeof scratch->regs, bpf_task_pt_regs(task));
        count = sizeof scratch->regs / 8;
    }
    /* If the ring is full, the thread's state stays unknown, and the snapshot is repeated. */
    if ((!count || scratch->walk.end) && is_still_target(scratch, task)) output_words(scratch, count);
    return 0;
}

/* A task iterator over all processes: reports the sums that each thread has so far. */
SEC("iter.s/task")
int read_sums(struct task_iter_ctx *iter) {
    struct task_struct *task = iter->task;
    if (!task) return 0;
    struct process *process;
    u64 ids = enabled_ids(FOR_SNAPSHOTS, task, &process);
    if (active_sums_of(ids)) send_sums(FOR_SNAPSHOTS, ids, SUM_STAGE_READ);
    return 0;
}
