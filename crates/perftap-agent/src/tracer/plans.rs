//! Keeps the plans of files for the session, since their sites are, and fits them to processes.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use perftap_stacks::TracedFunction;
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::drain::Drain;
use super::findings::{Findings, Sites, module_name};
use super::modules::Module;
use super::plan::{Plan, Subject};
use crate::arch::Trampolines;
use crate::inject::{AddressSpace, Placement};
use crate::layout::SITE_BITS;
use crate::trace::Selection;
use crate::trace::sites::FIRST_FUNCTION;

struct Planned {
    trampolines: Arc<Trampolines>,
    /// The size and the hash of their region.
    measures: (u64, u64),
    sites: Arc<Sites>,
}

/// The process that a plan is wanted for.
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

pub(super) struct Plans {
    drain: Arc<Mutex<Drain>>,
    findings: Arc<Mutex<Findings>>,
    reads_heap: bool,
    /// By file, whether that is the main program, and whether its process was at its exec. There are
    /// several where the stubs of one have not fitted another process.
    known: FxHashMap<(u64, bool, bool, Selection), Vec<Planned>>,
    site_count: u32,
}

impl Plans {
    pub fn new(drain: Arc<Mutex<Drain>>, findings: Arc<Mutex<Findings>>, reads_heap: bool) -> Self {
        Self { drain, findings, reads_heap, known: FxHashMap::default(), site_count: 0 }
    }

    /// The sites of a module, and the place of its trampolines unless it has none. This is slow for a
    /// file that is new, and needs no stop.
    pub fn place(
        &mut self,
        module: &Module,
        process: &mut Process,
    ) -> Result<(Arc<Sites>, Option<Placement>)> {
        let key =
            (module.file.key(), module.is_main, process.is_at_exec, process.selection.clone());
        let fit = |planned: &Planned, process: &mut Process| -> Result<_> {
            let (Planned { trampolines, measures, sites }, may_limit_heap) =
                (planned, process.may_limit_heap);
            if trampolines.is_empty() {
                return Ok(Some((sites.clone(), None)));
            }
            let placement = process.space()?.place(
                trampolines,
                *measures,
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

    fn plan(&mut self, module: &Module, process: &mut Process) -> Result<Planned> {
        let Module { file, image, bias, span, is_main, .. } = module;
        let (name, first) = (&module_name(file), FIRST_FUNCTION + self.site_count);
        let Process { selection, is_at_exec, may_limit_heap, .. } = *process;
        let (is_main, bias, reads_heap) = (*is_main, *bias, self.reads_heap);
        let subject = Subject {
            image,
            module: name,
            is_main,
            selection,
            first_site: first,
            reads_heap,
            bias,
            is_at_exec,
        };
        let Plan { trampolines, sites, skipped, matched, notices } = Plan::new(&subject, |size| {
            Ok(process.space()?.stub_space(span, size, may_limit_heap))
        })?;
        ensure!(
            first as usize + sites.len() < 1 << SITE_BITS,
            "a session can trace 16 million functions at most; choose fewer with --include"
        );
        self.site_count += sites.len() as u32;
        let mut drain = lock(&self.drain);
        drain.traits.extend(sites.iter().map(|site| site.traits));
        drain.notices.extend(notices);
        drop(drain);
        let sites =
            Arc::new(Sites { file: file.clone(), first, sites, neighbours: Mutex::default() });
        let mut findings = lock(&self.findings);
        findings.matched.extend(matched);
        skipped.into_iter().rev().for_each(|(name, reason)| findings.skip(file, name, reason));
        findings.sites.push(sites.clone());
        drop(findings);
        Ok(Planned { measures: trampolines.measure(), trampolines: Arc::new(trampolines), sites })
    }

    /// Notes the files in which the imports of some sites are to be looked for.
    pub fn add_neighbours(&self, sites: &Sites, modules: &[Module], selection: &Selection) {
        let mut neighbours = lock(&sites.neighbours);
        let known: FxHashSet<u64> = neighbours.iter().map(|file| file.key()).collect();
        let files = modules.iter().map(|it| &it.file).filter(|_| !sites.sites.is_empty());
        neighbours.extend(files.filter(|file| !known.contains(&file.key())).cloned());
        if neighbours.len() > known.len() && !selection.exclude.is_empty() {
            drop(neighbours);
            self.hide_excluded_imports(sites, selection);
        }
    }

    /// Which library an import lies in is known only once that has been loaded.
    fn hide_excluded_imports(&self, sites: &Sites, selection: &Selection) {
        for (number, site) in (sites.first - FIRST_FUNCTION..).zip(&sites.sites) {
            let function = site.import.as_ref().and_then(|_| lock(&self.findings).function(number));
            if let Some(TracedFunction { file, name: Some(name), .. }) = function
                && file.key() != sites.file.key()
            {
                let is_hidden = selection.excludes_import(&module_name(&file), &name);
                lock(&self.drain).traits[number as usize].is_hidden = is_hidden;
            }
        }
    }
}
