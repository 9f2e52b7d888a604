//! The maps, and the loading of programs that use them. The sizes are those in
//! `programs/records.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow};
use perftap_sys::bpf::{self, Hook, Map, MapKind, Program};
use perftap_sys::shared::SharedWords;

use super::btf::{self, KernelTypes};
use super::object::{ExternValue, Object};
use super::rings::RingSizes;
use crate::ebpf::{MAX_PROCESSES, awaited, tables};

pub(super) const PROCESS_SIZE: usize = 72;
/// The offset of `creds_changed` in `struct process`, in 32-bit words.
pub(super) const CREDS_CHANGED: usize = 8;
const MAX_PAUSED: usize = 65_536;

const SCRATCH_SIZE: usize = 16 << 10;
const SCRATCH_SLOTS: usize = 10;
/// The largest `NR_CPUS` of any kernel.
const MAX_CPUS: usize = 8192;
const CORRUPT_OBJECT: &str = "this build's eBPF programs are corrupt";

/// The fields of `struct shared`.
#[derive(Clone, Copy)]
pub(super) enum Shared {
    IsOn,
    HasPaused,
    HasAwaited,
    LostSamples,
    LostReports,
    Unfollowed,
    SchedLost,
    LostTransfers,
    WantsIrregular,
    HasGo,
}

const SHARED_WORDS: usize = 16;

pub(super) struct Maps {
    pub(super) processes: Map,
    pub(super) paused: Map,
    pub(super) awaited: Map,
    pub(super) layouts: Map,
    pub(super) tables: Map,
    pub(super) ring: Map,
    /// The sampler's ring buffers, indexed by CPU.
    pub(super) sample_rings: Map,
    pub(super) ring_sizes: RingSizes,
    scratch: Map,
    shared: Map,
    shared_words: SharedWords,
}

impl Maps {
    pub(super) fn new(ring_sizes: RingSizes) -> Result<Self> {
        Self::with_maps(ring_sizes).map_err(explain)
    }

    fn with_maps(ring_sizes: RingSizes) -> io::Result<Self> {
        use MapKind::*;
        let template = Map::new("template", Ring, (0, 0), ring_sizes.per_cpu)?;
        let shared = Map::new("shared", MmapableArray, (4, 4 * SHARED_WORDS), 1)?;
        let shared_file = File::from(shared.as_fd().try_clone_to_owned()?);
        Ok(Self {
            processes: Map::new("processes", Hash, (4, PROCESS_SIZE), MAX_PROCESSES)?,
            paused: Map::new("paused", HashNoPrealloc, (8, 1), MAX_PAUSED)?,
            awaited: Map::new("awaited", Hash, (awaited::NAME_SIZE, 4), awaited::MAX_NAMES)?,
            layouts: Map::new("layouts", HashNoPrealloc, (4, tables::LAYOUT_SIZE), MAX_PROCESSES)?,
            tables: Map::new(
                "tables",
                HashNoPrealloc,
                (16, tables::TABLE_SIZE),
                tables::MAX_TABLES,
            )?,
            ring: Map::new("ring", Ring, (0, 0), ring_sizes.shared)?,
            sample_rings: Map::array_of_maps("sample_rings", &template, MAX_CPUS)?,
            ring_sizes,
            scratch: Map::new("scratch", PerCpuArray, (4, SCRATCH_SIZE), SCRATCH_SLOTS)?,
            shared_words: SharedWords::new(&shared_file, SHARED_WORDS)?,
            shared,
        })
    }

    pub(super) fn set(&self, field: Shared, is_so: bool) {
        self.word(field).store(is_so.into(), Ordering::SeqCst);
    }

    pub(super) fn is_set(&self, field: Shared) -> bool {
        self.word(field).load(Ordering::SeqCst) != 0
    }

    /// Reads a counter and resets it.
    pub(super) fn take(&self, counter: Shared) -> u32 {
        self.word(counter).swap(0, Ordering::SeqCst)
    }

    fn word(&self, field: Shared) -> &AtomicU32 {
        &self.shared_words[field as usize]
    }

    fn resolve_extern(&self, name: &str) -> Option<ExternValue> {
        let map = match name {
            "processes" => &self.processes,
            "paused" => &self.paused,
            "awaited" => &self.awaited,
            "layouts" => &self.layouts,
            "tables" => &self.tables,
            "ring" => &self.ring,
            "sample_rings" => &self.sample_rings,
            "scratch" => &self.scratch,
            "shared" => return Some(ExternValue::value_of(&self.shared)),
            // A placeholder: unless the caller passes a cache, the code that uses it is
            // unreachable.
            "unwind_cache" => &self.scratch,
            "is_scheduler" | "is_sampler" => return Some(ExternValue::Number(0)),
            "ring_size" => return Some(ExternValue::Number(self.ring_sizes.shared as u64)),
            _ => return None,
        };
        Some(ExternValue::map(map))
    }
}

/// The state for loading programs. It is needed only while a session starts.
pub(super) struct Loader {
    object: Object,
    types: OwnedFd,
    kernel_types: KernelTypes,
    /// The inode of our pid namespace, or 0 for the initial one, whose ids need no translation.
    pid_namespace: u64,
    via_service: bool,
}

impl Loader {
    pub(super) fn new(via_service: bool) -> Result<Self> {
        const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
        let object = Object::parse().context(CORRUPT_OBJECT)?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").map(|it| it.ino()).ok();
        Ok(Self {
            types: bpf::load_btf(object.types().context(CORRUPT_OBJECT)?).map_err(explain)?,
            object,
            kernel_types: KernelTypes::read()?,
            pid_namespace: namespace.filter(|&it| it != PROC_PID_INIT_INO).unwrap_or(0),
            via_service,
        })
    }

    pub(super) fn tracepoint(&self, name: &str) -> Result<Hook> {
        let id = self.kernel_types.find(btf::BTF_KIND_TYPEDEF, &format!("btf_trace_{name}"));
        id.map(Hook::Tracepoint).with_context(|| format!("the kernel has no tracepoint {name}"))
    }

    pub(super) fn task_iterator(&self) -> Result<Hook> {
        let id = self.kernel_types.find(btf::BTF_KIND_FUNC, "bpf_iter_task");
        id.map(Hook::Iterator).context("the kernel has no task iterator")
    }

    pub(super) fn load(
        &self,
        maps: &Maps,
        name: &str,
        hook: Hook,
        externs: &[(&str, ExternValue)],
    ) -> Result<Program> {
        let externs = [
            externs,
            &[
                ("pid_namespace", ExternValue::Number(self.pid_namespace)),
                ("via_service", ExternValue::Number(self.via_service.into())),
            ],
        ]
        .concat();
        let resolve_extern = |name: &str| {
            externs
                .iter()
                .find(|it| it.0 == name)
                .map(|it| it.1)
                .or_else(|| maps.resolve_extern(name))
        };
        let code = self.object.link(name, resolve_extern).context(CORRUPT_OBJECT)?;
        Program::load(name, hook, &code, self.types.as_fd())
            .with_context(|| format!("it needs Linux 6.1 or later, and this kernel rejects {name}"))
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if !crate::ebpf::is_allowed() => anyhow!(crate::denial::explain_ebpf()),
        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => anyhow!(
            "the bpf system call is denied, as it is in a user namespace, by a seccomp filter or \
             under lockdown; run perftap outside the container"
        ),
        _ => anyhow!("it needs Linux 6.1 or later, and this kernel returned: {error}"),
    }
}
