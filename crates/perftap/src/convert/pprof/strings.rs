//! A profile's string table.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use prost::bytes::Bytes;

use super::DAMAGED;

const MAX_STRING: usize = 1 << 20;
/// A few bytes can refer to a long string, so the copies are limited to this many times the
/// profile's size, and `SLACK_BYTES` more.
const MAX_COPIES: usize = 64;
const SLACK_BYTES: usize = 16 << 20;

pub(super) struct Strings<'a> {
    table: &'a [Bytes],
    bytes_left: Cell<usize>,
}

impl<'a> Strings<'a> {
    pub(super) fn new(table: &'a [Bytes], profile_size: usize) -> Self {
        Self { table, bytes_left: Cell::new(SLACK_BYTES + MAX_COPIES * profile_size) }
    }

    pub(super) fn bytes(&self, index: u64) -> Result<&'a [u8]> {
        self.table
            .get(index as usize)
            .map(|it| &**it)
            .context("a string is missing")
            .context(DAMAGED)
    }

    pub(super) fn text(&self, index: u64) -> Result<String> {
        let bytes = self.bytes(index)?;
        ensure!(bytes.len() <= MAX_STRING, "a name in it is longer than 1 MiB");
        let left = self.bytes_left.get().checked_sub(bytes.len());
        self.bytes_left
            .set(left.context("its names add up to far more than its size").context(DAMAGED)?);
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }
}
