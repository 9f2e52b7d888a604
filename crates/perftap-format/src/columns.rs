//! Columnar, delta-encoded storage for the frequent records, which compresses far better.

use serde::{Deserialize, Serialize};

use crate::*;

/// A batch of rows that is stored as columns.
pub(crate) trait Columns: Default + Serialize + for<'a> Deserialize<'a> {
    type Row;

    fn from_rows(rows: &[Self::Row]) -> Self;

    /// `None` if the columns do not fit together.
    fn into_rows(self) -> Option<Vec<Self::Row>>;
}

/// The previous value in a delta-encoded column.
#[derive(Default)]
struct DeltaCoder(u64);

impl DeltaCoder {
    fn delta(&mut self, value: u64) -> i64 {
        value.wrapping_sub(std::mem::replace(&mut self.0, value)) as i64
    }

    fn add(&mut self, delta: i64) -> u64 {
        self.0 = self.0.wrapping_add(delta as u64);
        self.0
    }
}

/// Encodes ids so that the usual case, the first use of the newest definition, is zero.
#[derive(Default)]
struct IdCoder(u32);

impl IdCoder {
    fn encode(&mut self, id: u32) -> u64 {
        let code = if id == self.0 { 0 } else { u64::from(id) + 1 };
        self.0 = self.0.max(id.saturating_add(1));
        code
    }

    fn decode(&mut self, code: u64) -> Option<u32> {
        let id = if code == 0 { self.0 } else { u32::try_from(code - 1).ok()? };
        self.0 = self.0.max(id.saturating_add(1));
        Some(id)
    }
}

/// A sample's time is stored in whole microseconds.
const TIME_STEP: Nanos = 1000;

impl Sample {
    pub(crate) fn stored_time(&self) -> Nanos {
        self.time / TIME_STEP * TIME_STEP
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SampleColumns {
    microsecond_deltas: Vec<i64>,
    threads: Vec<u32>,
    stacks: Vec<u32>,
    weight_deltas: Vec<i64>,
    cpus: Vec<u32>,
}

impl Columns for SampleColumns {
    type Row = Sample;

    fn from_rows(rows: &[Sample]) -> Self {
        let (mut columns, mut time, mut weight) = <(Self, DeltaCoder, DeltaCoder)>::default();
        for sample in rows {
            columns.microsecond_deltas.push(time.delta(sample.time / TIME_STEP));
            columns.threads.push(sample.thread.0);
            columns.stacks.push(sample.stack.0);
            columns.weight_deltas.push(weight.delta(sample.weight));
            columns.cpus.push(sample.cpu);
        }
        columns
    }

    fn into_rows(self) -> Option<Vec<Sample>> {
        let (mut time, mut weight) = <(DeltaCoder, DeltaCoder)>::default();
        let mut rows = Vec::with_capacity(self.threads.len());
        for (row, &thread) in self.threads.iter().enumerate() {
            rows.push(Sample {
                time: time.add(*self.microsecond_deltas.get(row)?).checked_mul(TIME_STEP)?,
                thread: ThreadId(thread),
                stack: StackId(*self.stacks.get(row)?),
                weight: weight.add(*self.weight_deltas.get(row)?),
                cpu: *self.cpus.get(row)?,
            });
        }
        Some(rows)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FrameColumns {
    modules: Vec<u32>,
    found: Vec<u8>,
    address_deltas: Vec<i64>,
}

const FOUND: [Found; 3] = [Found::Interrupted, Found::ByTable, Found::ByFramePointer];

impl Columns for FrameColumns {
    type Row = Frame;

    fn from_rows(rows: &[Frame]) -> Self {
        let (mut columns, mut address) = <(Self, DeltaCoder)>::default();
        for frame in rows {
            columns.modules.push(frame.module.0);
            columns.found.push(frame.found as u8);
            columns.address_deltas.push(address.delta(frame.address));
        }
        columns
    }

    fn into_rows(self) -> Option<Vec<Frame>> {
        let mut address = DeltaCoder::default();
        let frame = |(row, &module): (usize, &u32)| {
            Some(Frame {
                module: ModuleId(module),
                found: *FOUND.get(usize::from(*self.found.get(row)?))?,
                address: address.add(*self.address_deltas.get(row)?),
            })
        };
        self.modules.iter().enumerate().map(frame).collect()
    }
}

/// Parents are stored as deltas from the node's own id, so encoding and decoding need the first id.
#[derive(Serialize, Deserialize)]
pub(crate) struct StackColumns {
    parent_distances: Vec<u32>,
    frames: Vec<u64>,
}

impl StackColumns {
    pub(crate) fn from_rows(rows: &[StackNode], first: StackId) -> Self {
        let mut frame = IdCoder::default();
        Self {
            parent_distances: (first.0..).zip(rows).map(|(id, node)| id - node.parent.0).collect(),
            frames: rows.iter().map(|node| frame.encode(node.frame.0)).collect(),
        }
    }

    pub(crate) fn into_rows(self, first: StackId) -> Option<Vec<StackNode>> {
        let mut frame = IdCoder::default();
        let node = |(row, &distance): (usize, &u32)| {
            let id = first.0.checked_add(row as u32)?;
            Some(StackNode {
                parent: StackId(id.checked_sub(distance).filter(|&parent| parent < id)?),
                frame: FrameId(frame.decode(*self.frames.get(row)?)?),
            })
        };
        self.parent_distances.iter().enumerate().map(node).collect()
    }
}

/// Optional source lines: a file of 0 means none, and has no entry among the lines.
#[derive(Default, Serialize, Deserialize)]
struct LineColumns {
    files: Vec<u64>,
    lines: Vec<u32>,
}

impl LineColumns {
    fn push(&mut self, source: Option<SourceLine>) {
        self.files.push(source.map_or(0, |source| u64::from(source.file.0) + 1));
        self.lines.extend(source.map(|source| source.line));
    }

    fn into_rows(self) -> Option<impl Iterator<Item = Option<SourceLine>>> {
        let mut lines = self.lines.into_iter();
        let source = |file: u64| match file.checked_sub(1) {
            None => Some(None),
            Some(file) => {
                Some(Some(SourceLine { file: FileId(file.try_into().ok()?), line: lines.next()? }))
            }
        };
        Some(self.files.into_iter().map(source).collect::<Option<Vec<_>>>()?.into_iter())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FunctionColumns {
    modules: Vec<u32>,
    /// The size plus one; 0 for a function without an extent, which has no entry among the starts.
    sizes: Vec<u64>,
    start_deltas: Vec<i64>,
    sources: LineColumns,
    /// Empty for a function without a name.
    names: Vec<String>,
}

impl Columns for FunctionColumns {
    type Row = Function;

    fn from_rows(rows: &[Function]) -> Self {
        let (mut columns, mut start) = <(Self, DeltaCoder)>::default();
        for function in rows {
            columns.modules.push(function.module.0);
            columns.sizes.push(function.extent.map_or(0, |extent| extent.size.saturating_add(1)));
            columns.start_deltas.extend(function.extent.map(|extent| start.delta(extent.start)));
            columns.sources.push(function.source);
            columns.names.push(function.name.clone().unwrap_or_default());
        }
        columns
    }

    fn into_rows(self) -> Option<Vec<Function>> {
        let mut start = DeltaCoder::default();
        let mut sizes = self.sizes.into_iter();
        let mut start_deltas = self.start_deltas.into_iter();
        let mut sources = self.sources.into_rows()?;
        let mut names = self.names.into_iter();
        let function = |module| {
            let extent = match sizes.next()?.checked_sub(1) {
                Some(size) => Some(Extent { start: start.add(start_deltas.next()?), size }),
                None => None,
            };
            let name = Some(names.next()?).filter(|name| !name.is_empty());
            Some(Function { module: ModuleId(module), name, extent, source: sources.next()? })
        };
        self.modules.into_iter().map(function).collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct NameColumns {
    frame_deltas: Vec<i64>,
    depths: Vec<u32>,
    functions: Vec<u64>,
    lines: LineColumns,
}

impl Columns for NameColumns {
    type Row = FrameName;

    fn from_rows(rows: &[FrameName]) -> Self {
        let (mut columns, mut frame, mut function) = <(Self, DeltaCoder, IdCoder)>::default();
        for name in rows {
            columns.frame_deltas.push(frame.delta(name.frame.0.into()));
            columns.depths.push(name.calls.len() as u32);
            for call in &name.calls {
                columns.functions.push(function.encode(call.function.0));
                columns.lines.push(call.at);
            }
        }
        columns
    }

    fn into_rows(self) -> Option<Vec<FrameName>> {
        let (mut frame, mut function) = <(DeltaCoder, IdCoder)>::default();
        let mut depths = self.depths.into_iter();
        let mut functions = self.functions.into_iter();
        let mut lines = self.lines.into_rows()?;
        let name = |step| {
            let call = |_| {
                let function = FunctionId(function.decode(functions.next()?)?);
                Some(Call { function, at: lines.next()? })
            };
            Some(FrameName {
                frame: FrameId(frame.add(step).try_into().ok()?),
                calls: (0..depths.next()?).map(call).collect::<Option<_>>()?,
            })
        };
        self.frame_deltas.into_iter().map(name).collect()
    }
}
