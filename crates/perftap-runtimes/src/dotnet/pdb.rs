//! The source lines of an assembly, from its portable PDB: the file beside it, or the one embedded in it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use object::pe::{IMAGE_DIRECTORY_ENTRY_DEBUG, ImageDebugDirectory};
use object::read::pe::{ImageNtHeaders, PeFile, PeFile32, PeFile64};
use object::{LittleEndian as LE, ReadCache, ReadRef};
use perftap_stacks::CodeLine;
use symbolic_ppdb::{PortablePdb, PortablePdbCache, PortablePdbCacheConverter};

use crate::jit::ProcessFs;

/// The largest PDB that is read.
const MAX_SIZE: u64 = 256 << 20;
/// Two types of entry in the debug directory: a signature and a PDB's id, and an embedded PDB.
const CODEVIEW: u32 = 2;
const EMBEDDED_PDB: u32 = 17;
/// In the latter, a signature and the size precede the compressed data.
const EMBEDDED_HEADER_SIZE: usize = 8;
/// A precompiled assembly has two CodeView entries.
const MAX_ENTRIES: usize = 2;
/// The first sequence point that has a line follows the hidden ones of a state machine.
const MAX_HIDDEN_PREFIX: u32 = 1024;

/// The GUID that an assembly shares with its PDB, in the byte order of both.
pub type PdbId = [u8; 16];

/// The sequence points of an assembly's methods.
pub struct Pdb(Vec<u8>);

impl Pdb {
    /// `None` unless the PDB has that id. A deploy may have replaced the files since they were loaded.
    pub fn find(assembly: &Path, id: PdbId, files: &ProcessFs) -> Option<Self> {
        assembly.is_absolute().then_some(())?;
        let beside = files.open_readable(&assembly.with_extension("pdb")).ok();
        beside.and_then(|file| Self::parse(&read(file)?, id)).or_else(|| {
            let file = ReadCache::new(files.open_readable(assembly).ok()?);
            Self::embedded_in(&file, id)
        })
    }

    /// That of the file that is now at this path.
    pub fn of_assembly(assembly: &Path, files: &ProcessFs) -> Option<Self> {
        let file = ReadCache::new(files.open_readable(assembly).ok()?);
        let mut ids =
            debug_data(&file, CODEVIEW).into_iter().filter_map(|it| it.get(4..)?.first_chunk());
        ids.find_map(|&id| Self::find(assembly, id, files))
    }

    /// Reads the PDB that is embedded in an assembly's bytes.
    pub fn embedded_in<'a>(assembly: impl ReadRef<'a>, id: PdbId) -> Option<Self> {
        let compressed = debug_data(assembly, EMBEDDED_PDB).first()?.get(EMBEDDED_HEADER_SIZE..)?;
        Self::parse(&read(DeflateDecoder::new(compressed))?, id)
    }

    fn parse(bytes: &[u8], id: PdbId) -> Option<Self> {
        let pdb = PortablePdb::parse(bytes).ok()?;
        (pdb.pdb_id()?.uuid().to_bytes_le() == id).then_some(())?;
        let (mut converter, mut table) = (PortablePdbCacheConverter::new(), Vec::new());
        converter.process_portable_pdb(&pdb).ok()?;
        converter.serialize(&mut table).ok()?;
        Some(Self(table))
    }

    /// The first line of the method with this metadata token.
    pub fn first_line(&self, token: u32) -> Option<CodeLine> {
        let (table, row) = (PortablePdbCache::parse(&self.0).ok()?, row_of(token));
        table.lookup(row, u32::MAX)?;
        let first = (0..MAX_HIDDEN_PREFIX).find_map(|offset| table.lookup(row, offset))?;
        Some(CodeLine { file: first.file_name.into(), line: first.line })
    }

    /// Translates pairs of a native offset and an IL offset. An IL offset without a line, such as the
    /// prologue's, gets the `first`.
    pub(super) fn lines(
        &self,
        token: u32,
        offsets: &[(u32, Option<u32>)],
        first: &CodeLine,
    ) -> Vec<(u64, CodeLine)> {
        let Ok(table) = PortablePdbCache::parse(&self.0) else { return Vec::new() };
        let line = |offset: Option<u32>| {
            let found = table.lookup(row_of(token), offset?)?;
            let is_same_file = found.file_name == &*first.file;
            let file: Arc<str> =
                if is_same_file { first.file.clone() } else { found.file_name.into() };
            Some(CodeLine { file, line: found.line })
        };
        let lines = offsets.iter().map(|it| (it.0.into(), line(it.1).unwrap_or(first.clone())));
        let mut lines = Vec::from_iter(lines);
        lines.dedup_by(|next, previous| next.1 == previous.1);
        lines
    }
}

/// A token's top byte is its table.
fn row_of(token: u32) -> u32 {
    token & 0xff_ffff
}

fn read(source: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_SIZE).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The data of the debug directory's entries of one type.
fn debug_data<'a>(assembly: impl ReadRef<'a>, kind: u32) -> Vec<&'a [u8]> {
    let entries = PeFile32::parse(assembly).ok().and_then(|it| debug_directory(&it));
    let entries = entries.or_else(|| debug_directory(&PeFile64::parse(assembly).ok()?));
    let data = |entry: &ImageDebugDirectory| {
        let [start, size] =
            [entry.pointer_to_raw_data, entry.size_of_data].map(|it| it.get(LE).into());
        assembly.read_bytes_at(start, MAX_SIZE.min(size)).ok()
    };
    let entries = entries.into_iter().flatten().filter(|it| it.typ.get(LE) == kind);
    entries.take(MAX_ENTRIES).filter_map(data).collect()
}

fn debug_directory<'a>(
    file: &PeFile<'a, impl ImageNtHeaders, impl ReadRef<'a>>,
) -> Option<&'a [ImageDebugDirectory]> {
    let directory = file.data_directory(IMAGE_DIRECTORY_ENTRY_DEBUG)?;
    let (start, size) = directory.file_range(&file.section_table()).ok()?;
    file.data().read_slice_at(start.into(), size as usize / size_of::<ImageDebugDirectory>()).ok()
}
