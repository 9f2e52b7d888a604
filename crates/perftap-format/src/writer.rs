//! Writes a recording of one segment, for callers that are not a live session.

use std::io::{self, Write};
use std::ops::{Deref, DerefMut};

use crate::builder::SegmentBuilder;
use crate::encoder::Encoder;
use crate::ids::{Definitions, StackId};
use crate::record::Origin;

/// A [`SegmentBuilder`] with an output. Nothing reaches the output until [`flush`](Self::flush).
pub struct Writer<W> {
    builder: SegmentBuilder,
    encoder: Encoder<W>,
}

impl<W: Write> Writer<W> {
    /// Begins a recording, and writes its header at once.
    pub fn new(output: W, origin: Origin) -> io::Result<Self> {
        Ok(Self { builder: SegmentBuilder::new(origin), encoder: Encoder::new(output)? })
    }

    /// Appends after the last complete chunk of a recording that has these definitions.
    pub fn resume(output: W, defined: Definitions) -> io::Result<Self> {
        let encoder = Encoder::resume(output, StackId(defined.stacks))?;
        Ok(Self { builder: SegmentBuilder::resume(defined), encoder })
    }

    /// Writes everything so far.
    pub fn flush(&mut self) -> io::Result<()> {
        self.builder.end_chunk();
        self.builder.take_chunks().into_iter().for_each(|chunk| self.encoder.write(chunk));
        self.encoder.flush()
    }

    /// How many bytes this writer has written.
    pub fn bytes_written(&self) -> u64 {
        self.encoder.bytes_written()
    }

    /// Flushes, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.encoder.finish()
    }
}

impl<W> Deref for Writer<W> {
    type Target = SegmentBuilder;

    fn deref(&self) -> &SegmentBuilder {
        &self.builder
    }
}

impl<W> DerefMut for Writer<W> {
    fn deref_mut(&mut self) -> &mut SegmentBuilder {
        &mut self.builder
    }
}
