/* Reports a mapping of code, and enters it in its process's layout. */

enum { DEEPEST_PATH = 256 };

/* Appends the name of `place.entry` to the path, and moves to its folder. */
static long name_component(u64 index, struct walker *walker) {
    struct scratch *scratch = walker->scratch;
    struct dentry *entry = scratch->place.entry;
    struct vfsmount *mount = scratch->place.mount;
    if (entry == scratch->place.root && mount == scratch->place.root_mount) return STOP;
    if (entry == READ(mount->mnt_root)) {
        struct mount *inner = (void *)mount - OFFSET(struct mount, mnt), *outer = READ(inner->mnt_parent);
        scratch->place.entry = READ(inner->mnt_mountpoint);
        scratch->place.mount = &outer->mnt;
        return outer == inner ? STOP : GO_ON;
    }
    const u8 *name = READ(entry->d_name.name);
    u64 used = scratch->used;
    if (used >= MOST_PATH) return STOP;
    long size = read_kernel_text(&scratch->mapped.path[used], 256, name);
    if (size > 0) scratch->used = used + size;
    scratch->place.entry = READ(entry->d_parent);
    return scratch->place.entry == entry ? STOP : GO_ON;
}

/* Writes the path of `place.entry` as the current process sees it: its parts from last to first, each
 * ended by a zero. */
CHECKED_ONCE write_path(u32 slot) {
    struct walker walker = {scratch_of(slot)};
    if (!walker.scratch) return 0;
    struct fs_struct *view = current_task()->fs;
    walker.scratch->place.root = READ(view->root.dentry);
    walker.scratch->place.root_mount = READ(view->root.mnt);
    walker.scratch->used = 0;
    loop(DEEPEST_PATH, name_component, &walker, 0);
    return 0;
}

INLINE u64 time_written(void *inode) {
    struct inode___until_6_6 *old = inode;
    struct inode___until_6_10 *newer = inode;
    struct inode___since_6_11 *newest = inode;
    if (HAS(struct inode___until_6_6, i_mtime))
        return READ(old->i_mtime.tv_sec) << 30 | READ(old->i_mtime.tv_nsec);
    if (HAS(struct inode___until_6_10, __i_mtime))
        return READ(newer->__i_mtime.tv_sec) << 30 | READ(newer->__i_mtime.tv_nsec);
    return READ(newest->i_mtime_sec) << 30 | READ(newest->i_mtime_nsec);
}

INLINE u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

INLINE void describe_file(struct scratch *scratch, u32 slot, struct file *file) {
    struct inode *inode = READ(file->f_inode);
    scratch->place.mount = READ(file->f_path.mnt);
    scratch->place.entry = READ(file->f_path.dentry);
    /* Its tables go by a number that changes when the file is overwritten or its inode is reused. */
    u64 identity = mix(mix(0, READ(inode->i_ino)), READ(READ(inode->i_sb)->s_dev));
    scratch->mapped.file = mix(mix(identity, READ(inode->i_size)), time_written(inode)) | 1ULL << 63;
    /* Since Linux 6.7 overlayfs maps the file of a layer, which has the visible path behind it. */
    if (HAS(struct backing_file, user_path)) {
        struct backing_file *backing = (void *)file;
        struct vfsmount *mount = READ(backing->user_path.mnt);
        struct dentry *entry = READ(backing->user_path.dentry);
        struct super_block *system = READ(entry->d_sb);
        if (READ(system->s_magic) == OVERLAYFS_SUPER_MAGIC && READ(mount->mnt_sb) == system) {
            scratch->place.mount = mount;
            scratch->place.entry = entry;
            inode = READ(entry->d_inode);
        }
    }
    scratch->header.values[3] = READ(inode->i_ino);
    scratch->mapped.device = READ(READ(inode->i_sb)->s_dev);
    write_path(slot);
}

/* The vdso's tables go by 1 for 32 bits and 2 for 64. Other memory without a file has none. */
INLINE void describe_memory(struct scratch *scratch, struct vm_area_struct *area) {
    scratch->used = scratch->mapped.device = scratch->mapped.file = 0;
    if (!READ(area->vm_ops)) return;
    struct vm_special_mapping *special = (void *)READ(area->vm_private_data);
    long size = read_kernel_text(scratch->mapped.path, 32, READ(special->name));
    if (size > 0) scratch->used = size;
    if (size == sizeof "[vdso]" && scratch->mapped.path[1] == 'v')
        scratch->mapped.file = scratch->header.values[0] >> 32 ? 2 : 1;
}

/* Frees the entries that the new mapping overlaps, unless they say the same. */
static long make_room(u64 index, struct walker *walker) {
    if (index >= MOST_MAPPINGS) return STOP;
    struct scratch *scratch = walker->scratch;
    struct mapping *old = &walker->layout->mappings[index], *new = &scratch->walk.mapping;
    u64 end = scratch->header.values[1];
    if (old->file == new->file && old->start <= new->start && end <= old->start + old->size &&
        new->start - old->start == (u64)(new->first_page - old->first_page) * PAGE) {
        new->file = 0;
        return STOP;
    }
    if (old->start < end && new->start < old->start + old->size) old->size = 0;
    if (!old->size) scratch->free_mapping = index;
    return GO_ON;
}

/* The kernel makes one change to a process's memory at a time. */
CHECKED_ONCE update_layout(u32 slot, u32 pid) {
    struct process *process = listed(pid);
    struct walker walker = {scratch_of(slot), map_lookup(MAP(layouts), &pid)};
    struct scratch *scratch = walker.scratch;
    if (!process || !scratch) return 0;
    u32 before = process->changes++;
    if (!walker.layout) {
        scratch->no_layout.count = 0;
        map_update(MAP(layouts), &pid, &scratch->no_layout, BPF_NOEXIST);
        if (!(walker.layout = map_lookup(MAP(layouts), &pid))) return 0;
    }
    struct layout *layout = walker.layout;
    if (layout->as_of != before) layout->count = 0;
    u64 *values = scratch->header.values;
    scratch->walk.mapping = (struct mapping){values[0], values[1] - values[0], values[2], scratch->mapped.file};
    scratch->free_mapping = layout->count;
    loop(layout->count, make_room, &walker, 0);
    u64 index = scratch->free_mapping;
    if (scratch->walk.mapping.file && index < MOST_MAPPINGS) {
        layout->mappings[index] = scratch->walk.mapping;
        if (index == layout->count) layout->count++;
    }
    asm volatile("" ::: "memory");
    layout->as_of = before + 1;
    return 0;
}

CHECKED_ONCE report_mapping(u32 slot, u64 address) {
    struct vm_area_struct *area = (void *)address;
    struct scratch *scratch = scratch_of(slot);
    if (!scratch) return 0;
    struct task_struct *task = current_task();
    begin(&scratch->header, MAPPED, pid_of(task), tid_of(task));
    scratch->header.values[0] = READ(area->vm_start);
    scratch->header.values[1] = READ(area->vm_end);
    struct file *file = READ(area->vm_file);
    if (file) {
        scratch->header.values[2] = READ(area->vm_pgoff);
        describe_file(scratch, slot, file);
    } else {
        describe_memory(scratch, area);
    }
    if (!TAKES_STACKS) update_layout(slot, scratch->header.pid);
    u64 used = scratch->used;
    if (used <= sizeof scratch->mapped.path) report(&scratch->header, sizeof(struct header) + 16 + used);
    return 0;
}
