//! Parses the eBPF programs' records, whose layout is in `abi/records.rs`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use perftap_proc::MapsEntry;
use zerocopy::TryFromBytes;

use super::abi::{FileInfo, Header, Kind, Mmap};
use crate::arch::Arch;

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) header: Header,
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

/// How often a target's thread is switched out in a buffer of records.
pub(super) fn count_switches(buffer: &[u8]) -> u64 {
    let records = split(buffer).filter_map(Record::parse);
    records.filter(|it| it.header.kind == Kind::Switch && it.header.pid != 0).count() as u64
}

impl<'a> Record<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, body) = Header::try_read_from_prefix(bytes).ok()?;
        Some(Self { header, body })
    }

    pub(super) fn arch(&self) -> Arch {
        if self.header.word_size == 4 { Arch::COMPAT } else { Arch::NATIVE }
    }

    pub(super) fn words(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.body.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    pub(super) fn kernel_frames(&self) -> Vec<u64> {
        self.words().take(self.header.kernel_frames.into()).collect()
    }

    /// The user stack data, as the header's `format` describes.
    pub(super) fn user_words(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.words().skip(self.header.kernel_frames.into())
    }

    /// A mapping, and the file id under which its unwind tables are stored.
    pub(super) fn mapping(&self) -> Option<(MapsEntry, u64)> {
        let Mmap { start, end, pgoff, inode } = self.header.payload.mmap()?;
        let (FileInfo { device, file_id }, name) =
            FileInfo::try_read_from_prefix(self.body).ok()?;
        let path = if inode == 0 { c_string(name).into() } else { path(name) };
        let (offset, device) =
            (pgoff * perftap_sys::page_size(), (device as u32 >> 20, device as u32 & 0xf_ffff));
        Some((
            MapsEntry { start, end, executable: true, shared: false, offset, device, inode, path },
            file_id,
        ))
    }
}

/// The text before the first NUL.
pub(super) fn c_string(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// Joins the components of a path, which arrive in reverse order.
pub(super) fn path(parts: &[u8]) -> PathBuf {
    let parts = parts.rsplit(|&byte| byte == 0).map(|part| OsString::from_vec(part.to_vec()));
    std::iter::once("/".into()).chain(parts).collect()
}
