/* What the programs use of the kernel. Its structures have only the fields that are read: the kernel
 * puts in their real offsets when it loads a program. */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short s16;
typedef int s32;
typedef long long s64;

#define PROGRAM(name) __attribute__((section("program/" #name), used)) int name
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, however often it is called. It takes only numbers. */
#define CHECKED_ONCE __attribute__((noinline)) int

/* Keeps the compiler from checking one copy of a number and using another. */
#define PIN(number) asm volatile("" : "+r"(number))

/* A map or a constant that the loader supplies under this name. */
#define SUPPLIED(name) ({ u64 it; asm("%0 = " #name " ll" : "=r"(it)); it; })
#define MAP(name) ((void *)SUPPLIED(name))

#define HELPER(number, result, name, ...) static result (*name)(__VA_ARGS__) = (void *)number
HELPER(1, void *, map_lookup, void *map, const void *key);
HELPER(2, long, map_update, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, map_delete, void *map, const void *key);
HELPER(5, u64, monotonic_time, void);
HELPER(7, u32, random_number, void);
HELPER(8, u32, current_cpu, void);
HELPER(67, long, get_stack, void *context, void *to, u32 size, u64 flags);
HELPER(112, long, read_user, void *to, u32 size, u64 from);
HELPER(113, long, read_kernel, void *to, u32 size, const void *from);
HELPER(114, long, read_user_text, void *to, u32 size, u64 from);
HELPER(115, long, read_kernel_text, void *to, u32 size, const void *from);
HELPER(130, long, ring_output, void *ring, void *from, u64 size, u64 flags);
HELPER(134, u64, ring_query, void *ring, u64 what);
HELPER(158, struct task_struct *, current_task, void);
HELPER(174, u64, get_attach_cookie, void *context);
HELPER(175, void *, user_registers, struct task_struct *task);
HELPER(181, long, loop, u32 count, void *step, void *argument, u64 flags);
HELPER(191, long, copy_from_task, void *to, u32 size, u64 from, struct task_struct *task, u64 flags);

enum { GO_ON, STOP };
enum { BPF_ANY, BPF_NOEXIST };
enum { BPF_RB_AVAIL_DATA = 0, BPF_RB_NO_WAKEUP = 1, BPF_RB_FORCE_WAKEUP = 2 };
enum { BPF_F_USER_STACK = 1 << 8 };
enum { PAGE = 4096, VM_EXEC = 4, PF_EXITING = 4, PIDTYPE_TGID = 1, MAX_PID_NS_LEVEL = 32 };
enum { PROT_READ = 1, PROT_EXEC = 4, READ_IMPLIES_EXEC = 0x400000 };
enum { OVERLAYFS_SUPER_MAGIC = 0x794c7630, BINPRM_FLAGS_ENFORCE_NONDUMP = 1 };

/* A field behind a pointer whose type the verifier does not know. */
#define READ(field) ({ typeof(field) it; read_kernel(&it, sizeof it, &(field)); it; })
#define OFFSET(type, field) __builtin_preserve_field_info(((type *)0)->field, 0)
#define HAS(type, field) __builtin_preserve_field_info(((type *)0)->field, 2)

struct upid {
    int nr;
    struct pid_namespace *ns;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common { u32 inum; };
struct pid_namespace { struct ns_common ns; };
struct pid { u32 level; struct upid numbers[1]; };

struct super_block { u32 s_dev; unsigned long s_magic; };
struct inode { u16 i_mode; unsigned long i_ino; s64 i_size; struct super_block *i_sb; };
struct timespec64 { s64 tv_sec; long tv_nsec; };
struct inode___until_6_6 { struct timespec64 i_mtime; };
struct inode___until_6_10 { struct timespec64 __i_mtime; };
struct inode___since_6_11 { s64 i_mtime_sec; u32 i_mtime_nsec; };
struct qstr { const u8 *name; };
struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
    struct super_block *d_sb;
};
struct vfsmount { struct dentry *mnt_root; struct super_block *mnt_sb; };
struct mount { struct mount *mnt_parent; struct dentry *mnt_mountpoint; struct vfsmount mnt; };
struct path { struct vfsmount *mnt; struct dentry *dentry; };
struct file { struct path f_path; struct inode *f_inode; void *private_data; };
struct backing_file { struct path user_path; };
struct fs_struct { struct path root; };

struct fdtable { u32 max_fds; struct file **fd; };
struct files_struct { struct fdtable *fdt; };

struct in6_addr { int unused; };
struct sock_common {
    u32 skc_daddr, skc_rcv_saddr, skc_portpair;
    u16 skc_family;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock { struct sock_common __sk_common; u16 sk_protocol; };
struct socket { struct sock *sk; };
struct sockaddr_un { u16 sun_family; };
struct unix_address { int len; struct sockaddr_un name[0]; };
struct unix_sock { struct unix_address *addr; struct sock *peer; };

struct maple_tree { void *ma_root; };
struct mm_struct {
    struct maple_tree mm_mt;
    unsigned long end_code, start_stack, arg_start;
    struct file *exe_file;
};
struct linux_binprm { const char *filename; u32 interp_flags; };
struct ma_state { struct maple_tree *tree; };
struct vm_special_mapping { const char *name; };
struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
    struct mm_struct *vm_mm;
    struct file *vm_file;
    const struct vm_operations_struct *vm_ops;
    void *vm_private_data;
};

typedef struct { u32 val; } kuid_t;
typedef struct { u32 val; } kgid_t;
typedef struct { int unused; } kernel_cap_t;
struct cred {
    kuid_t uid, euid, suid;
    kgid_t gid, egid, sgid;
    kernel_cap_t cap_permitted;
};

struct signal_struct { struct pid *pids[4]; u64 sum_sched_runtime; };
struct sched_info { u64 last_arrival; };
struct rq { u64 clock; struct task_struct *idle; };
struct cfs_rq { struct rq *rq; };
struct sched_entity { u64 sum_exec_runtime; struct cfs_rq *cfs_rq; };
struct thread_struct { unsigned long fsbase; };
struct thread_info { u32 cpu; };
struct task_struct {
    struct thread_info thread_info;
    u32 __state, flags, personality;
    int pid, tgid, on_cpu;
    void *stack;
    const struct cred *real_cred;
    struct files_struct *files;
    char comm[16];
    unsigned long nvcsw, nivcsw;
    struct sched_entity se;
    struct sched_info sched_info;
    struct mm_struct *mm;
    struct fs_struct *fs;
    struct task_struct *real_parent, *group_leader;
    struct pid *thread_pid;
    struct signal_struct *signal;
    struct thread_struct thread;
};

#pragma clang attribute pop
