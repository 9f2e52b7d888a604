//! The maps, and the loading of programs that use them. The sizes are those in `programs/records.h`.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, anyhow};
use perftap_sys::bpf::{self, Hook, Map, MapKind, Program};
use perftap_sys::shared::SharedWords;

use super::btf::{self, KernelTypes};
use super::object::{Object, Supply};
use super::rings::RingSizes;
use crate::ebpf::{MOST_PROCESSES, awaited, tables};

pub(super) const PROCESS_SIZE: usize = 72;
/// Where `struct process` has `is_estranged`, in 32-bit words.
pub(super) const IS_ESTRANGED: usize = 8;
const MOST_PAUSED: usize = 65_536;

const SCRATCH_SIZE: usize = 16 << 10;
const SCRATCH_SLOTS: usize = 10;
/// The most that any kernel is built for.
const MAX_CPUS: usize = 8192;
const DAMAGED: &str = "this build's eBPF programs are damaged";

/// The fields of `struct shared`.
#[derive(Clone, Copy)]
pub(super) enum Shared {
    IsOn,
    HasPaused,
    HasAwaited,
    LostSamples,
    LostReports,
    Unfollowed,
    IsBlind,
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
    /// By CPU, the sampler's ring buffers.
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
        let shared = Map::new("shared", SharedArray, (4, 4 * SHARED_WORDS), 1)?;
        let shared_file = File::from(shared.as_fd().try_clone_to_owned()?);
        Ok(Self {
            processes: Map::new("processes", Hash, (4, PROCESS_SIZE), MOST_PROCESSES)?,
            paused: Map::new("paused", GrowingHash, (8, 1), MOST_PAUSED)?,
            awaited: Map::new("awaited", Hash, (awaited::NAME_SIZE, 4), awaited::MOST)?,
            layouts: Map::new("layouts", GrowingHash, (4, tables::LAYOUT_SIZE), MOST_PROCESSES)?,
            tables: Map::new("tables", GrowingHash, (16, tables::TABLE_SIZE), tables::MOST)?,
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

    /// Reads a counter, and starts it afresh.
    pub(super) fn take(&self, counter: Shared) -> u32 {
        self.word(counter).swap(0, Ordering::SeqCst)
    }

    fn word(&self, field: Shared) -> &AtomicU32 {
        &self.shared_words[field as usize]
    }

    fn supply(&self, name: &str) -> Option<Supply> {
        let map = match name {
            "processes" => &self.processes,
            "paused" => &self.paused,
            "awaited" => &self.awaited,
            "layouts" => &self.layouts,
            "tables" => &self.tables,
            "ring" => &self.ring,
            "sample_rings" => &self.sample_rings,
            "scratch" => &self.scratch,
            "shared" => return Some(Supply::value_of(&self.shared)),
            // Unless the caller supplies them, the code that would use memos is never reached.
            "memos" => &self.scratch,
            "is_scheduler" | "is_sampler" => return Some(Supply::Number(0)),
            "ring_size" => return Some(Supply::Number(self.ring_sizes.shared as u64)),
            _ => return None,
        };
        Some(Supply::map(map))
    }
}

/// What loading programs takes. It is needed only while a session starts.
pub(super) struct Loader {
    object: Object,
    types: OwnedFd,
    kernel_types: KernelTypes,
    /// Ours, or 0 for the machine's own, whose ids need no translation.
    pid_namespace: u64,
    is_lent: bool,
}

impl Loader {
    pub(super) fn new(is_lent: bool) -> Result<Self> {
        const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
        let object = Object::parse().context(DAMAGED)?;
        let namespace = std::fs::metadata("/proc/self/ns/pid").map(|it| it.ino()).ok();
        Ok(Self {
            types: bpf::load_types(object.types().context(DAMAGED)?).map_err(explain)?,
            object,
            kernel_types: KernelTypes::read()?,
            pid_namespace: namespace.filter(|&it| it != FIRST_PID_NAMESPACE).unwrap_or(0),
            is_lent,
        })
    }

    pub(super) fn tracepoint(&self, name: &str) -> Result<Hook> {
        let id = self.kernel_types.find(btf::TYPEDEF, &format!("btf_trace_{name}"));
        id.map(Hook::Tracepoint).with_context(|| format!("the kernel has no tracepoint {name}"))
    }

    pub(super) fn task_iterator(&self) -> Result<Hook> {
        let id = self.kernel_types.find(btf::FUNCTION, "bpf_iter_task");
        id.map(Hook::Iterator).context("the kernel has no task iterator")
    }

    pub(super) fn load(
        &self,
        maps: &Maps,
        name: &str,
        hook: Hook,
        supplies: &[(&str, Supply)],
    ) -> Result<Program> {
        let supplies = [
            supplies,
            &[
                ("pid_namespace", Supply::Number(self.pid_namespace)),
                ("is_lent", Supply::Number(self.is_lent.into())),
            ],
        ]
        .concat();
        let supply = |name: &str| {
            supplies.iter().find(|it| it.0 == name).map(|it| it.1).or_else(|| maps.supply(name))
        };
        let code = self.object.link(name, supply).context(DAMAGED)?;
        Program::load(name, hook, &code, self.types.as_fd())
            .with_context(|| format!("it needs Linux 6.1 or later, and this one refuses {name}"))
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        _ if !crate::ebpf::is_allowed() => anyhow!(crate::denial::of_ebpf()),
        io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported => anyhow!(
            "the bpf system call is denied, as it is in a user namespace, by a seccomp filter or \
             under lockdown; run perftap outside the container"
        ),
        _ => anyhow!("it needs Linux 6.1 or later, and this one answers: {error}"),
    }
}
