//! Reads little-endian fields off the front of a slice.

/// The unread bytes. Each method returns `None` if too few are left.
#[derive(Clone, Copy)]
pub(crate) struct Bytes<'a>(pub(crate) &'a [u8]);

impl<'a> Bytes<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    /// Skips unused fields.
    pub(crate) fn skip(&mut self, length: usize) -> Option<&mut Self> {
        self.take(length).map(|_| self)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub(crate) fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// An unsigned LEB128 number.
    pub(crate) fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// A null-terminated UTF-8 string.
    pub(crate) fn c_string(&mut self) -> Option<String> {
        let text = self.take(memchr::memchr(0, self.0)?)?;
        self.skip(1).map(|_| String::from_utf8_lossy(text).into_owned())
    }

    /// A null-terminated UTF-16 string.
    pub(crate) fn text(&mut self) -> Option<String> {
        let units = self.0.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
        let length = units.clone().position(|unit| unit == 0)?;
        self.take(2 * length + 2)?;
        Some(String::from_utf16_lossy(&units.take(length).collect::<Vec<_>>()))
    }
}
