/* Concurrency mode: when the targets' threads leave a core and why, and what wakes them. */

enum standing { RUNNING, RUNNABLE, BLOCKED, UNINTERRUPTIBLE, STOPPED };
enum waker { BY_THREAD, BY_TIMER, BY_INTERRUPT, BY_OUTSIDER };
enum { TASK_UNINTERRUPTIBLE = 2, TASK_STOPPED_OR_TRACED = 4 | 8, PF_IDLE = 2, PF_KTHREAD = 0x200000 };

/* What a system call's first argument is, and whether the call moves data. */
enum role { NO_DESCRIPTOR, TAKES_DESCRIPTOR, TRANSFERS };
enum { MOST_CALLS = 512 };

INLINE enum role role_of(const struct registers *registers, u64 call) {
    PIN(call);
    if (call >= MOST_CALLS) return NO_DESCRIPTOR;
    return ((u8 *)SUPPLIED(roles))[call + (word_size(registers) == 4 ? MOST_CALLS : 0)];
}

CHECKED_ONCE is_unpaused(u32 pid, u32 tid) { return is_on(pid, tid); }

INLINE int is_watched(u32 pid, u32 tid) { return SHARED->has_paused ? is_unpaused(pid, tid) : SHARED->is_on; }

/* A thread's pid and tid if it is a target that is on, else 0. */
INLINE u64 watched(struct task_struct *task, struct process **process) {
    u32 pid = pid_of(task);
    if (!(*process = target(task, pid)) || task->flags & PF_EXITING) return 0;
    u32 tid = tid_of(task);
    return is_watched(pid, tid) ? (u64)tid << 32 | pid : 0;
}

/* One record that is missing would turn a run into a wait. So after a loss we say when it was, and
 * keep silent until the reader has caught up and looks at each thread afresh. */
INLINE void go_blind(void) {
    struct header header;
    begin(&header, BLIND, 0, 0);
    SHARED->is_blind = 1;
    report(&header, sizeof header);
}

INLINE enum standing standing_of(u32 state) {
    if (!state) return RUNNABLE;
    if (state & TASK_STOPPED_OR_TRACED) return STOPPED;
    return state & TASK_UNINTERRUPTIBLE ? UNINTERRUPTIBLE : BLOCKED;
}

/* Begins a record with where a thread stands: its system call, and that call's arguments. */
INLINE void begin_standing(struct scratch *scratch, u32 slot, enum kind kind, struct task_struct *task,
                           u64 ids, enum standing standing) {
    struct registers *registers = user_registers(task);
    scratch->identity = argument(registers, 0);
    if (standing >= BLOCKED && role_of(registers, registers->call_number))
        identify(slot, file_of(task, scratch->identity));
    begin(&scratch->header, kind, ids, ids >> 32);
    scratch->header.values[1] = (u16)registers->call_number | (u64)standing << 16;
    scratch->header.values[2] = scratch->identity;
    scratch->header.values[3] = (u32)argument(registers, 1) | argument(registers, 2) << 32;
}

/* Some kernels do not report every switch, and this tells when one that is missing was. */
INLINE u64 time_on_core(struct task_struct *task) {
    if (!HAS(struct sched_entity, cfs_rq) || !HAS(struct task_struct, sched_info)) return 0;
    u64 time = task->se.cfs_rq->rq->clock - task->sched_info.last_arrival;
    return time >> 40 ? 0 : time;
}

/* One record serves both threads. */
PROGRAM(on_switch)(u64 *arguments) {
    struct task_struct *previous = (void *)arguments[1];
    struct process *process, *unused;
    u64 leaving = watched(previous, &process), arriving = watched((void *)arguments[2], &unused);
    if (!(leaving | arriving) || SHARED->is_blind) return 0;
    struct scratch *scratch = scratch_of(FOR_SWITCHES);
    if (!scratch) return 0;
    if (!leaving || SUPPLIED(is_brief)) process = 0;
    if (process) {
        enum standing standing = (u8)arguments[0] ? RUNNABLE : standing_of(previous->__state);
        begin_standing(scratch, FOR_SWITCHES, SWITCH, previous, leaving, standing);
        scratch->header.values[1] |= time_on_core(previous) << 24;
    } else {
        begin(&scratch->header, SWITCH, leaving, leaving >> 32);
    }
    scratch->header.values[0] = arriving;
    if (process ? offer_with_stack(arguments, scratch, FOR_SWITCHES, process) : offer_words(scratch, 0))
        go_blind();
    return 0;
}

/* Whether the current thread merely happens to be on the CPU. An interrupt of the kernel runs on a stack
 * of its own, and one of user code finds the thread in no system call. */
INLINE int is_interrupt(struct scratch *scratch, struct task_struct *task, void *context) {
    if (as_number(scratch, context) - as_number(scratch, task->stack) >= LARGEST_KERNEL_STACK) return 1;
    if (task->flags & (PF_KTHREAD | PF_EXITING)) return task->flags & PF_IDLE;
    struct registers *registers = user_registers(task);
    return (s64)registers->call_number < 0;
}

/* A packet for this machine is delivered in a soft interrupt, which its sender runs at once. */
enum { NET_RX_SOFTIRQ = 3, LONGEST_DELIVERY = 200000 };

PROGRAM(on_packet)(u64 *arguments) {
    struct scratch *wakes = scratch_of(FOR_WAKES), *own = scratch_of(FOR_PACKETS);
    struct task_struct *task = current_task();
    if (!wakes || !own || task->flags & PF_KTHREAD || is_interrupt(own, task, arguments)) return 0;
    wakes->sender.thread = task->pid;
    wakes->sender.time = monotonic_time();
    return 0;
}

PROGRAM(on_softirq_end)(u64 *arguments) {
    struct scratch *wakes = (u32)arguments[0] == NET_RX_SOFTIRQ ? scratch_of(FOR_WAKES) : 0;
    if (wakes) wakes->sender.thread = 0;
    return 0;
}

INLINE int delivers_own_packet(struct scratch *scratch, struct task_struct *task) {
    return scratch->sender.thread && scratch->sender.thread == task->pid && !scratch->is_in_timer &&
           scratch->header.time - scratch->sender.time < LONGEST_DELIVERY;
}

/* Runs in the waker, which may be before the sleeper has left its core. */
PROGRAM(on_waking)(u64 *arguments) {
    struct task_struct *sleeper = (void *)arguments[0];
    struct process *process;
    u64 woken = watched(sleeper, &process);
    struct scratch *scratch = scratch_of(FOR_WAKES);
    if (!woken || !scratch || SHARED->is_blind) return 0;
    struct task_struct *task = current_task();
    u32 pid = pid_of(task);
    if (pid != (u32)woken || SUPPLIED(is_lent)) process = target(task, pid);
    begin(&scratch->header, WAKING, 0, 0);
    scratch->header.values[0] = woken;
    long error;
    if (is_interrupt(scratch, task, arguments) && !delivers_own_packet(scratch, task)) {
        scratch->header.values[1] = scratch->is_in_timer ? BY_TIMER : BY_INTERRUPT;
        error = offer_words(scratch, 0);
    } else if (sleeper->pid == task->pid) {
        return 0;
    } else if (process) {
        scratch->header.pid = pid;
        scratch->header.tid = tid_of(task);
        error = is_watched(pid, scratch->header.tid) ? offer_with_stack(arguments, scratch, FOR_WAKES, process)
                                                     : offer_words(scratch, 0);
    } else {
        scratch->header.values[1] = BY_OUTSIDER;
        scratch->words[0] = scratch->words[1] = 0;
        if (!SUPPLIED(is_lent)) read_kernel_text(scratch->words, 16, task->group_leader->comm);
        error = offer_words(scratch, 2);
    }
    if (error) go_blind();
    return 0;
}

PROGRAM(on_timer_edge)(u64 *arguments) {
    struct scratch *scratch = scratch_of(FOR_WAKES);
    if (scratch) scratch->is_in_timer = SUPPLIED(is_entry);
    return 0;
}

struct visit {
    void *meta;
    struct task_struct *task;
};

/* Runs in perftap, for each thread of a process, and reports it as it is without waking it. */
PROGRAM(on_survey)(struct visit *visit) {
    struct task_struct *task = visit->task;
    struct scratch *scratch = scratch_of(FOR_SURVEYS);
    if (!task || !scratch) return 0;
    struct process *process;
    u64 ids = watched(task, &process);
    if (!ids || SHARED->is_blind) return 0;
    /* The field's size differs between kernels. */
    u8 is_on_cpu = 0;
    read_kernel(&is_on_cpu, sizeof is_on_cpu, &task->on_cpu);
    enum standing standing = is_on_cpu ? RUNNING : standing_of(task->__state);
    begin_standing(scratch, FOR_SURVEYS, FOUND, task, ids, standing);
    scratch->header.cpu = task->thread_info.cpu;
    scratch->header.slot = FOR_SURVEYS;
    u64 count = 0;
    if (has_user_stack(scratch, task) && standing != RUNNING) {
        scratch->header.form = COPIED;
        scratch->walk.sp = scratch->registers.sp;
        copy_stacks(scratch, task, 0);
        read_kernel(scratch->words, sizeof scratch->registers, user_registers(task));
        count = sizeof scratch->registers / 8;
    }
    /* A thread that finds no room stays unknown, and is surveyed again. */
    if (!count || scratch->walk.end) offer_words(scratch, count);
    return 0;
}
