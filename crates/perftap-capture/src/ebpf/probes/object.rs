//! Loads the eBPF object with aya, and explains why that failed.

use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::{panic, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::maps::Map;
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Program, ProgramError, ProgramFd};
use aya::{Btf, BtfError, Ebpf, EbpfLoader, Endianness, VerifierLogLevel};
use object::{Object as _, ObjectSection, ObjectSymbol};
use perftap_sys::threads::lock;
use zerocopy::IntoBytes;

use super::min_btf::{self, RawBtf};
use crate::denial;
use crate::ebpf::abi::Config;
use crate::ebpf::capabilities::is_allowed;

/// aya parses the ELF file in place, which needs it to be aligned.
static BYTES: &[u8] = aya::include_bytes_aligned!("../programs/perftap.o");

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";
const CORRUPT_OBJECT: &str = "this build's eBPF programs are corrupt";

/// More would not help, since the few largest programs take most of the verifier's time.
const MAX_VERIFIER_THREADS: usize = 4;

/// The compiled eBPF object. Only a perftap with the same object can read its records.
pub fn programs() -> &'static [u8] {
    BYTES
}

/// The object's maps, and those of its programs that are loaded. Nothing is pinned, so dropping
/// it and its links unloads everything.
pub(super) struct Object(Ebpf);

impl Object {
    /// Creates all maps, some with another size than the object's, and loads the named programs.
    pub(super) fn load(config: &Config, sizes: &[(&str, usize)], names: &[&str]) -> Result<Self> {
        ensure!(is_allowed(), denial::explain_ebpf());
        let loaded = Self::load_with_btf(config, sizes, names);
        // The parsed BTF took about 20 MB.
        perftap_sys::heap::trim();
        loaded
    }

    fn load_with_btf(config: &Config, sizes: &[(&str, usize)], names: &[&str]) -> Result<Self> {
        // `EbpfLoader::new` always parses the kernel's BTF, but keeps it private. Dropping it first
        // lets ours reuse the memory.
        let mut loader = EbpfLoader::new();
        loader.btf(None);
        let (btf, core_btf) = kernel_btf()?;
        loader.btf(Some(&core_btf)).verifier_log_level(VerifierLogLevel::DEBUG);
        loader.override_global("config", config.as_bytes(), true);
        for &(name, size) in sizes {
            loader.map_max_entries(name, size.try_into()?);
        }
        let mut ebpf = loader.load(BYTES).map_err(|error| explain(error.into()))?;
        load_programs(&mut ebpf, names, &btf)?;
        Ok(Self(ebpf))
    }

    /// Attaches a `tp_btf` program, until the link is dropped.
    pub(super) fn attach(&mut self, name: &str) -> Result<BtfTracePointLink> {
        let program: &mut BtfTracePoint =
            self.0.program_mut(name).context(CORRUPT_OBJECT)?.try_into()?;
        let link = program.attach().with_context(|| format!("the kernel cannot run {name}"))?;
        Ok(program.take_link(link)?)
    }

    pub(super) fn fd(&self, name: &str) -> Result<&ProgramFd> {
        Ok(self.0.program(name).context(CORRUPT_OBJECT)?.fd()?)
    }

    pub(super) fn recursion_misses(&self, name: &str) -> Result<u64> {
        Ok(perftap_sys::bpf::recursion_misses(self.fd(name)?.as_fd())?)
    }

    pub(super) fn take_map(&mut self, name: &str) -> Result<Map> {
        self.0.take_map(name).context(CORRUPT_OBJECT)
    }

    /// Closes the maps that were not taken. The programs that use them keep them alive.
    pub(super) fn close_other_maps(&mut self) {
        let names: Vec<String> = self.0.maps().map(|(name, _)| name.to_owned()).collect();
        names.iter().for_each(|name| drop(self.0.take_map(name)));
    }
}

/// Two parts of the kernel's BTF: the ids of attach targets, and the types for CO-RE.
fn kernel_btf() -> Result<(Btf, Btf)> {
    const UNKNOWN_FORMAT: &str = "it cannot parse this kernel's BTF; try a newer perftap";
    let bytes = std::fs::read(KERNEL_BTF).with_context(|| {
        format!("it needs a kernel with CONFIG_DEBUG_INFO_BTF, and its {KERNEL_BTF}")
    })?;
    let elf = object::File::parse(BYTES).context(CORRUPT_OBJECT)?;
    let own = elf.section_by_name(".BTF").context(CORRUPT_OBJECT)?.data()?;
    let kernel = RawBtf::parse(&bytes).context(UNKNOWN_FORMAT)?;
    let own = RawBtf::parse(own).context(CORRUPT_OBJECT)?;
    let minimized = min_btf::minimize(&kernel, &own).context(UNKNOWN_FORMAT)?;
    let parse = |bytes: &[u8]| Btf::parse(bytes, Endianness::default()).context(UNKNOWN_FORMAT);
    Ok((parse(&min_btf::attach_targets(&kernel))?, parse(&minimized)?))
}

/// The verifier takes most of a session's start-up time, and can check programs in parallel.
fn load_programs(ebpf: &mut Ebpf, names: &[&str], btf: &Btf) -> Result<()> {
    let elf = object::File::parse(BYTES).context(CORRUPT_OBJECT)?;
    let mut programs = Vec::new();
    for (name, program) in ebpf.programs_mut().filter(|(name, _)| names.contains(name)) {
        let (target, size) = attach_target_and_size(&elf, name).context(CORRUPT_OBJECT)?;
        programs.push((size, name, target, program));
    }
    // The largest are popped first, so that the threads finish together.
    programs.sort_by_key(|it| it.0);
    let queue = Mutex::new(programs);
    let next = || lock(&queue).pop();
    let work = || {
        std::iter::from_fn(next)
            .try_for_each(|(_, name, target, program)| load_program(program, name, target, btf))
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_VERIFIER_THREADS);
    thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let spawned: Vec<_> =
            (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work)).collect();
        work()?;
        spawned
            .into_iter()
            .try_for_each(|it| it.join().unwrap_or_else(|it| panic::resume_unwind(it)))
    })
}

/// A program in the section `tp_btf/sched_switch` has the target `sched_switch`, which aya does not
/// keep.
fn attach_target_and_size<'a>(elf: &object::File<'a>, name: &str) -> Option<(&'a str, u64)> {
    let symbol = elf.symbol_by_name(name)?;
    let section = elf.section_by_index(symbol.section_index()?).ok()?.name().ok()?;
    Some((section.split_once('/').map_or("", |(_, target)| target), symbol.size()))
}

fn load_program(program: &mut Program, name: &str, target: &str, btf: &Btf) -> Result<()> {
    let loaded = match program {
        Program::BtfTracePoint(program) => program.load(target, btf),
        Program::Iter(program) => program.load(target, btf),
        Program::PerfEvent(program) => program.load(),
        Program::TracePoint(program) => program.load(),
        _ => bail!(CORRUPT_OBJECT),
    };
    let reason = match loaded {
        Ok(()) => return Ok(()),
        // A signal has interrupted the verifier.
        Err(ProgramError::LoadError { io_error, .. })
            if io_error.kind() == io::ErrorKind::WouldBlock =>
        {
            return load_program(program, name, target, btf);
        }
        Err(ProgramError::LoadError { io_error, verifier_log }) => {
            let log = verifier_log.to_string();
            match log.lines().rfind(|line| !line.starts_with("processed ")) {
                Some(line) => anyhow!("{io_error}: {line}"),
                None => io_error.into(),
            }
        }
        Err(ProgramError::Btf(BtfError::UnknownBtfTypeName { .. })) => {
            anyhow!("it has no tracepoint or iterator named {target}")
        }
        Err(error) => error.into(),
    };
    Err(reason.context(format!("it needs Linux 6.1 or later, and this kernel rejects {name}")))
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    let cause = error.chain().find_map(|it| it.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied | io::ErrorKind::Unsupported) => anyhow!(
            "the bpf system call is denied, as it is in a user namespace, by a seccomp filter or \
             under lockdown; run perftap outside the container"
        ),
        _ => anyhow!("it needs Linux 6.1 or later, and loading failed: {error:#}"),
    }
}

#[cfg(test)]
mod tests {
    use aya_obj::btf::BtfKind::{Func, Typedef};

    use super::*;

    #[test]
    fn the_reduced_btf_gives_the_same_relocations_and_attach_ids_as_the_whole() {
        if !std::path::Path::new(KERNEL_BTF).exists() {
            return super::super::tests::skip("the kernel's BTF");
        }
        let relocated = |btf: &Btf| -> Vec<_> {
            let mut object = aya_obj::Object::parse(BYTES).unwrap();
            object.relocate_btf(btf).unwrap();
            let instructions = object.functions.into_values().flat_map(|it| it.instructions);
            instructions.map(|it| (it.code, it.off, it.imm)).collect()
        };
        let (whole, (targets, minimized)) = (Btf::from_sys_fs().unwrap(), kernel_btf().unwrap());
        for (name, kind) in [("btf_trace_sched_switch", Typedef), ("bpf_iter_task", Func)] {
            let id = |btf: &Btf| btf.id_by_type_name_kind(name, kind).unwrap();
            assert_eq!(id(&targets), id(&whole), "{name}");
        }
        assert!(relocated(&minimized) == relocated(&whole));
        assert!(relocated(&minimized) != relocated(&Btf::new()));
    }
}
