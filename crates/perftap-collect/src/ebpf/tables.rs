//! Gives the kernel the unwinding rules for the code that samples keep passing through.
//!
//! A file's rules are made piece by piece, when the stacks that were copied for want of a piece have
//! cost about as much as making it. So a large program costs nothing up front, and every process that
//! maps the file gains.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use perftap_binary::Image;
use perftap_binary::unwind::{CallersFp, Compact, compact_rules};
use perftap_stacks::{CodeFile, Mapping, Sighting};

use rustc_hash::FxHashMap;

use super::{Order, Port};

/// The bytes of code that one table covers.
const SPAN: u64 = 512;
const MOST_RULES: usize = 32;
pub(super) const TABLE_SIZE: usize = SPAN as usize + 8 * MOST_RULES;
pub(super) const MOST: usize = 32_768;

const MOST_MAPPINGS: usize = 160;
pub(super) const LAYOUT_SIZE: usize = 8 + 24 * MOST_MAPPINGS;

/// What a table costs to make and what any copy costs, both as bytes of copied stack.
const TABLE_COST: usize = 128 << 10;
const COPY_COST: usize = 8 << 10;

/// How many tables one poll makes, so that it stays short.
const MOST_AT_ONCE: usize = 128;

/// Set to `off`, it has every stack copied.
const SWITCH: &str = "PERFTAP_KERNEL_UNWINDING";

struct Known {
    file: Weak<CodeFile>,
    /// What the kernel calls the file. A file that was found mapped, and is mapped again, has two.
    numbers: Vec<u64>,
    pieces: FxHashMap<u64, Piece>,
}

enum Piece {
    /// What has been spent for want of it.
    Wanted(usize),
    Loaded(Box<[u8]>),
}

pub(super) struct Tables {
    pub(super) asker: Sender<Sighting>,
    sightings: Receiver<Sighting>,
    files: FxHashMap<u64, Known>,
    loaded: usize,
    is_off: bool,
}

impl Tables {
    pub(super) fn new() -> Self {
        let (asker, sightings) = channel();
        let is_off = std::env::var_os(SWITCH).is_some_and(|value| value == "off");
        Self { asker, sightings, files: FxHashMap::default(), loaded: 0, is_off }
    }

    /// Notes that the kernel looks for a file's tables under this number.
    pub(super) fn introduce(&mut self, file: &Arc<CodeFile>, number: u64, port: &mut dyn Port) {
        let new = || Known {
            file: Arc::downgrade(file),
            numbers: Vec::new(),
            pieces: Default::default(),
        };
        let known = self.files.entry(file.key()).or_insert_with(new);
        if known.numbers.contains(&number) {
            return;
        }
        known.numbers.push(number);
        if file.image.as_ref().is_some_and(|image| image.is_go()) {
            port.order(Order::FindGoroutines);
        }
        for (&piece, state) in &known.pieces {
            if let Piece::Loaded(table) = state {
                self.loaded += 1;
                port.order(Order::Table { number, piece, table: Some(table.to_vec()) });
            }
        }
    }

    /// A `struct layout` of the largest mappings, with room for some more.
    pub(super) fn layout(
        &mut self,
        mut mappings: Vec<Mapping>,
        as_of: u32,
        port: &mut dyn Port,
    ) -> Vec<u8> {
        /// The kernel's own numbers are the vdso's 1 and 2, and hashes with the top bit set.
        const FIRST_NUMBER: u64 = 3;
        mappings.retain(|it| it.file.as_ref().is_some_and(|file| file.image.is_some()));
        mappings.sort_by_key(|it| std::cmp::Reverse(it.end - it.start));
        mappings.truncate(MOST_MAPPINGS - 16);
        let mut layout = [as_of, mappings.len() as u32].map(u32::to_ne_bytes).concat();
        for Mapping { start, end, offset, file } in mappings {
            let number = file.map_or(0, |file| {
                self.introduce(&file, FIRST_NUMBER + file.key(), port);
                FIRST_NUMBER + file.key()
            });
            layout.extend(start.to_ne_bytes());
            layout.extend([end - start, offset >> 12].map(|it| (it as u32).to_ne_bytes()).concat());
            layout.extend(number.to_ne_bytes());
        }
        layout.resize(LAYOUT_SIZE, 0);
        layout
    }

    /// Loads the tables that have become worth it.
    pub(super) fn learn(&mut self, port: &mut dyn Port) {
        let mut allowance = if self.is_off { 0 } else { MOST_AT_ONCE };
        for Sighting { bytes, code } in self.sightings.try_iter() {
            for (file, offset) in code {
                let Some((known, image)) = self.files.get_mut(&file.key()).zip(file.image.as_ref())
                else {
                    continue;
                };
                let piece = known.pieces.entry(offset / SPAN).or_insert(Piece::Wanted(0));
                let Piece::Wanted(spent) = piece else { continue };
                *spent += COPY_COST + bytes;
                if *spent >= TABLE_COST && allowance > 0 {
                    allowance -= 1;
                    let table = table(image, offset / SPAN);
                    for &number in &known.numbers {
                        self.loaded += 1;
                        port.order(Order::Table {
                            number,
                            piece: offset / SPAN,
                            table: Some(table.to_vec()),
                        });
                    }
                    *piece = Piece::Loaded(table);
                }
            }
        }
    }

    /// Unloads the tables of files that have been closed; or all, to start afresh, if the map is full.
    pub(super) fn sweep(&mut self, port: &mut dyn Port) {
        let is_full = self.loaded >= MOST;
        self.files.retain(|_, known| {
            let is_open = known.file.strong_count() > 0;
            if is_full || !is_open {
                for (piece, _) in known.pieces.drain().filter(|it| matches!(it.1, Piece::Loaded(_)))
                {
                    for &number in &known.numbers {
                        port.order(Order::Table { number, piece, table: None });
                    }
                    self.loaded -= known.numbers.len();
                }
            }
            is_open
        });
    }
}

/// A `struct table`.
fn table(image: &Image, piece: u64) -> Box<[u8]> {
    let (mut table, mut rules) = (Vec::with_capacity(TABLE_SIZE), vec![Compact::TooComplex]);
    for rule in compact_rules(image, piece * SPAN..(piece + 1) * SPAN) {
        if rules.len() < MOST_RULES && !rules.contains(&rule) {
            rules.push(rule);
        }
        table.push(rules.iter().position(|it| *it == rule).unwrap_or(0) as u8);
    }
    table.extend(rules.into_iter().flat_map(encode));
    table.resize(TABLE_SIZE, 0);
    table.into()
}

/// A `struct rule`.
fn encode(rule: Compact) -> [u8; 8] {
    let (base, size, fp) = match rule {
        Compact::TooComplex => (0, 0, CallersFp::Kept),
        Compact::Root => (1, 0, CallersFp::Kept),
        Compact::Frame { is_from_fp, size, fp } => (2 + u64::from(is_from_fp), size, fp),
    };
    let (fp, offset) = match fp {
        CallersFp::Kept => (0, 0),
        CallersFp::Saved(offset) => (1, offset as u16),
        CallersFp::Lost => (2, 0),
    };
    (base | fp << 8 | u64::from(offset) << 16 | u64::from(size) << 32).to_le_bytes()
}
