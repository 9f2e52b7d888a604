//! A cache of parsed compilation units, with their source files.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Reader, UnitHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::die_index::DieIndex;
use super::split::SplitFiles;
use crate::bytes::Bytes;
use crate::names::Line;

pub(super) struct Unit {
    dwarf: Arc<Dwarf<Bytes>>,
    inner: gimli::Unit<Bytes>,
    /// Paths by their number in the line table.
    paths: Vec<Option<String>>,
    checksums: FxHashMap<String, [u8; 16]>,
    die_index: OnceLock<DieIndex>,
}

/// The address of a `Dwarf`, which never moves. It identifies the main, supplementary or split
/// file.
type FileKey = usize;

pub(super) struct Units {
    main: Arc<Dwarf<Bytes>>,
    headers: FxHashMap<FileKey, Vec<UnitHeader<Bytes>>>,
    parsed: FxHashMap<(FileKey, usize), Arc<Unit>>,
    /// The main file's skeleton units, by DWO id.
    skeletons: OnceLock<FxHashMap<gimli::DwoId, UnitHeader<Bytes>>>,
}

impl Units {
    pub fn new(main: Arc<Dwarf<Bytes>>) -> Self {
        let (headers, parsed) = Default::default();
        Units { main, headers, parsed, skeletons: OnceLock::new() }
    }

    /// Our own copy of a unit that addr2line found.
    pub fn get_or_parse(&mut self, found: UnitRef<Bytes>, split: &SplitFiles) -> Option<Arc<Unit>> {
        let id = found.dwo_id.filter(|_| found.dwarf.file_type == gimli::DwarfFileType::Dwo);
        let Some(id) = id else { return self.parse(&self.main.clone(), &found.header) };
        let dwarf = split.loaded(id)?;
        let key = (Arc::as_ptr(dwarf) as FileKey, found.header.debug_info_offset()?.0);
        if !self.parsed.contains_key(&key) {
            let skeletons = self.skeletons.get_or_init(|| {
                let headers = headers(&self.main).into_iter();
                let with_id = |header: UnitHeader<_>| {
                    Some((self.main.unit(header.clone()).ok()?.dwo_id?, header))
                };
                headers.filter_map(with_id).collect()
            });
            let skeleton = self.main.unit(skeletons.get(&id)?.clone()).ok()?;
            let mut inner = dwarf.unit(found.header.clone()).ok()?;
            inner.copy_relocated_attributes(&skeleton);
            let files = source_files(skeleton.unit_ref(&self.main));
            self.parsed.insert(key, Unit::new(dwarf, inner, files));
        }
        self.parsed.get(&key).cloned()
    }

    /// The DIE that an attribute of `unit` refers to.
    pub fn follow(
        &mut self,
        unit: &Arc<Unit>,
        reference: AttributeValue<Bytes>,
    ) -> Option<(Arc<Unit>, UnitOffset)> {
        match reference {
            AttributeValue::UnitRef(offset) => Some((unit.clone(), offset)),
            AttributeValue::DebugInfoRef(offset) => self.at(&unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => self.at(unit.dwarf.sup.as_ref()?, offset),
            _ => None,
        }
    }

    fn at(
        &mut self,
        dwarf: &Arc<Dwarf<Bytes>>,
        offset: DebugInfoOffset,
    ) -> Option<(Arc<Unit>, UnitOffset)> {
        let all =
            self.headers.entry(Arc::as_ptr(dwarf) as FileKey).or_insert_with(|| headers(dwarf));
        let after = all.partition_point(|header| header.debug_info_offset() <= Some(offset));
        let header = all[..after].last()?.clone();
        Some((self.parse(dwarf, &header)?, offset.to_unit_offset(&header)?))
    }

    fn parse(
        &mut self,
        dwarf: &Arc<Dwarf<Bytes>>,
        header: &UnitHeader<Bytes>,
    ) -> Option<Arc<Unit>> {
        let key = (Arc::as_ptr(dwarf) as FileKey, header.debug_info_offset()?.0);
        if let Some(unit) = self.parsed.get(&key) {
            return Some(unit.clone());
        }
        let inner = dwarf.unit(header.clone()).ok()?;
        let files = source_files(inner.unit_ref(dwarf));
        Some(self.parsed.entry(key).or_insert(Unit::new(dwarf, inner, files)).clone())
    }
}

type SourceFile = Option<(String, Option<[u8; 16]>)>;

impl Unit {
    fn new(
        dwarf: &Arc<Dwarf<Bytes>>,
        inner: gimli::Unit<Bytes>,
        files: Vec<SourceFile>,
    ) -> Arc<Unit> {
        let checksums =
            files.iter().flatten().filter_map(|(path, md5)| Some((path.clone(), (*md5)?)));
        Arc::new(Unit {
            dwarf: dwarf.clone(),
            inner,
            checksums: checksums.collect(),
            paths: files.into_iter().map(|file| Some(file?.0)).collect(),
            die_index: OnceLock::new(),
        })
    }

    pub fn get(&self) -> UnitRef<'_, Bytes> {
        self.inner.unit_ref(&self.dwarf)
    }

    pub fn die_index(&self) -> &DieIndex {
        self.die_index.get_or_init(|| DieIndex::new(&self.inner))
    }

    pub fn checksum(&self, path: &str) -> Option<[u8; 16]> {
        self.checksums.get(path).copied()
    }

    pub fn line(&self, file: u64, line: u64) -> Option<Line> {
        let path = self.paths.get(file as usize)?.clone()?;
        Some(Line { md5: self.checksum(&path), path, line: line.try_into().ok()? })
    }

    /// The address ranges of a DIE.
    pub fn ranges(&self, offset: UnitOffset) -> impl Iterator<Item = Range<u64>> {
        let entry = self.inner.entry(offset).ok();
        let mut ranges = entry.and_then(|entry| self.get().die_ranges(&entry).ok());
        std::iter::from_fn(move || {
            ranges.as_mut()?.next().ok()?.map(|range| range.begin..range.end)
        })
    }
}

fn headers(dwarf: &Dwarf<Bytes>) -> Vec<UnitHeader<Bytes>> {
    let mut units = dwarf.units();
    std::iter::from_fn(|| units.next().ok()?).collect()
}

/// The files of a unit's line table, with the paths that addr2line gives them.
fn source_files(unit: UnitRef<Bytes>) -> Vec<SourceFile> {
    let Some(header) = unit.line_program.as_ref().map(|program| program.header()) else {
        return Vec::new();
    };
    let text = |bytes: &Bytes| Some(bytes.to_string_lossy().ok()?.into_owned());
    let attribute = |value| text(&unit.attr_string(value).ok()?);
    let comp_dir = unit.comp_dir.as_ref().and_then(text).unwrap_or_default();
    let files = (0..=header.file_names().len() as u64).map(|index| {
        let file = header.file(index)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let folder = folder.and_then(attribute).unwrap_or_default();
        let path = Path::new(&comp_dir).join(folder).join(attribute(file.path_name())?);
        let md5 = Some(*file.md5()).filter(|md5| header.file_has_md5() && *md5 != [0; 16]);
        Some((path.to_string_lossy().into_owned(), md5))
    });
    files.collect()
}
