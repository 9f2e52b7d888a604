shared! {
    /// The start of every record. What follows it is the record's body.
    struct Header {
        time: u64,
        pid: u32,
        tid: u32,
        kind: Kind,
        format: StackFormat,
        /// The scratch slot. With the CPU, it distinguishes programs that may be writing
        /// concurrently.
        slot: u8,
        /// The target's, in bytes; 0 if it was not determined.
        word_size: u8,
        cpu: u16,
        /// How many words at the start of the body are kernel frames. The user stack follows them.
        kernel_frames: u16,
        payload: Payload,
    }

    /// Says which member of the payload is valid.
    enum Kind {
        Sample,
        StackBlock,
        Fork,
        Exec,
        /// An exec of an awaited program. Its payload is `exec`.
        ExecMatch,
        Comm,
        Exit,
        Mmap,
        Switch,
        Waking,
        /// A thread's state, from the task iterator. Its payload is `sched`.
        Snapshot,
        /// Scheduler records are missing from here on.
        Lost,
        OpenFile,
        Transfer,
        CredsChanged,
        InterpreterBlock,
        ExecDetails,
        Sums,
    }

    /// How a record's body holds the user stack.
    enum StackFormat {
        NoStack,
        /// It was unwound in the kernel, and the body has the frames.
        Walked,
        /// The body has `pt_regs` and the frame pointer chain. The stack memory was sent before,
        /// in `StackBlock` records.
        Copied,
        /// Like `Copied`, because an unwind table is not loaded.
        TableMiss,
    }

    /// The largest member sets the size of every record.
    union Payload {
        sample: Sample,
        stack_block: StackBlock,
        interpreter_block: InterpreterBlock,
        fork: Fork,
        exec: Exec,
        exec_details: ExecDetails,
        comm: Comm,
        mmap: Mmap,
        sched: Sched,
        waking: Waking,
        open_file: OpenFile,
        transfer: Transfer,
        sums: Sums,
    }

    struct ThreadId {
        pid: u32,
        tid: u32,
    }

    struct Sample {
        weight: u64,
        /// Only when sampling on system calls.
        syscall_nr: i64,
        /// For a sample of the CPU time of wake-ups, how many sleeps it stands for. Otherwise 0.
        sleeps: u64,
    }

    /// The body is up to one page of stack memory.
    struct StackBlock {
        /// From the start of the copy.
        offset: u64,
        /// If this is of a Go thread's inactive stack, the address where that copy starts.
        /// Otherwise 0.
        other_start: u64,
        /// The goroutine's `g` and the end of its stack, or 0.
        g: u64,
        stack_hi: u64,
    }

    /// The body is the words of some of an interpreter's frames. Like a `StackBlock`, it precedes the
    /// record that it belongs to.
    struct InterpreterBlock {
        /// Whether they end with the outermost frame.
        is_whole: bool,
    }

    struct Fork {
        parent: ThreadId,
    }

    const TASK_COMM_LEN: usize = 16;

    struct Exec {
        parent_pid: u32,
        /// The number of the awaited name that it matched, or 0.
        awaited: u32,
        /// The process's CPU time so far.
        cpu_time: u64,
        comm: [u8; TASK_COMM_LEN],
    }

    /// It follows an exec. If they were asked for, the body is up to a page of the arguments.
    struct ExecDetails {
        uid: u64,
        cgroup_id: u64,
    }

    struct Comm {
        comm: [u8; TASK_COMM_LEN],
    }

    /// The body is a `FileInfo` and a path: its components in reverse order, each NUL-terminated.
    /// If `inode` is 0, the name of a special mapping, if any, takes the place of the path.
    struct Mmap {
        start: u64,
        end: u64,
        /// The file offset, in pages.
        pgoff: u64,
        inode: u64,
    }

    struct FileInfo {
        /// The kernel's `dev_t`.
        device: u64,
        /// The key of its unwind tables, or 0 for anonymous memory.
        file_id: u64,
    }

    /// The state of the header's thread, which is being switched out or was found by the iterator.
    struct Sched {
        /// The thread that is being switched in, or 0 if that is not a target.
        next: ThreadId,
        /// How long the thread has been on the CPU, or 0 if that is unknown.
        on_cpu_time: u64,
        /// The system call's first argument or, if that is a descriptor, its file's identity.
        first_arg: u64,
        /// The second argument, and whether the third is 2. Only `futex` gives them a meaning.
        futex_op: u16,
        futex_expects_two: bool,
        state: TaskState,
        /// One more than the index under which later waits like it may be summed, or 0.
        site: u16,
        /// Negative outside a system call.
        syscall_nr: i16,
    }

    enum TaskState {
        Running,
        Runnable,
        Blocked,
        Uninterruptible,
        Stopped,
    }

    /// The body is a `ThreadSums`.
    struct Sums {
        /// For `Begin`, as in `Sched`.
        on_cpu_time: u64,
        stage: SumStage,
        _padding: [u8; 7],
    }

    enum SumStage {
        Begin,
        /// By the task iterator, while the thread may be changing them.
        Read,
        End,
    }

    const WAIT_SITES: usize = 8;
    const THREAD_SUM_SLOTS: usize = 16_384;
    /// In nanoseconds. A wait or a run that takes this long is not summed.
    const LONG_INTERVAL: u64 = 10_000_000;

    struct WaitSite {
        blocked: u64,
        runnable: u64,
        count: u32,
        longest_blocked: u32,
        longest_runnable: u32,
        _padding: [u8; 4],
    }

    /// A thread's time from `start` to its last switch.
    struct ThreadSums {
        /// Its tid in the upper half, and its pid.
        ids: u64,
        start: u64,
        /// Its last switch, and its last wake-up.
        since: u64,
        woken: u64,
        running: u64,
        /// The `sum_epoch` for which `keys` hold.
        epoch: u32,
        cpu: u16,
        is_active: bool,
        /// Its state since its last switch, and the site of that wait.
        state: TaskState,
        site: u32,
        next_site: u32,
        /// A hash of the stack, the system call and the object of each site.
        keys: [u64; WAIT_SITES],
        sites: [WaitSite; WAIT_SITES],
    }

    struct Waking {
        wakee: ThreadId,
        waker: Waker,
        /// For `Waker::NonTarget`, its process's name. The service leaves it empty.
        comm: [u8; TASK_COMM_LEN],
        _padding: [u8; 3],
    }

    enum Waker {
        /// The header's thread.
        Thread,
        Timer,
        Interrupt,
        NonTarget,
    }

    /// Describes the file behind a descriptor. The body is an unused `FileInfo`, then a path as for
    /// `Mmap`, a Unix socket's address, or a network socket's `SocketAddresses`.
    struct OpenFile {
        /// The hash by which later records refer to it.
        identity: u64,
        inode: u64,
        /// Its mode's `S_IFMT` bits.
        file_type: u32,
        /// Whether a socket is a listening one, or was accepted from one.
        is_server: u32,
        family: u16,
        protocol: u16,
        local_port: u16,
        /// In network byte order.
        remote_port: u16,
    }

    /// An IPv4 address takes the first 4 bytes.
    struct SocketAddresses {
        local: [u8; 16],
        remote: [u8; 16],
    }

    /// A system call that moves data has returned.
    struct Transfer {
        /// When it was entered, or 0 if that is unknown.
        entered: u64,
        syscall_nr: u64,
        /// See `OpenFile`.
        identity: u64,
        result: i64,
    }
}
