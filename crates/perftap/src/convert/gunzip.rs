//! Decompresses gzip, and rejects a file that expands far more than a real profile does.

use std::io::{self, BufRead, Read, Take};

use flate2::bufread::MultiGzDecoder;

/// The maximum compression ratio. Real profiles reach 3 to 50, and deflate allows 1,032.
const MAX_RATIO: u64 = 256;
/// Decompressed bytes that are allowed on top of the ratio.
const SLACK_BYTES: u64 = 4 << 20;

pub(super) struct Gunzip<R> {
    /// The limit of the `Take` counts down the compressed bytes that were read.
    decoder: MultiGzDecoder<Take<R>>,
    decompressed: u64,
}

impl<R: BufRead> Gunzip<R> {
    pub(super) fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), decompressed: 0 }
    }
}

impl<R: BufRead> Read for Gunzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer).map_err(|error| {
            io::Error::other(format!(
                "its gzip data is damaged or cut ({error}); copy or fetch it again"
            ))
        })?;
        self.decompressed += read as u64;
        let compressed = u64::MAX - self.decoder.get_ref().limit();
        if self.decompressed > SLACK_BYTES + MAX_RATIO * compressed {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_RATIO} times its size; if that is right, unpack it with \
                 gunzip first"
            )));
        }
        Ok(read)
    }
}
