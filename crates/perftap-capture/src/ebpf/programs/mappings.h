/* Reports an executable mapping, and adds it to its process's layout. */

enum { MAX_PATH_DEPTH = 256 };

/* Appends the name of `cursor.entry` to the path, and moves to its parent. */
static long append_path_component(u64 index, struct walker *walker) {
    struct scratch *scratch = walker->scratch;
    struct dentry *entry = scratch->cursor.entry;
    struct vfsmount *mount = scratch->cursor.mount;
    if (entry == scratch->cursor.root && mount == scratch->cursor.root_mount) return LOOP_BREAK;
    if (entry == READ(mount->mnt_root)) {
        struct mount *inner = (void *)mount - bpf_core_field_offset(struct mount, mnt),
                     *outer = READ(inner->mnt_parent);
        scratch->cursor.entry = READ(inner->mnt_mountpoint);
        scratch->cursor.mount = &outer->mnt;
        return outer == inner ? LOOP_BREAK : LOOP_CONTINUE;
    }
    const u8 *name = READ(entry->d_name.name);
    u64 used = scratch->used;
    if (used >= PATH_MAX) return LOOP_BREAK;
    long size = bpf_probe_read_kernel_str(&scratch->file.path[used], 256, name);
    if (size > 0) scratch->used = used + size;
    scratch->cursor.entry = READ(entry->d_parent);
    return scratch->cursor.entry == entry ? LOOP_BREAK : LOOP_CONTINUE;
}

/* Writes the path of `cursor.entry` as the current process sees it: its components in reverse order, each
 * NUL-terminated. */
GLOBAL_FUNC write_path(u32 slot) {
    struct walker walker = {scratch_of(slot)};
    if (!walker.scratch) return 0;
    struct fs_struct *view = bpf_get_current_task_btf()->fs;
    walker.scratch->cursor.root = READ(view->root.dentry);
    walker.scratch->cursor.root_mount = READ(view->root.mnt);
    walker.scratch->used = 0;
    bpf_loop(MAX_PATH_DEPTH, append_path_component, &walker, 0);
    return 0;
}

INLINE u64 inode_mtime(void *inode) {
    struct inode___until_6_6 *old = inode;
    struct inode___until_6_10 *newer = inode;
    struct inode___since_6_11 *newest = inode;
    if (bpf_core_field_exists(struct inode___until_6_6, i_mtime))
        return READ(old->i_mtime.tv_sec) << 30 | READ(old->i_mtime.tv_nsec);
    if (bpf_core_field_exists(struct inode___until_6_10, __i_mtime))
        return READ(newer->__i_mtime.tv_sec) << 30 | READ(newer->__i_mtime.tv_nsec);
    return READ(newest->i_mtime_sec) << 30 | READ(newest->i_mtime_nsec);
}

INLINE u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

INLINE void describe_file(struct scratch *scratch, u32 slot, struct file *file) {
    struct inode *inode = READ(file->f_inode);
    scratch->cursor.mount = READ(file->f_path.mnt);
    scratch->cursor.entry = READ(file->f_path.dentry);
    /* Its unwind tables are keyed by a hash that changes when the file is overwritten or its inode is
     * reused. */
    u64 identity = mix(mix(0, READ(inode->i_ino)), READ(READ(inode->i_sb)->s_dev));
    scratch->file.info.file_id = mix(mix(identity, READ(inode->i_size)), inode_mtime(inode)) | 1ULL << 63;
    /* Since Linux 6.7 overlayfs maps the underlying layer's file, whose `backing_file` has the
     * user-visible path. */
    if (bpf_core_field_exists(struct backing_file, user_path)) {
        struct backing_file *backing = (void *)file;
        struct vfsmount *mount = READ(backing->user_path.mnt);
        struct dentry *entry = READ(backing->user_path.dentry);
        struct super_block *system = READ(entry->d_sb);
        if (READ(system->s_magic) == OVERLAYFS_SUPER_MAGIC && READ(mount->mnt_sb) == system) {
            scratch->cursor.mount = mount;
            scratch->cursor.entry = entry;
            inode = READ(entry->d_inode);
        }
    }
    scratch->header.payload.mmap.inode = READ(inode->i_ino);
    scratch->file.info.device = READ(READ(inode->i_sb)->s_dev);
    write_path(slot);
}

/* Of all anonymous memory, only the vDSO has unwind tables. */
INLINE void describe_anon_vma(struct scratch *scratch, struct vm_area_struct *vma) {
    scratch->used = scratch->file.info.device = scratch->file.info.file_id = 0;
    if (!READ(vma->vm_ops)) return;
    struct vm_special_mapping *special = (void *)READ(vma->vm_private_data);
    long size = bpf_probe_read_kernel_str(scratch->file.path, 32, READ(special->name));
    if (size > 0) scratch->used = size;
    if (size == sizeof "[vdso]" && scratch->file.path[1] == 'v')
        scratch->file.info.file_id = scratch->header.payload.mmap.start >> 32 ? FILE_ID_VDSO_64 : FILE_ID_VDSO_32;
}

/* Frees the entries that the new mapping overlaps, unless one already covers it with the same file and
 * offset. */
static long evict_overlap(u64 index, struct walker *walker) {
    if (index >= MAX_MAPPINGS) return LOOP_BREAK;
    struct scratch *scratch = walker->scratch;
    struct mapping *old = &walker->layout->mappings[index], *new = &scratch->walk.mapping;
    u64 end = scratch->header.payload.mmap.end;
    if (old->file_id == new->file_id && old->start <= new->start && end <= old->start + old->size &&
        new->start - old->start == (u64)(new->pgoff - old->pgoff) * PAGE_SIZE) {
        new->file_id = 0;
        return LOOP_BREAK;
    }
    if (old->start < end && new->start < old->start + old->size) old->size = 0;
    if (!old->size) scratch->free_mapping = index;
    return LOOP_CONTINUE;
}

/* Needs no lock: the kernel serializes changes to a process's address space. */
GLOBAL_FUNC update_layout(u32 slot, u32 pid) {
    struct process *process = lookup_process(pid);
    struct walker walker = {scratch_of(slot), bpf_map_lookup_elem(&layouts, &pid)};
    struct scratch *scratch = walker.scratch;
    if (!process || !scratch) return 0;
    u32 before = process->changes++;
    if (!walker.layout) {
        scratch->no_layout.count = 0;
        bpf_map_update_elem(&layouts, &pid, &scratch->no_layout, BPF_NOEXIST);
        if (!(walker.layout = bpf_map_lookup_elem(&layouts, &pid))) return 0;
    }
    struct layout *layout = walker.layout;
    if (layout->generation != before) layout->count = 0;
    struct mmap *new = &scratch->header.payload.mmap;
    scratch->walk.mapping = (struct mapping){new->start, new->end - new->start, new->pgoff, scratch->file.info.file_id};
    scratch->free_mapping = layout->count;
    bpf_loop(layout->count, evict_overlap, &walker, 0);
    u64 index = scratch->free_mapping;
    if (scratch->walk.mapping.file_id && index < MAX_MAPPINGS) {
        layout->mappings[index] = scratch->walk.mapping;
        if (index == layout->count) layout->count++;
    }
    barrier();
    layout->generation = before + 1;
    return 0;
}

GLOBAL_FUNC report_mapping(u32 slot, u64 address) {
    struct vm_area_struct *vma = (void *)address;
    struct scratch *scratch = scratch_of(slot);
    if (!scratch) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    init_header(&scratch->header, slot, KIND_MMAP, pid_of(task), tid_of(task));
    scratch->header.payload.mmap.start = READ(vma->vm_start);
    scratch->header.payload.mmap.end = READ(vma->vm_end);
    struct file *file = READ(vma->vm_file);
    if (file) {
        scratch->header.payload.mmap.pgoff = READ(vma->vm_pgoff);
        describe_file(scratch, slot, file);
    } else {
        describe_anon_vma(scratch, vma);
    }
    if (!may_interrupt_mmap(slot)) update_layout(slot, scratch->header.pid);
    u64 used = scratch->used;
    if (used <= sizeof scratch->file.path)
        output_essential(&scratch->header, sizeof(struct header) + sizeof(struct file_info) + used);
    return 0;
}
