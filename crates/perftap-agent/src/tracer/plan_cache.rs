//! Caches each file's plans, and places them in processes. Plans last for the whole session,
//! because their site numbers do.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use perftap_stacks::TracedFunction;
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::drain::Drain;
use super::modules::Module;
use super::plan::{Plan, PlanInput};
use super::site_table::{SiteTable, Sites, module_name};
use crate::arch::Trampolines;
use crate::inject::{AddressSpace, Placement};
use crate::layout::SITE_BITS;
use crate::trace::Selection;
use crate::trace::sites::{FIRST_FUNCTION, SiteInfo};

struct CachedPlan {
    trampolines: Arc<Trampolines>,
    /// The size and the hash of their region.
    size_and_hash: (u64, u64),
    sites: Arc<Sites>,
}

/// The process to plan for.
pub(super) struct Process<'a> {
    pub selection: &'a Selection,
    /// Whether it has run none of its code yet.
    pub is_at_exec: bool,
    pub may_limit_heap: bool,
    /// Reading this takes a while, and most files need no patch.
    pub space: Option<AddressSpace>,
    pub read_space: &'a dyn Fn() -> Result<AddressSpace>,
}

impl Process<'_> {
    fn space(&mut self) -> Result<&mut AddressSpace> {
        match &mut self.space {
            Some(space) => Ok(space),
            unread => Ok(unread.insert((self.read_space)()?)),
        }
    }
}

pub(super) struct PlanCache {
    drain: Arc<Mutex<Drain>>,
    site_table: Arc<Mutex<SiteTable>>,
    records_heap: bool,
    /// By file, whether it is the main program, and whether its process was at its exec. A key has
    /// several plans if the stubs of one did not fit another process.
    known: FxHashMap<(u64, bool, bool, Selection), Vec<CachedPlan>>,
    site_count: u32,
}

impl PlanCache {
    pub fn new(
        drain: Arc<Mutex<Drain>>,
        site_table: Arc<Mutex<SiteTable>>,
        records_heap: bool,
    ) -> Self {
        Self { drain, site_table, records_heap, known: FxHashMap::default(), site_count: 0 }
    }

    /// The sites of a module, and the place of its trampolines unless it has none. This is slow for
    /// a file that is new, and needs no stop.
    pub fn place(
        &mut self,
        module: &Module,
        process: &mut Process,
    ) -> Result<(Arc<Sites>, Option<Placement>)> {
        let key =
            (module.file.key(), module.is_main, process.is_at_exec, process.selection.clone());
        let fit = |planned: &CachedPlan, process: &mut Process| -> Result<_> {
            let (CachedPlan { trampolines, size_and_hash, sites }, may_limit_heap) =
                (planned, process.may_limit_heap);
            if trampolines.is_empty() {
                return Ok(Some((sites.clone(), None)));
            }
            let placement = process.space()?.place(
                trampolines,
                *size_and_hash,
                module.bias,
                &module.span,
                may_limit_heap,
            );
            Ok(placement.map(|it| (sites.clone(), Some(it))))
        };
        for planned in self.known.get(&key).into_iter().flatten() {
            if let Some(found) = fit(planned, process)? {
                return Ok(found);
            }
        }
        let planned = self.plan(module, process)?;
        let found = fit(&planned, process);
        self.known.entry(key).or_default().push(planned);
        let path = module.file.location.path.display();
        found?.with_context(|| {
            format!("cannot patch {path}: there is no free memory within 2 GiB of its code")
        })
    }

    fn plan(&mut self, module: &Module, process: &mut Process) -> Result<CachedPlan> {
        let Module { file, image, bias, span, is_main, .. } = module;
        let (name, first) = (&module_name(file), FIRST_FUNCTION + self.site_count);
        let Process { selection, is_at_exec, may_limit_heap, .. } = *process;
        let (is_main, bias, records_heap) = (*is_main, *bias, self.records_heap);
        let input = PlanInput {
            image,
            module: name,
            is_main,
            selection,
            first_site: first,
            records_heap,
            bias,
            is_at_exec,
        };
        let Plan { trampolines, sites, skipped, matched, notices } =
            Plan::new(&input, |size| Ok(process.space()?.stub_space(span, size, may_limit_heap)))?;
        self.add_sites(sites.iter().map(|site| site.site_info))?;
        lock(&self.drain).notices.extend(notices);
        let sites = Arc::new(Sites {
            file: file.clone(),
            first,
            sites,
            import_candidates: Mutex::default(),
        });
        let mut site_table = lock(&self.site_table);
        site_table.matched.extend(matched);
        skipped.into_iter().rev().for_each(|(name, reason)| site_table.skip(file, name, reason));
        site_table.sites.push(sites.clone());
        drop(site_table);
        Ok(CachedPlan {
            size_and_hash: trampolines.measure(),
            trampolines: Arc::new(trampolines),
            sites,
        })
    }

    /// Numbers new sites, and returns the first number.
    pub fn add_sites(&mut self, sites: impl ExactSizeIterator<Item = SiteInfo>) -> Result<u32> {
        let first = FIRST_FUNCTION + self.site_count;
        ensure!(
            first as usize + sites.len() < 1 << SITE_BITS,
            "a session can trace 16 million functions at most; choose fewer with --include"
        );
        self.site_count += sites.len() as u32;
        lock(&self.drain).site_info.extend(sites);
        Ok(first)
    }

    /// Adds the files in which the imports of `sites` are resolved.
    pub fn add_import_candidates(&self, sites: &Sites, modules: &[Module], selection: &Selection) {
        let mut import_candidates = lock(&sites.import_candidates);
        let known: FxHashSet<u64> = import_candidates.iter().map(|file| file.key()).collect();
        let files = modules.iter().map(|it| &it.file).filter(|_| !sites.sites.is_empty());
        import_candidates.extend(files.filter(|file| !known.contains(&file.key())).cloned());
        if import_candidates.len() > known.len() && !selection.exclude.is_empty() {
            drop(import_candidates);
            self.hide_excluded_imports(sites, selection);
        }
    }

    /// Which library an import lies in is known only once that has been loaded.
    fn hide_excluded_imports(&self, sites: &Sites, selection: &Selection) {
        for (number, site) in (sites.first - FIRST_FUNCTION..).zip(&sites.sites) {
            let function =
                site.import.as_ref().and_then(|_| lock(&self.site_table).function(number));
            if let Some(TracedFunction { file, name: Some(name), .. }) = function
                && file.key() != sites.file.key()
            {
                let is_hidden = selection.excludes_import(&module_name(&file), &name);
                lock(&self.drain).site_info[number as usize].is_hidden = is_hidden;
            }
        }
    }
}
