//! The memory of a target, and the few bytes of code that let it make a system call for us.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use perftap_sys::arch::is_64_bit;
use perftap_sys::ptrace::Registers;

use crate::arch::{self, DETOUR, DETOUR_CALL};
use crate::proc::MapsEntry;

pub(super) struct Memory(File);

/// The mapping that holds an address.
pub(super) fn mapping(maps: &[MapsEntry], address: u64) -> Option<&MapsEntry> {
    maps.get(maps.partition_point(|it| it.end <= address)).filter(|it| it.start <= address)
}

impl Memory {
    pub fn open(tid: u32) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{tid}/mem")).map(Self)
    }

    /// As many of the bytes as can be read, from the first on.
    pub fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, 8).try_into().ok().map(u64::from_ne_bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.0.write_all_at(bytes, address).ok()
    }

    /// Whether a thread is in the call of a detour.
    pub fn is_in_detour(&self, registers: &Registers, maps: &[MapsEntry]) -> bool {
        let (pc, _) = arch::position(registers);
        let is_in_vdso = mapping(maps, pc).is_some_and(|it| it.path.as_os_str() == "[vdso]");
        is_in_vdso && self.detour_place(maps).is_some_and(|it| [it, it + DETOUR_CALL].contains(&pc))
    }

    /// The registers with which a thread makes a call through the detour; see [`arch::DETOUR`].
    /// Until they are set, nothing has changed that the program uses.
    pub fn detour(
        &self,
        own: &Registers,
        maps: &[MapsEntry],
        number: i64,
        arguments: [u64; 6],
    ) -> Option<Registers> {
        let code = self.detour_place(maps).filter(|_| is_64_bit(own))?;
        let mut frame = arch::position(own).1;
        if !self.is_in_detour(own, maps) {
            let found = self.read(code, DETOUR.len() as u64);
            if found != DETOUR {
                self.write(Some(code).filter(|_| found == [0; DETOUR.len()])?, &DETOUR)?;
            }
            let (address, saved) = arch::detour_frame(own);
            self.write(address, &saved)?;
            frame = address;
        }
        Some(arch::detour(own, (code, frame), number, arguments))
    }

    /// The end of the vDSO's first section header, which is all zeros and which nothing reads.
    fn detour_place(&self, maps: &[MapsEntry]) -> Option<u64> {
        const E_SHOFF: u64 = 40;
        const HEADER_SIZE: u64 = 64;
        let vdso = maps.iter().rfind(|it| it.path.as_os_str() == "[vdso]")?;
        let end = self.word(vdso.start + E_SHOFF)?.checked_add(vdso.start + HEADER_SIZE)?;
        (end <= vdso.end).then(|| end - DETOUR.len() as u64)
    }
}
