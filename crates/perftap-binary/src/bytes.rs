//! Reference-counted byte ranges of a file, which parsers can keep without borrowing.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use gimli::{LittleEndian, ReaderOffsetId};
use perftap_sys::mapped::MappedFile;

use crate::recursion;

enum Storage {
    Mapped(MappedFile),
    Owned(Vec<u8>),
}

/// A range of a mapped file or of a buffer. Cheap to clone.
#[derive(Clone)]
pub(crate) struct Bytes {
    storage: Arc<Storage>,
    start: usize,
    end: usize,
}

impl Bytes {
    pub fn slice(&self, offset: u64, size: u64) -> Option<Bytes> {
        let start = self.start.checked_add(usize::try_from(offset).ok()?)?;
        let end = start.checked_add(usize::try_from(size).ok()?)?;
        (end <= self.end).then(|| Bytes { storage: self.storage.clone(), start, end })
    }

    pub fn after(&self, offset: u64) -> Option<Bytes> {
        self.slice(offset, ((self.end - self.start) as u64).checked_sub(offset)?)
    }

    fn position(&self, length: usize) -> gimli::Result<usize> {
        if length <= self.end - self.start { Ok(self.start + length) } else { Err(self.ended()) }
    }

    fn ended(&self) -> gimli::Error {
        gimli::Error::UnexpectedEof(ReaderOffsetId(self.start as u64))
    }
}

impl From<MappedFile> for Bytes {
    fn from(file: MappedFile) -> Self {
        Bytes { start: 0, end: file.len(), storage: Arc::new(Storage::Mapped(file)) }
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(buffer: Vec<u8>) -> Self {
        Bytes { start: 0, end: buffer.len(), storage: Arc::new(Storage::Owned(buffer)) }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &*self.storage {
            Storage::Mapped(file) => &file[self.start..self.end],
            Storage::Owned(buffer) => &buffer[self.start..self.end],
        }
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "bytes {}..{}", self.start, self.end)
    }
}

impl gimli::Reader for Bytes {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, length: usize) -> gimli::Result<()> {
        self.end = self.position(length)?;
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.start).filter(|offset| *offset <= self.end - self.start)
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        self.iter().position(|other| *other == byte).ok_or_else(|| self.ended())
    }

    fn skip(&mut self, length: usize) -> gimli::Result<()> {
        self.start = self.position(length)?;
        Ok(())
    }

    fn split(&mut self, length: usize) -> gimli::Result<Self> {
        let end = self.position(length)?;
        let start = std::mem::replace(&mut self.start, end);
        Ok(Bytes { storage: self.storage.clone(), start, end })
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        Ok(Cow::Borrowed(self))
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        str::from_utf8(self).map(Cow::Borrowed).map_err(|_| gimli::Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(c_string(self, 0)))
    }

    /// Every DIE starts with a ULEB128, so the recursion limit is checked here.
    #[inline]
    fn read_uleb128(&mut self) -> gimli::Result<u64> {
        if recursion::is_too_deep() {
            Err(self.ended())
        } else {
            gimli::leb128::read::unsigned(self)
        }
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        let end = self.position(buffer.len())?;
        buffer.copy_from_slice(&self[..buffer.len()]);
        self.start = end;
        Ok(())
    }
}

/// Longer names and paths are truncated.
pub(crate) const MAX_NAME_LEN: usize = 16 << 10;

/// The zero-terminated string at `offset`; empty if that is out of range.
pub(crate) fn c_string(bytes: &[u8], offset: usize) -> &[u8] {
    let rest = bytes.get(offset..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_NAME_LEN)];
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |string| string.to_bytes())
}

/// The little-endian number of `size` bytes at `offset`.
#[inline]
pub(crate) fn number(bytes: &[u8], offset: u64, size: u64) -> Option<u64> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;
    match size {
        8 => rest.first_chunk().copied().map(u64::from_le_bytes),
        4 => rest.first_chunk().copied().map(u32::from_le_bytes).map(u64::from),
        2 => rest.first_chunk().copied().map(u16::from_le_bytes).map(u64::from),
        1 => rest.first().copied().map(u64::from),
        _ => None,
    }
}
