/* Generated from `../abi` by `build`. Do not edit. */

enum { TASK_COMM_LEN = 16 };

enum { WAIT_SITES = 8 };

enum { THREAD_SUM_SLOTS = 16384 };

// In nanoseconds. A wait or a run that takes this long is not summed.
enum { LONG_INTERVAL = 10000000 };

enum { MAX_SYSCALLS = 512 };

enum { SYSCALL_TABLE_SIZE = 1024 };

enum { MAX_PROCESSES = 32768 };

enum { MAX_PAUSED = 65536 };

enum { MAX_AWAITED = 256 };

enum { NAME_SIZE = 128 };

enum { MAX_MAPPINGS = 160 };

enum { FILE_ID_VDSO_32 = 1 };

enum { FILE_ID_VDSO_64 = 2 };

// User space numbers files from here on. The programs use hashes with the top bit set.
enum { FIRST_USER_FILE_ID = 3 };

enum { MAX_CHAIN_FRAMES = 2048 };

enum { MAX_CHAIN_LOADS = 23 };

enum { MAX_CHAIN_PATH = 4 };

enum { MAX_THREAD_STEPS = 4096 };

enum { LOAD_FIELD = 0 };

enum { LOAD_TAGGED = 1 };

enum { LOAD_REGISTER = 2 };

enum { MAX_TABLES = 32768 };

// The bytes of code that one table covers.
enum { TABLE_SPAN = 512 };

enum { MAX_RULES = 32 };

// In nanoseconds. Storing the time at each use would move the cache line between CPUs.
enum { TABLE_USE_RESOLUTION = 16777216 };

// The size of the cache of reported files, indexed by identity. User space mirrors it.
enum { MAX_OPEN_FILES = 4096 };

// Says which member of the payload is valid.
enum kind : u8 {
    KIND_SAMPLE,
    KIND_STACK_BLOCK,
    KIND_FORK,
    KIND_EXEC,
    // An exec of an awaited program. Its payload is `exec`.
    KIND_EXEC_MATCH,
    KIND_COMM,
    KIND_EXIT,
    KIND_MMAP,
    KIND_SWITCH,
    KIND_WAKING,
    // A thread's state, from the task iterator. Its payload is `sched`.
    KIND_SNAPSHOT,
    // Scheduler records are missing from here on.
    KIND_LOST,
    KIND_OPEN_FILE,
    KIND_TRANSFER,
    KIND_CREDS_CHANGED,
    KIND_INTERPRETER_BLOCK,
    KIND_EXEC_DETAILS,
    KIND_SUMS,
};

// How a record's body holds the user stack.
enum stack_format : u8 {
    STACK_FORMAT_NO_STACK,
    // It was unwound in the kernel, and the body has the frames.
    STACK_FORMAT_WALKED,
    // The body has `pt_regs` and the frame pointer chain. The stack memory was sent before,
    // in `StackBlock` records.
    STACK_FORMAT_COPIED,
    // Like `Copied`, because an unwind table is not loaded.
    STACK_FORMAT_TABLE_MISS,
};

struct sample {
    u64 weight;
    // Only when sampling on system calls.
    s64 syscall_nr;
    // For a sample of the CPU time of wake-ups, how many sleeps it stands for. Otherwise 0.
    u64 sleeps;
};

// The body is up to one page of stack memory.
struct stack_block {
    // From the start of the copy.
    u64 offset;
    // If this is of a Go thread's inactive stack, the address where that copy starts.
    // Otherwise 0.
    u64 other_start;
    // The goroutine's `g` and the end of its stack, or 0.
    u64 g;
    u64 stack_hi;
};

// The body is the words of some of an interpreter's frames. Like a `StackBlock`, it precedes the
// record that it belongs to.
struct interpreter_block {
    // Whether they end with the outermost frame.
    _Bool is_whole;
};

struct thread_id {
    u32 pid;
    u32 tid;
};

struct fork {
    struct thread_id parent;
};

struct exec {
    u32 parent_pid;
    // The number of the awaited name that it matched, or 0.
    u32 awaited;
    // The process's CPU time so far.
    u64 cpu_time;
    u8 comm[TASK_COMM_LEN];
};

// It follows an exec. If they were asked for, the body is up to a page of the arguments.
struct exec_details {
    u64 uid;
    u64 cgroup_id;
};

struct comm {
    u8 comm[TASK_COMM_LEN];
};

// The body is a `FileInfo` and a path: its components in reverse order, each NUL-terminated.
// If `inode` is 0, the name of a special mapping, if any, takes the place of the path.
struct mmap {
    u64 start;
    u64 end;
    // The file offset, in pages.
    u64 pgoff;
    u64 inode;
};

enum task_state : u8 {
    TASK_STATE_RUNNING,
    TASK_STATE_RUNNABLE,
    TASK_STATE_BLOCKED,
    TASK_STATE_UNINTERRUPTIBLE,
    TASK_STATE_STOPPED,
};

// The state of the header's thread, which is being switched out or was found by the iterator.
struct sched {
    // The thread that is being switched in, or 0 if that is not a target.
    struct thread_id next;
    // How long the thread has been on the CPU, or 0 if that is unknown.
    u64 on_cpu_time;
    // The system call's first argument or, if that is a descriptor, its file's identity.
    u64 first_arg;
    // The second argument, and whether the third is 2. Only `futex` gives them a meaning.
    u16 futex_op;
    _Bool futex_expects_two;
    enum task_state state;
    // One more than the index under which later waits like it may be summed, or 0.
    u16 site;
    // Negative outside a system call.
    s16 syscall_nr;
};

enum waker : u8 {
    // The header's thread.
    WAKER_THREAD,
    WAKER_TIMER,
    WAKER_INTERRUPT,
    WAKER_NON_TARGET,
};

struct waking {
    struct thread_id wakee;
    enum waker waker;
    // For `Waker::NonTarget`, its process's name. The service leaves it empty.
    u8 comm[TASK_COMM_LEN];
    u8 _padding[3];
};

// Describes the file behind a descriptor. The body is an unused `FileInfo`, then a path as for
// `Mmap`, a Unix socket's address, or a network socket's `SocketAddresses`.
struct open_file {
    // The hash by which later records refer to it.
    u64 identity;
    u64 inode;
    // Its mode's `S_IFMT` bits.
    u32 file_type;
    // Whether a socket is a listening one, or was accepted from one.
    u32 is_server;
    u16 family;
    u16 protocol;
    u16 local_port;
    // In network byte order.
    u16 remote_port;
};

// A system call that moves data has returned.
struct transfer {
    // When it was entered, or 0 if that is unknown.
    u64 entered;
    u64 syscall_nr;
    // See `OpenFile`.
    u64 identity;
    s64 result;
};

enum sum_stage : u8 {
    SUM_STAGE_BEGIN,
    // By the task iterator, while the thread may be changing them.
    SUM_STAGE_READ,
    SUM_STAGE_END,
};

// The body is a `ThreadSums`.
struct sums {
    // For `Begin`, as in `Sched`.
    u64 on_cpu_time;
    enum sum_stage stage;
    u8 _padding[7];
};

// The largest member sets the size of every record.
union payload {
    struct sample sample;
    struct stack_block stack_block;
    struct interpreter_block interpreter_block;
    struct fork fork;
    struct exec exec;
    struct exec_details exec_details;
    struct comm comm;
    struct mmap mmap;
    struct sched sched;
    struct waking waking;
    struct open_file open_file;
    struct transfer transfer;
    struct sums sums;
};

// The start of every record. What follows it is the record's body.
struct header {
    u64 time;
    u32 pid;
    u32 tid;
    enum kind kind;
    enum stack_format format;
    // The scratch slot. With the CPU, it distinguishes programs that may be writing
    // concurrently.
    u8 slot;
    // The target's, in bytes; 0 if it was not determined.
    u8 word_size;
    u16 cpu;
    // How many words at the start of the body are kernel frames. The user stack follows them.
    u16 kernel_frames;
    union payload payload;
};

struct file_info {
    // The kernel's `dev_t`.
    u64 device;
    // The key of its unwind tables, or 0 for anonymous memory.
    u64 file_id;
};

struct wait_site {
    u64 blocked;
    u64 runnable;
    u32 count;
    u32 longest_blocked;
    u32 longest_runnable;
    u8 _padding[4];
};

// A thread's time from `start` to its last switch.
struct thread_sums {
    // Its tid in the upper half, and its pid.
    u64 ids;
    u64 start;
    // Its last switch, and its last wake-up.
    u64 since;
    u64 woken;
    u64 running;
    // The `sum_epoch` for which `keys` hold.
    u32 epoch;
    u16 cpu;
    _Bool is_active;
    // Its state since its last switch, and the site of that wait.
    enum task_state state;
    u32 site;
    u32 next_site;
    // A hash of the stack, the system call and the object of each site.
    u64 keys[WAIT_SITES];
    struct wait_site sites[WAIT_SITES];
};

// An IPv4 address takes the first 4 bytes.
struct socket_addresses {
    u8 local[16];
    u8 remote[16];
};

// What a system call's first argument is, and whether the call moves data.
enum syscall_role : u8 {
    SYSCALL_ROLE_NO_DESCRIPTOR,
    SYSCALL_ROLE_TAKES_DESCRIPTOR,
    SYSCALL_ROLE_TRANSFERS,
};

// Fixed at load time, so the verifier removes the code that it disables.
struct config {
    // The inode of perftap's pid namespace; 0 for the initial one, whose ids need no
    // translation.
    u64 pid_namespace;
    u64 ring_size;
    u64 sample_ring_size;
    // What one sample stands for: nanoseconds of CPU time, or a number of events.
    u64 weight;
    // One in this many events is sampled.
    u32 one_in;
    _Bool via_service;
    _Bool is_timer;
    _Bool counts_cycles;
    // Whether context switches are reported without their states and stacks.
    _Bool switches_only;
    // Whether every process of the pid namespace is followed.
    _Bool follows_all;
    _Bool sends_arguments;
    // Whether the CPU time of wake-ups is sampled.
    _Bool times_wakeups;
    u8 _padding[5];
    // By system call number: first those of 64-bit programs, then those of 32-bit ones.
    enum syscall_role syscall_roles[SYSCALL_TABLE_SIZE];
};

// Written only by user space, while the programs run.
struct controls {
    // What a tick of the periodic timer stands for, once its period has been varied.
    u64 timer_weight;
    // Scheduler records are suspended while `Counters::sched_losses` differs from this.
    u32 sched_losses_seen;
    // Changes after unwind tables have been deleted, before their memory is reused.
    u32 table_generation;
    // Counts the periods in which short waits are summed.
    u32 sum_epoch;
    _Bool is_summing;
    _Bool is_on;
    // Whether the `paused` and `awaited` maps have entries.
    _Bool has_paused;
    _Bool has_awaited;
    // Whether a target has Go code.
    _Bool has_go;
    // Whether the `frame_chains` map has had entries.
    _Bool has_interpreter;
    u8 _padding[6];
};

// Written only by the programs. The counts wrap around, and are never reset.
struct counters {
    u32 lost_samples;
    // Records of forks, execs, exits and mappings.
    u32 lost_sideband;
    u32 lost_transfers;
    u32 sched_losses;
    // Processes that did not fit into the `processes` map.
    u32 unfollowed;
    // 1 once the periodic timer has been found to misjudge short runs.
    u32 needs_irregular_timer;
};

struct address_range {
    u64 start;
    u64 end;
};

// The ids are real, effective and saved.
struct credentials {
    u32 uids[3];
    u32 gids[3];
    u64 capabilities;
};

// A followed process.
struct process {
    // How often its executable mappings have changed.
    u32 changes;
    u32 lost_samples;
    // A hash of the VMA that was last stored into its maple tree.
    u64 last_store;
    // The range that it may have made executable since its last stack.
    struct address_range mprotect;
    u64 creds_changed;
    // Under the service, the credentials that it was admitted with.
    struct credentials credentials;
};

// An awaited program's name, padded with zeros.
struct name {
    u8 bytes[NAME_SIZE];
};

struct mapping {
    u64 start;
    u32 size;
    // The file offset, in pages.
    u32 pgoff;
    // The key of its unwind tables.
    u64 file_id;
};

// A process's file-backed executable mappings.
struct layout {
    // The layout is valid only while this equals the process's `changes`.
    u32 generation;
    u32 count;
    struct mapping mappings[MAX_MAPPINGS];
};

struct offset_path {
    s32 offsets[MAX_CHAIN_PATH];
    u32 length;
};

struct chain_load {
    s16 offset;
    // The index of an earlier word, or of a register in `pt_regs`.
    u8 base;
    u8 kind;
};

// The way to an interpreter's frames. `perftap_stacks::FrameChain` describes it.
struct frame_chain {
    // 0 for the thread pointer.
    u64 root;
    struct offset_path state_path;
    struct offset_path frame_path;
    u32 next_interpreter;
    u32 first_thread;
    u32 next_thread;
    u32 thread_id;
    // With a `stride`, the offset of the stack in the thread's state. Without one, that of the
    // caller in a frame.
    u32 link;
    u32 stride;
    struct chain_load loads[MAX_CHAIN_LOADS];
    u8 load_count;
    _Bool has_thread_list;
    _Bool follows_frame_pointers;
    u8 _padding[1];
};

struct table_key {
    u64 file_id;
    // The file offset divided by `TABLE_SPAN`.
    u64 chunk;
};

// The unwind rules (compacted DWARF CFI) for one chunk of a file.
struct table {
    // When it was loaded or last used for unwinding, to within `TABLE_USE_RESOLUTION`.
    u64 last_used;
    // For each byte of code, an index into `rules`.
    u8 rule_of_byte[TABLE_SPAN];
    // Encoded as in `compact_rule.h`.
    u64 rules[MAX_RULES];
};
