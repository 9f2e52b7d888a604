//! Unpacks gzip, and refuses a file that unpacks to far more than a profile does.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

/// What a byte may unpack to. Real profiles reach 3 to 50, and deflate allows 1,032.
const MAX_RATIO: u64 = 256;
/// What may be unpacked beyond that.
const FREE_BYTES: u64 = 4 << 20;

pub(super) struct Gunzip<R> {
    /// Its limit counts the packed bytes down.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
}

impl<R: BufRead> Gunzip<R> {
    pub(super) fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), unpacked: 0 }
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer).map_err(|error| {
            io::Error::other(format!(
                "its gzip data is damaged or cut ({error}); copy or fetch it again"
            ))
        })?;
        self.unpacked += read as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.unpacked > FREE_BYTES + MAX_RATIO * packed {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_RATIO} times its size; if that is right, unpack it with gunzip first"
            )));
        }
        Ok(read)
    }
}
