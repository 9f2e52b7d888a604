//! Loads unwind tables (compacted DWARF CFI) into the kernel for frequently sampled code.
//!
//! A file's tables are built one chunk at a time, once the stacks copied for lack of that chunk
//! have cost about as much as building it. So a large program costs nothing up front, and every
//! process that maps the file benefits.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use perftap_binary::Image;
use perftap_binary::unwind::{CallersFp, CompactRule, compact_rules};
use perftap_stacks::{CodeFile, Mapping, VisitedCode};

use rustc_hash::FxHashMap;

use super::{ProbeCommand, ProbeControl};

/// The bytes of code that one table covers.
const TABLE_SPAN: u64 = 512;
const MAX_RULES: usize = 32;
pub(super) const TABLE_SIZE: usize = TABLE_SPAN as usize + 8 * MAX_RULES;
pub(super) const MAX_TABLES: usize = 32_768;

const MAX_MAPPINGS: usize = 160;
pub(super) const LAYOUT_SIZE: usize = 8 + 24 * MAX_MAPPINGS;

/// The cost of building a table and the fixed cost of a stack copy, both in bytes of copied stack.
const TABLE_COST: usize = 128 << 10;
const COPY_COST: usize = 8 << 10;

/// Keeps each poll short.
const MAX_TABLES_PER_POLL: usize = 128;

/// Setting this environment variable to `off` disables in-kernel unwinding: every stack is copied.
const DISABLE_VARIABLE: &str = "PERFTAP_KERNEL_UNWINDING";

struct FileTables {
    file: Weak<CodeFile>,
    /// The file's numbers in the eBPF maps. It has two if it was mapped both before and after the
    /// attach.
    numbers: Vec<u64>,
    chunks: FxHashMap<u64, Chunk>,
}

enum Chunk {
    /// The cost of the stack copies so far that this chunk would have avoided.
    Missing(usize),
    Loaded(Box<[u8]>),
}

pub(super) struct Tables {
    pub(super) miss_sender: Sender<VisitedCode>,
    misses: Receiver<VisitedCode>,
    files: FxHashMap<u64, FileTables>,
    loaded: usize,
    is_off: bool,
}

impl Tables {
    pub(super) fn new() -> Self {
        let (miss_sender, misses) = channel();
        let is_off = std::env::var_os(DISABLE_VARIABLE).is_some_and(|value| value == "off");
        Self { miss_sender, misses, files: FxHashMap::default(), loaded: 0, is_off }
    }

    /// Records that the eBPF programs look up this file's tables under `number`.
    pub(super) fn register_file(
        &mut self,
        file: &Arc<CodeFile>,
        number: u64,
        control: &mut dyn ProbeControl,
    ) {
        let new = || FileTables {
            file: Arc::downgrade(file),
            numbers: Vec::new(),
            chunks: Default::default(),
        };
        let known = self.files.entry(file.key()).or_insert_with(new);
        if known.numbers.contains(&number) {
            return;
        }
        known.numbers.push(number);
        if file.image.as_ref().is_some_and(|image| image.is_go()) {
            control.execute(ProbeCommand::FindGoroutines);
        }
        for (&chunk, state) in &known.chunks {
            if let Chunk::Loaded(table) = state {
                self.loaded += 1;
                control.execute(ProbeCommand::Table { number, chunk, table: Some(table.to_vec()) });
            }
        }
    }

    /// A `struct layout` of the largest mappings, with room for some more.
    pub(super) fn layout(
        &mut self,
        mut mappings: Vec<Mapping>,
        as_of: u32,
        control: &mut dyn ProbeControl,
    ) -> Vec<u8> {
        /// The eBPF programs use 1 and 2 for the vDSOs, and hashes with the top bit set for files.
        const FIRST_NUMBER: u64 = 3;
        mappings.retain(|it| it.file.as_ref().is_some_and(|file| file.image.is_some()));
        mappings.sort_by_key(|it| std::cmp::Reverse(it.end - it.start));
        mappings.truncate(MAX_MAPPINGS - 16);
        let mut layout = [as_of, mappings.len() as u32].map(u32::to_ne_bytes).concat();
        for Mapping { start, end, offset, file } in mappings {
            let number = file.map_or(0, |file| {
                self.register_file(&file, FIRST_NUMBER + file.key(), control);
                FIRST_NUMBER + file.key()
            });
            layout.extend(start.to_ne_bytes());
            layout.extend([end - start, offset >> 12].map(|it| (it as u32).to_ne_bytes()).concat());
            layout.extend(number.to_ne_bytes());
        }
        layout.resize(LAYOUT_SIZE, 0);
        layout
    }

    /// Builds and loads the tables whose misses have cost enough.
    pub(super) fn load_hot_tables(&mut self, control: &mut dyn ProbeControl) {
        let mut budget = if self.is_off { 0 } else { MAX_TABLES_PER_POLL };
        for VisitedCode { bytes, code } in self.misses.try_iter() {
            for (file, offset) in code {
                let Some((known, image)) = self.files.get_mut(&file.key()).zip(file.image.as_ref())
                else {
                    continue;
                };
                let chunk = known.chunks.entry(offset / TABLE_SPAN).or_insert(Chunk::Missing(0));
                let Chunk::Missing(spent) = chunk else { continue };
                *spent += COPY_COST + bytes;
                if *spent >= TABLE_COST && budget > 0 {
                    budget -= 1;
                    let table = table(image, offset / TABLE_SPAN);
                    for &number in &known.numbers {
                        self.loaded += 1;
                        control.execute(ProbeCommand::Table {
                            number,
                            chunk: offset / TABLE_SPAN,
                            table: Some(table.to_vec()),
                        });
                    }
                    *chunk = Chunk::Loaded(table);
                }
            }
        }
    }

    /// Unloads the tables of closed files, or all tables if the map is full.
    pub(super) fn sweep(&mut self, control: &mut dyn ProbeControl) {
        let is_full = self.loaded >= MAX_TABLES;
        self.files.retain(|_, known| {
            let is_open = known.file.strong_count() > 0;
            if is_full || !is_open {
                for (chunk, _) in known.chunks.drain().filter(|it| matches!(it.1, Chunk::Loaded(_)))
                {
                    for &number in &known.numbers {
                        control.execute(ProbeCommand::Table { number, chunk, table: None });
                    }
                    self.loaded -= known.numbers.len();
                }
            }
            is_open
        });
    }
}

/// A `struct table`.
fn table(image: &Image, chunk: u64) -> Box<[u8]> {
    let (mut table, mut rules) = (Vec::with_capacity(TABLE_SIZE), vec![CompactRule::TooComplex]);
    for rule in compact_rules(image, chunk * TABLE_SPAN..(chunk + 1) * TABLE_SPAN) {
        if rules.len() < MAX_RULES && !rules.contains(&rule) {
            rules.push(rule);
        }
        table.push(rules.iter().position(|it| *it == rule).unwrap_or(0) as u8);
    }
    table.extend(rules.into_iter().flat_map(encode));
    table.resize(TABLE_SIZE, 0);
    table.into()
}

/// A `struct rule`.
fn encode(rule: CompactRule) -> [u8; 8] {
    let (base, size, fp) = match rule {
        CompactRule::TooComplex => (0, 0, CallersFp::Kept),
        CompactRule::Root => (1, 0, CallersFp::Kept),
        CompactRule::Frame { is_from_fp, size, fp } => (2 + u64::from(is_from_fp), size, fp),
    };
    let (fp, offset) = match fp {
        CallersFp::Kept => (0, 0),
        CallersFp::Saved(offset) => (1, offset as u16),
        CallersFp::Lost => (2, 0),
    };
    (base | fp << 8 | u64::from(offset) << 16 | u64::from(size) << 32).to_le_bytes()
}
