//! Reads what `tracer.c` writes, and unwinds it.

use std::collections::HashMap;
use std::ops::Range;

use perftap_binary::arch::{PERF_REGISTER_MASK, Registers};
use perftap_binary::names::Names;
use perftap_binary::unwind::{self, AddressSpace, Code, Ending, Found, Stack, Tables};

use crate::build_dir::BuildDir;

pub struct Snapshot {
    pub registers: Registers,
    pub stack: Vec<u8>,
    pub chain: Vec<u64>,
    maps: String,
}

pub struct Process<'a> {
    build_dir: &'a BuildDir,
    maps: String,
    /// Addresses, file offset and file name.
    mappings: Vec<(Range<u64>, u64, String)>,
    pub modules: HashMap<String, (Tables, Names)>,
}

pub type Frames = Vec<(u64, Found)>;

pub fn build_tracer(build_dir: &BuildDir) {
    build_dir.run("gcc tracer.c -o tracer");
}

pub fn trace(build_dir: &BuildDir, arguments: &str) -> Vec<Snapshot> {
    let output = build_dir.run(&format!("./tracer {arguments}"));
    let mut rest = &output[..];
    let mut block = || {
        let size = u64::from_le_bytes(rest.split_off(..8)?.try_into().unwrap());
        rest.split_off(..size as usize)
    };
    let words = |bytes: &[u8]| -> Vec<u64> {
        bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    };
    let snapshots = std::iter::from_fn(|| {
        let values = words(block()?);
        Some(Snapshot {
            registers: Registers::from_perf(values[0], PERF_REGISTER_MASK, &values[1..]).unwrap(),
            stack: block()?.to_vec(),
            chain: words(block()?),
            maps: String::from_utf8_lossy(block()?).into_owned(),
        })
    });
    snapshots.collect()
}

/// For each step, the return addresses of the calls made since the first, innermost first.
///
/// They come from watching the calls and returns happen, not from any table.
pub fn true_callers(steps: &[Snapshot]) -> Vec<Vec<u64>> {
    let mut open = Vec::new();
    let mut all = vec![Vec::new()];
    for pair in steps.windows(2) {
        let (before, now) = (&pair[0].registers, &pair[1].registers);
        let size = now.arch().word_size() as usize;
        let top = pair[1].stack[..size].iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
        let has_pushed = now.sp() + size as u64 == before.sp();
        if has_pushed && (2..=7).contains(&top.wrapping_sub(before.pc())) && top != now.pc() {
            open.insert(0, top);
        } else if let Some(depth) = open.iter().position(|address| *address == now.pc()) {
            open.drain(..=depth);
        }
        all.push(open.clone());
    }
    all
}

impl<'a> Process<'a> {
    pub fn new(build_dir: &'a BuildDir) -> Self {
        Process { build_dir, maps: String::new(), mappings: Vec::new(), modules: HashMap::new() }
    }

    /// Unwinds a snapshot from at most `size` bytes of its stack.
    pub fn unwind(&mut self, snapshot: &Snapshot, size: usize) -> (Frames, Ending) {
        self.follow(&snapshot.maps);
        let stack = Stack {
            start: snapshot.registers.sp(),
            bytes: &snapshot.stack[..size.min(snapshot.stack.len())],
            frame_pointer_chain: &snapshot.chain,
            go: None,
        };
        let mut frames = Vec::new();
        let ending = unwind::unwind(&snapshot.registers, &stack, self, &mut frames);
        (frames, ending)
    }

    pub fn name(&mut self, address: u64) -> String {
        let (file, address) = self.resolve(address).unwrap();
        let calls = self.modules.get_mut(&file).unwrap().1.lookup(address);
        calls.first().and_then(|call| call.name.clone()).unwrap_or_else(|| "?".to_owned())
    }

    pub fn names(&mut self, frames: &[(u64, Found)]) -> Vec<String> {
        frames.iter().map(|frame| self.name(frame.0)).collect()
    }

    fn follow(&mut self, maps: &str) {
        if self.maps == maps {
            return;
        }
        self.maps = maps.to_owned();
        self.mappings.clear();
        for line in maps.lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [addresses, access, offset, _, _, file] = fields[..] else { continue };
            if access.contains('x') && (file == "[vdso]" || file.starts_with('/')) {
                let number = |text| u64::from_str_radix(text, 16).unwrap();
                let (start, end) = addresses.split_once('-').unwrap();
                let file = file.trim_matches(['[', ']']);
                self.mappings.push((number(start)..number(end), number(offset), file.to_owned()));
                self.modules.entry(file.to_owned()).or_insert_with(|| {
                    let image = self.build_dir.image(file);
                    (Tables::new(image.clone()), Names::symbols_only(image))
                });
            }
        }
    }

    fn resolve(&self, address: u64) -> Option<(String, u64)> {
        let (range, offset, file) = self.mappings.iter().find(|map| map.0.contains(&address))?;
        let image = self.modules[file].0.image();
        Some((file.clone(), image.address_of_offset(address - range.start + offset)?))
    }
}

impl AddressSpace for Process<'_> {
    type Frame = u64;

    fn locate(&mut self, place: u64) -> Option<(u64, Code<'_>)> {
        let (file, address) = self.resolve(place)?;
        Some((place, Code::Module { tables: &mut self.modules.get_mut(&file)?.0, address }))
    }
}
