shared! {
    /// Fixed at load time, so the verifier removes the code that it disables.
    struct Config {
        /// The inode of perftap's pid namespace; 0 for the initial one, whose ids need no
        /// translation.
        pid_namespace: u64,
        ring_size: u64,
        sample_ring_size: u64,
        /// What one sample stands for: nanoseconds of CPU time, or a number of events.
        weight: u64,
        /// One in this many events is sampled.
        one_in: u32,
        via_service: bool,
        is_timer: bool,
        counts_cycles: bool,
        /// Whether context switches are reported without their states and stacks.
        switches_only: bool,
        /// Whether every process of the pid namespace is followed.
        follows_all: bool,
        sends_arguments: bool,
        /// Whether the CPU time of wake-ups is sampled.
        times_wakeups: bool,
        _padding: [u8; 5],
        /// By system call number: first those of 64-bit programs, then those of 32-bit ones.
        syscall_roles: [SyscallRole; SYSCALL_TABLE_SIZE],
    }

    const MAX_SYSCALLS: usize = 512;
    const SYSCALL_TABLE_SIZE: usize = 2 * MAX_SYSCALLS;

    /// What a system call's first argument is, and whether the call moves data.
    enum SyscallRole {
        NoDescriptor,
        TakesDescriptor,
        Transfers,
    }

    /// Written only by user space, while the programs run.
    struct Controls {
        /// What a tick of the periodic timer stands for, once its period has been varied.
        timer_weight: u64,
        /// Scheduler records are suspended while `Counters::sched_losses` differs from this.
        sched_losses_seen: u32,
        /// Changes after unwind tables have been deleted, before their memory is reused.
        table_generation: u32,
        /// Counts the periods in which short waits are summed.
        sum_epoch: u32,
        is_summing: bool,
        is_on: bool,
        /// Whether the `paused` and `awaited` maps have entries.
        has_paused: bool,
        has_awaited: bool,
        /// Whether a target has Go code.
        has_go: bool,
        /// Whether the `frame_chains` map has had entries.
        has_interpreter: bool,
        _padding: [u8; 6],
    }

    /// Written only by the programs. The counts wrap around, and are never reset.
    struct Counters {
        lost_samples: u32,
        /// Records of forks, execs, exits and mappings.
        lost_sideband: u32,
        lost_transfers: u32,
        sched_losses: u32,
        /// Processes that did not fit into the `processes` map.
        unfollowed: u32,
        /// 1 once the periodic timer has been found to misjudge short runs.
        needs_irregular_timer: u32,
    }

    const MAX_PROCESSES: usize = 32_768;
    const MAX_PAUSED: usize = 65_536;

    /// A followed process.
    struct Process {
        /// How often its executable mappings have changed.
        changes: u32,
        lost_samples: u32,
        /// A hash of the VMA that was last stored into its maple tree.
        last_store: u64,
        /// The range that it may have made executable since its last stack.
        mprotect: AddressRange,
        creds_changed: u64,
        /// Under the service, the credentials that it was admitted with.
        credentials: Credentials,
    }

    struct AddressRange {
        start: u64,
        end: u64,
    }

    /// The ids are real, effective and saved.
    struct Credentials {
        uids: [u32; 3],
        gids: [u32; 3],
        capabilities: u64,
    }

    const MAX_AWAITED: usize = 256;
    const NAME_SIZE: usize = 128;

    /// An awaited program's name, padded with zeros.
    struct Name {
        bytes: [u8; NAME_SIZE],
    }

    const MAX_MAPPINGS: usize = 160;

    /// A process's file-backed executable mappings.
    struct Layout {
        /// The layout is valid only while this equals the process's `changes`.
        generation: u32,
        count: u32,
        mappings: [Mapping; MAX_MAPPINGS],
    }

    struct Mapping {
        start: u64,
        size: u32,
        /// The file offset, in pages.
        pgoff: u32,
        /// The key of its unwind tables.
        file_id: u64,
    }

    const FILE_ID_VDSO_32: u64 = 1;
    const FILE_ID_VDSO_64: u64 = 2;
    /// User space numbers files from here on. The programs use hashes with the top bit set.
    const FIRST_USER_FILE_ID: u64 = 3;

    const MAX_CHAIN_FRAMES: usize = 2048;
    const MAX_CHAIN_LOADS: usize = 23;
    const MAX_CHAIN_PATH: usize = 4;
    const MAX_THREAD_STEPS: usize = 4096;

    /// The way to an interpreter's frames. `perftap_stacks::FrameChain` describes it.
    struct FrameChain {
        /// 0 for the thread pointer.
        root: u64,
        state_path: OffsetPath,
        frame_path: OffsetPath,
        next_interpreter: u32,
        first_thread: u32,
        next_thread: u32,
        thread_id: u32,
        /// With a `stride`, the offset of the stack in the thread's state. Without one, that of the
        /// caller in a frame.
        link: u32,
        stride: u32,
        loads: [ChainLoad; MAX_CHAIN_LOADS],
        load_count: u8,
        has_thread_list: bool,
        follows_frame_pointers: bool,
        _padding: [u8; 1],
    }

    struct OffsetPath {
        offsets: [i32; MAX_CHAIN_PATH],
        length: u32,
    }

    const LOAD_FIELD: u8 = 0;
    const LOAD_TAGGED: u8 = 1;
    const LOAD_REGISTER: u8 = 2;

    struct ChainLoad {
        offset: i16,
        /// The index of an earlier word, or of a register in `pt_regs`.
        base: u8,
        kind: u8,
    }

    const MAX_TABLES: usize = 32_768;
    /// The bytes of code that one table covers.
    const TABLE_SPAN: usize = 512;
    const MAX_RULES: usize = 32;

    struct TableKey {
        file_id: u64,
        /// The file offset divided by `TABLE_SPAN`.
        chunk: u64,
    }

    /// The unwind rules (compacted DWARF CFI) for one chunk of a file.
    struct Table {
        /// When it was loaded or last used for unwinding, to within `TABLE_USE_RESOLUTION`.
        last_used: u64,
        /// For each byte of code, an index into `rules`.
        rule_of_byte: [u8; TABLE_SPAN],
        /// Encoded as in `compact_rule.h`.
        rules: [u64; MAX_RULES],
    }

    /// In nanoseconds. Storing the time at each use would move the cache line between CPUs.
    const TABLE_USE_RESOLUTION: u64 = 1 << 24;

    /// The size of the cache of reported files, indexed by identity. User space mirrors it.
    const MAX_OPEN_FILES: usize = 4096;
}
