//! Parses the eBPF programs' records, whose layout is in `programs/records.h`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use perftap_proc::MapsEntry;

use crate::arch::Arch;

pub(super) const HEADER_WORDS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Sample,
    StackBlock,
    Fork,
    Exec,
    Named,
    Exit,
    Mapped,
    ExecMatch,
    Switch,
    Waking,
    Snapshot,
    Lost,
    Described,
    Transfer,
    CredsChanged,
}

/// How a record holds the user stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StackFormat {
    NoStack,
    Walked,
    Copied,
    TableMiss,
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) time: u64,
    pub(super) pid: u32,
    pub(super) tid: u32,
    pub(super) kind: Kind,
    pub(super) format: StackFormat,
    /// The scratch slot. With the CPU, it distinguishes programs that may be writing concurrently.
    pub(super) slot: u8,
    pub(super) arch: Arch,
    pub(super) cpu: u16,
    pub(super) kernel_frames: usize,
    pub(super) values: [u64; 4],
    pub(super) body: &'a [u8],
}

/// Splits a buffer of length-prefixed records.
pub(super) fn split(mut buffer: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = buffer.split_first_chunk()?;
        let record;
        (record, buffer) = rest.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
        Some(record)
    })
}

impl<'a> Record<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        use Kind::*;
        const KINDS: &[Kind] = &[
            Sample,
            StackBlock,
            Fork,
            Exec,
            Named,
            Exit,
            Mapped,
            ExecMatch,
            Switch,
            Waking,
            Snapshot,
            Lost,
            Described,
            Transfer,
            CredsChanged,
        ];
        const FORMATS: &[StackFormat] = &[
            StackFormat::NoStack,
            StackFormat::Walked,
            StackFormat::Copied,
            StackFormat::TableMiss,
        ];
        let header: &[[u8; 8]; HEADER_WORDS] = bytes.as_chunks().0.first_chunk()?;
        let [time, ids, details, values @ ..] = header.map(u64::from_le_bytes);
        let [kind, format, slot, word_size, ..] = details.to_le_bytes();
        Some(Self {
            time,
            pid: ids as u32,
            tid: (ids >> 32) as u32,
            kind: *KINDS.get(usize::from(kind))?,
            format: *FORMATS.get(usize::from(format))?,
            slot,
            arch: if word_size == 4 { Arch::COMPAT } else { Arch::NATIVE },
            cpu: (details >> 32) as u16,
            kernel_frames: (details >> 48) as usize,
            values,
            body: &bytes[8 * HEADER_WORDS..],
        })
    }

    fn words(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.body.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    pub(super) fn kernel_frames(&self) -> Vec<u64> {
        self.words().take(self.kernel_frames).collect()
    }

    /// The user stack data, as its [`StackFormat`] describes.
    pub(super) fn user_words(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.words().skip(self.kernel_frames)
    }

    pub(super) fn name(&self) -> String {
        String::from_utf8_lossy(self.body.split(|&byte| byte == 0).next().unwrap_or_default())
            .into()
    }

    /// A mapping, and the file number under which its unwind tables are stored.
    pub(super) fn mapping(&self) -> Option<(MapsEntry, u64)> {
        let [start, end, first_page, inode] = self.values;
        let mut words = self.words();
        let (device, number) = (words.next()? as u32, words.next()?);
        let path = match inode {
            0 => Self { body: &self.body[16..], ..*self }.name().into(),
            _ => path(&self.body[16..]),
        };
        let (offset, device) = (first_page << 12, (device >> 20, device & 0xf_ffff));
        Some((
            MapsEntry { start, end, executable: true, shared: false, offset, device, inode, path },
            number,
        ))
    }
}

/// Joins the components of a path, which arrive in reverse order.
pub(super) fn path(parts: &[u8]) -> PathBuf {
    let parts = parts.rsplit(|&byte| byte == 0).map(|part| OsString::from_vec(part.to_vec()));
    std::iter::once("/".into()).chain(parts).collect()
}
