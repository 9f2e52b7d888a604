//! Split DWARF: units that the compiler left in `.dwo` files, or that were packed into a `.dwp`.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, DwoId, SectionId};
use rustc_hash::FxHashMap;

use super::{load, section};
use crate::bytes::Bytes;
use crate::image::search::{Location, Search, path_from, with_suffix};

pub(super) struct SplitFiles {
    debug_path: PathBuf,
    location: Location,
    search: Search,
    packages: OnceCell<Vec<DwarfPackage<Bytes>>>,
    loaded: FxHashMap<DwoId, Arc<Dwarf<Bytes>>>,
}

impl SplitFiles {
    pub fn new(debug_path: &Path, location: &Location, search: &Search) -> Self {
        SplitFiles {
            debug_path: debug_path.to_owned(),
            location: location.clone(),
            search: search.clone(),
            packages: OnceCell::new(),
            loaded: FxHashMap::default(),
        }
    }

    pub fn loaded(&self, id: DwoId) -> Option<&Arc<Dwarf<Bytes>>> {
        self.loaded.get(&id)
    }

    pub fn load(&mut self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Arc<Dwarf<Bytes>>> {
        let dwarf = Arc::new(self.in_package(wanted).or_else(|| self.in_own_file(wanted))?);
        self.loaded.insert(wanted.dwo_id, dwarf.clone());
        Some(dwarf)
    }

    fn in_package(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let packages = self.packages.get_or_init(|| {
            let beside = with_suffix(&self.location.path, ".dwp");
            let mut paths: Vec<_> = self.search.in_symbol_paths(&beside).collect();
            paths.extend([beside, self.debug_path.with_extension("dwp")]);
            paths.dedup();
            let packages = self.location.open_each(paths).filter_map(|found| {
                let section = |id: SectionId| section(&found.image, id, id.dwo_name());
                DwarfPackage::load(section, Bytes::default()).ok()
            });
            packages.collect()
        });
        packages.iter().find_map(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
    }

    fn in_own_file(&self, wanted: &SplitDwarfLoad<Bytes>) -> Option<Dwarf<Bytes>> {
        let name = path_from(wanted.path.as_deref()?);
        let built_at = path_from(wanted.comp_dir.as_deref().unwrap_or_default()).join(name);
        let folder = self.location.folder();
        let mut paths = vec![built_at, folder.join(name), folder.join(name.file_name()?)];
        paths.extend(self.search.in_symbol_paths(name));
        self.location.open_each(paths).find_map(|found| {
            let mut dwarf = load(&found.image, SectionId::dwo_name)?;
            dwarf.make_dwo(&wanted.parent);
            let is_wanted = |dwarf: &Dwarf<Bytes>| {
                let unit =
                    dwarf.units().next().ok().flatten().and_then(|unit| dwarf.unit(unit).ok());
                unit.is_some_and(|unit| unit.dwo_id == Some(wanted.dwo_id))
            };
            is_wanted(&dwarf).then_some(dwarf)
        })
    }
}
