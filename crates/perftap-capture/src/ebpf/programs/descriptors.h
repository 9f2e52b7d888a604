/* Resolves file descriptors. Each file is described once, and then referred to by its identity hash. */

enum { MAX_DESCRIBED = 4096 };
enum { S_IFMT = 0xf000, S_IFSOCK = 0xc000, AF_UNIX = 1, AF_INET = 2, AF_INET6 = 10, UNIX_PATH_MAX = 108 };

/* A Unix socket has its own address or its peer's. A network socket has two of 16 bytes each. */
INLINE void describe_socket(struct scratch *scratch, struct sock *socket) {
    u64 family = READ(socket->__sk_common.skc_family);
    u8 *to = (u8 *)scratch->mapped.path;
    scratch->header.values[3] = family | (u64)READ(socket->sk_protocol) << 16 |
                                (u64)READ(socket->__sk_common.skc_portpair) << 32;
    scratch->used = 32;
    if (family == AF_INET) {
        bpf_probe_read_kernel(to, 4, &socket->__sk_common.skc_rcv_saddr);
        bpf_probe_read_kernel(to + 16, 4, &socket->__sk_common.skc_daddr);
    } else if (family == AF_INET6 && bpf_core_field_exists(struct sock_common, skc_v6_daddr)) {
        bpf_probe_read_kernel(to, 16, &socket->__sk_common.skc_v6_rcv_saddr);
        bpf_probe_read_kernel(to + 16, 16, &socket->__sk_common.skc_v6_daddr);
    } else if (family == AF_UNIX && bpf_core_field_exists(struct unix_sock, addr)) {
        struct unix_sock *local = (void *)socket, *peer = (void *)READ(local->peer);
        struct unix_address *address = READ(local->addr) ?: READ(peer->addr);
        u64 size = READ(address->len) - sizeof(u16);
        barrier_var(size);
        scratch->used = size <= UNIX_PATH_MAX ? size : 0;
        bpf_probe_read_kernel(to, UNIX_PATH_MAX,
                              (void *)address + bpf_core_field_offset(struct unix_address, name) + sizeof(u16));
    } else {
        scratch->used = 0;
    }
}

/* The address of a descriptor's `struct file`, or 0. Reads through BTF-typed pointers need no helper call. */
INLINE u64 file_of(struct task_struct *task, u32 descriptor) {
    struct fdtable *table = task->files->fdt;
    return descriptor < table->max_fds ? (u64)READ(table->fd[descriptor]) : 0;
}

/* Sets `scratch->identity`, to 0 without a file. It overwrites the scratch's record. */
GLOBAL_FUNC identify_file(u32 slot, u64 address) {
    struct scratch *scratch = scratch_of(slot);
    if (!scratch) return 0;
    scratch->identity = 0;
    struct file *file = (void *)address;
    if (!file) return 0;
    struct inode *inode = READ(file->f_inode);
    struct dentry *entry = READ(file->f_path.dentry);
    u64 number = READ(inode->i_ino), type = READ(inode->i_mode) & S_IFMT, detail = 0;
    struct sock *socket = 0;
    if (type == S_IFSOCK) socket = READ(((struct socket *)READ(file->private_data))->sk);
    /* A socket's name changes when it connects, and eventfds and other anonymous files all share one
     * inode. */
    if (socket) detail = READ(socket->__sk_common.skc_portpair);
    else bpf_probe_read_kernel(&detail, sizeof detail, READ(entry->d_name.name));
    u64 identity = mix(mix(mix(0, (u64)entry), number), detail) | 1ULL << 63;
    volatile u64 *described = (u64 *)EXTERN(described) + identity % MAX_DESCRIBED;
    scratch->identity = identity;
    if (*described == identity) return 0;

    init_header(&scratch->header, DESCRIBED, 0, 0);
    scratch->header.values[0] = identity;
    scratch->header.values[1] = type;
    scratch->header.values[2] = number;
    scratch->mapped.device = scratch->mapped.file = 0;
    if (socket) {
        describe_socket(scratch, socket);
    } else {
        scratch->cursor.mount = READ(file->f_path.mnt);
        scratch->cursor.entry = entry;
        write_path(slot);
    }
    u64 used = scratch->used;
    if (used <= sizeof scratch->mapped.path && !output_droppable(&scratch->header, sizeof(struct header) + 16 + used))
        *described = identity;
    return 0;
}
