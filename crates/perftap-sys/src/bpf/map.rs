//! eBPF maps.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use super::{object_name, sys_bpf, sys_bpf_fd};

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_LOOKUP_ELEM: u32 = 1;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;

/// The map's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// `BPF_MAP_TYPE_HASH`, preallocated.
    Hash,
    /// `BPF_MAP_TYPE_HASH` with `BPF_F_NO_PREALLOC`.
    HashNoPrealloc,
    /// `BPF_MAP_TYPE_ARRAY` with `BPF_F_MMAPABLE`.
    MmapableArray,
    /// `BPF_MAP_TYPE_PERCPU_ARRAY`. Only eBPF programs can use it, not the methods here.
    PerCpuArray,
    /// `BPF_MAP_TYPE_RINGBUF`, for a [`Ring`](super::Ring). `entries` is its size in bytes.
    Ring,
    /// `BPF_MAP_TYPE_ARRAY_OF_MAPS`. Its values are set as map descriptors.
    ArrayOfMaps,
}

/// An open map.
#[derive(Debug)]
pub struct Map {
    descriptor: OwnedFd,
    kind: MapKind,
    key_size: usize,
    value_size: usize,
}

#[repr(C)]
struct MapCreateAttr {
    kind: u32,
    key_size: u32,
    value_size: u32,
    entries: u32,
    flags: u32,
    inner_map: u32,
    numa_node: u32,
    name: [u8; 16],
}

impl Map {
    /// Makes an empty map.
    pub fn new(
        name: &str,
        kind: MapKind,
        (key_size, value_size): (usize, usize),
        entries: usize,
    ) -> io::Result<Self> {
        Self::create(name, kind, (key_size, value_size), entries, 0)
    }

    /// Creates an empty array of maps, with `template` as the inner map's prototype.
    pub fn array_of_maps(name: &str, template: &Self, entries: usize) -> io::Result<Self> {
        let template = template.descriptor.as_raw_fd() as u32;
        Self::create(name, MapKind::ArrayOfMaps, (4, 4), entries, template)
    }

    fn create(
        name: &str,
        kind: MapKind,
        (key_size, value_size): (usize, usize),
        entries: usize,
        inner_map: u32,
    ) -> io::Result<Self> {
        const BPF_F_NO_PREALLOC: u32 = 1;
        const BPF_F_MMAPABLE: u32 = 1 << 10;
        let (map_type, flags) = match kind {
            MapKind::Hash => (1, 0),
            MapKind::HashNoPrealloc => (1, BPF_F_NO_PREALLOC),
            MapKind::MmapableArray => (2, BPF_F_MMAPABLE),
            MapKind::PerCpuArray => (6, 0),
            MapKind::ArrayOfMaps => (12, 0),
            MapKind::Ring => (27, 0),
        };
        let narrow = |size: usize| u32::try_from(size).map_err(io::Error::other);
        let mut attr = MapCreateAttr {
            kind: map_type,
            key_size: narrow(key_size)?,
            value_size: narrow(value_size)?,
            entries: narrow(entries)?,
            flags,
            inner_map,
            numa_node: 0,
            name: object_name(name),
        };
        // SAFETY: the attributes hold no pointer.
        let descriptor = unsafe { sys_bpf_fd(BPF_MAP_CREATE, &mut attr) }?;
        Ok(Self { descriptor, kind, key_size, value_size })
    }

    /// The value under a key.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut value = vec![0; self.value_size];
        self.elem_command(BPF_MAP_LOOKUP_ELEM, key, value.as_mut_ptr() as u64, 0)
            .ok()
            .map(|()| value)
    }

    /// Adds or replaces an entry.
    pub fn set(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.update(key, value, 0)
    }

    /// Adds an entry, unless there is one.
    pub fn set_if_absent(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        const BPF_NOEXIST: u64 = 1;
        match self.update(key, value, BPF_NOEXIST) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    /// Removes an entry, if there is one.
    pub fn remove(&self, key: &[u8]) {
        self.elem_command(BPF_MAP_DELETE_ELEM, key, 0, 0).ok();
    }

    fn update(&self, key: &[u8], value: &[u8], flags: u64) -> io::Result<()> {
        if value.len() != self.value_size {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.elem_command(BPF_MAP_UPDATE_ELEM, key, value.as_ptr() as u64, flags)
    }

    fn elem_command(&self, command: u32, key: &[u8], value: u64, flags: u64) -> io::Result<()> {
        if key.len() != self.key_size || self.kind == MapKind::PerCpuArray {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut attr = [self.descriptor.as_raw_fd() as u64, key.as_ptr() as u64, value, flags];
        // SAFETY: the key has the map's size, and so has the value of each caller that passes one.
        unsafe { sys_bpf(command, &mut attr) }.map(drop)
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
