//! The memory of a target, and the few bytes of code that let it make a system call for us.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use perftap_sys::arch::is_64_bit;
use perftap_sys::ptrace::Registers;

use crate::arch::{self, DETOUR, DETOUR_CALL};
use crate::proc::MapsEntry;

/// Another process's memory, read-only code included.
pub struct Memory(File);

/// From the stack pointer in a detour to the saved program counter.
const DETOUR_RETURN: u64 = 4 * 8;

/// The mapping that holds an address.
pub(super) fn mapping(maps: &[MapsEntry], address: u64) -> Option<&MapsEntry> {
    maps.get(maps.partition_point(|it| it.end <= address)).filter(|it| it.start <= address)
}

impl Memory {
    /// The memory that a thread has now. After an exec it reads as empty.
    pub fn open(tid: u32) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Self)
    }

    /// Exactly so many bytes.
    pub fn read(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    /// As much as is mapped from an address on, up to a size.
    pub fn read_some(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    /// The 64 bits at an address.
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    /// Writes, also where the process itself may not.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }

    /// Room for code that is not in use yet: the vDSO's first section header, which is blank by
    /// definition, and which nothing reads. Its end is kept for the detour.
    pub fn spare_code(&self, maps: &[MapsEntry]) -> Option<Range<u64>> {
        const E_SHOFF: u64 = 40;
        const HEADER_SIZE: u64 = 64;
        let vdso = maps.iter().rfind(|it| it.path.as_os_str() == "[vdso]")?;
        let end = self.word(vdso.start + E_SHOFF)?.checked_add(vdso.start + HEADER_SIZE)?;
        (end <= vdso.end).then(|| end - HEADER_SIZE..end - DETOUR.len() as u64)
    }

    /// If a thread is finishing a transfer for us, the place of the address at which it then goes on.
    pub fn way_back(&self, registers: &Registers, maps: &[MapsEntry]) -> Option<u64> {
        self.is_in_detour(registers, maps).then(|| arch::position(registers).1 + DETOUR_RETURN)
    }

    /// Whether a thread is in the call of a detour.
    pub(super) fn is_in_detour(&self, registers: &Registers, maps: &[MapsEntry]) -> bool {
        let (pc, _) = arch::position(registers);
        let is_in_vdso = mapping(maps, pc).is_some_and(|it| it.path.as_os_str() == "[vdso]");
        is_in_vdso && self.detour_place(maps).is_some_and(|it| [it, it + DETOUR_CALL].contains(&pc))
    }

    /// The registers with which a thread makes a call through the detour; see [`arch::DETOUR`].
    /// Until they are set, nothing has changed that the program uses.
    pub(super) fn detour(
        &self,
        own: &Registers,
        maps: &[MapsEntry],
        number: i64,
        arguments: [u64; 6],
    ) -> Option<Registers> {
        let code = self.detour_place(maps).filter(|_| is_64_bit(own))?;
        let mut frame = arch::position(own).1;
        if !self.is_in_detour(own, maps) {
            let found = self.read_some(code, DETOUR.len());
            if found != DETOUR {
                self.write(Some(code).filter(|_| found == [0; DETOUR.len()])?, &DETOUR).ok()?;
            }
            let (address, saved) = arch::detour_frame(own);
            self.write(address, &saved).ok()?;
            frame = address;
        }
        Some(arch::detour(own, (code, frame), number, arguments))
    }

    fn detour_place(&self, maps: &[MapsEntry]) -> Option<u64> {
        self.spare_code(maps).map(|it| it.end)
    }
}
