//! Patches processes: it keeps the plans of their files, and knows where each has been applied.

use std::fs;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::Image;
use perftap_binary::names::Names;
use perftap_collect::files::Files;
use perftap_collect::proc;
use perftap_format::Skipped;
use perftap_stacks::{CodeFile, TracedFunction};
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::drain::Drain;
use super::plan::{Plan, Subject};
use crate::arch::Linked;
use crate::heap::Loaded;
use crate::inject::{self, Memory, Placed, Resident, Stopped};
use crate::layout::SITE_BITS;
use crate::patch::Obstacle;
use crate::trace::Selection;
use crate::trace::sites::FIRST_FUNCTION;

/// A file with its plan. It is kept for the session, since its sites are.
pub(super) struct Planned {
    file: Arc<CodeFile>,
    image: Arc<Image>,
    plan: Plan,
    first_site: u32,
    /// The files that have been mapped beside it, in which its imports are looked for.
    neighbours: Mutex<Vec<Arc<CodeFile>>>,
}

/// A file in a process.
pub(super) struct Module {
    planned: Arc<Planned>,
    bias: u64,
    span: Range<u64>,
}

/// What has been done in some process of a family.
struct Patched {
    selection: Selection,
    /// Each with the address of its trampolines.
    modules: Vec<(Module, u64)>,
}

/// What the patching has found out. It has a lock of its own, which is never held for long.
#[derive(Default)]
pub(super) struct Findings {
    /// In order of their sites.
    planned: Vec<Arc<Planned>>,
    exports: FxHashMap<u64, FxHashMap<Box<[u8]>, u64>>,
    pub skipped: Vec<Skipped>,
    pub matched: FxHashSet<String>,
}

pub(super) struct Workshop {
    pub reads_heap: bool,
    drain: Arc<Mutex<Drain>>,
    findings: Arc<Mutex<Findings>>,
    files: Files,
    plans: FxHashMap<(u64, bool, Selection), Arc<Planned>>,
    site_count: u32,
    /// By the inode of the arena.
    patched: FxHashMap<u64, Patched>,
}

impl Workshop {
    pub fn new(drain: Arc<Mutex<Drain>>, findings: Arc<Mutex<Findings>>) -> Self {
        let (files, plans, patched) = Default::default();
        let reads_heap = lock(&drain).pace.is_some();
        Self { reads_heap, drain, findings, files, plans, site_count: 0, patched }
    }

    /// The agent of a process, if it is one of ours, and what that traces.
    pub fn family_of(&self, pid: u32) -> Option<(Resident, Memory, &Selection)> {
        let (resident, memory) = Resident::of(pid)?;
        let is_alive = lock(&self.drain).families.contains_key(&resident.inode);
        Some((resident, memory, &self.patched.get(&resident.inode).filter(|_| is_alive)?.selection))
    }

    /// The files that a process has mapped, each with its plan. This is the slow part, and needs no stop.
    pub fn modules(&mut self, pid: u32, selection: &Selection) -> Result<Vec<Module>> {
        let tid = proc::live_thread(pid).context("it has exited")?;
        let program = fs::read_link(format!("/proc/{tid}/exe")).context(inject::NO_RIGHTS)?;
        self.files.sweep();
        let (maps, mut modules) = (proc::maps(pid), Vec::<Module>::new());
        for entry in maps.iter().filter(|entry| entry.executable && entry.inode != 0) {
            let Some(file) = self.files.mapping(tid, entry).file else { continue };
            let Some(image) = file.image.clone() else { continue };
            let Some(address) = image.address_of_offset(entry.offset) else { continue };
            let (bias, is_main) = (entry.start.wrapping_sub(address), entry.path == program);
            if is_main {
                inject::check_program(&image)?;
            }
            let is_known = |it: &Module| it.bias == bias && it.planned.file.key() == file.key();
            if image.is_64_bit() && !modules.iter().any(is_known) {
                let extent = image.extent();
                let span = extent.start.wrapping_add(bias)..extent.end.wrapping_add(bias);
                modules.push(Module {
                    planned: self.plan(file, image, is_main, selection)?,
                    bias,
                    span,
                });
            }
        }
        for module in modules.iter().filter(|it| !it.planned.plan.sites.is_empty()) {
            let mut neighbours = lock(&module.planned.neighbours);
            let known: FxHashSet<u64> = neighbours.iter().map(|file| file.key()).collect();
            let files = modules.iter().map(|it| &it.planned.file);
            neighbours.extend(files.filter(|file| !known.contains(&file.key())).cloned());
            if neighbours.len() > known.len() && !selection.exclude.is_empty() {
                drop(neighbours);
                self.hide_excluded_imports(&module.planned, selection);
            }
        }
        Ok(modules)
    }

    /// Which library an import lies in is known only once that has been loaded.
    fn hide_excluded_imports(&self, planned: &Planned, selection: &Selection) {
        for (number, site) in (planned.first_site - FIRST_FUNCTION..).zip(&planned.plan.sites) {
            let function = site.import.as_ref().and_then(|_| lock(&self.findings).function(number));
            if let Some(TracedFunction { file, name: Some(name), .. }) = function
                && file.key() != planned.file.key()
            {
                let is_hidden = selection.excludes_import(&module_name(&file), &name);
                lock(&self.drain).traits[number as usize].is_hidden = is_hidden;
            }
        }
    }

    /// Gives a process an agent and its patches, and makes it the first of a family.
    pub fn install(
        &mut self,
        stopped: &mut Stopped,
        selection: &Selection,
        is_mute: bool,
    ) -> Result<()> {
        let modules = self.modules(stopped.pid, selection)?;
        inject::check_process(stopped, self.reads_heap)?;
        let old = Resident::find(&proc::maps(stopped.pid), &stopped.memory);
        if let Some(old) = old {
            if let Some(owner) = old.owner(&stopped.memory) {
                bail!("the perftap with pid {owner} is tracing it; detach that first");
            }
            let regions = old.regions(&stopped.memory)?;
            for it in modules.iter().filter(|it| !it.planned.image.has_text_relocations()) {
                inject::restore_leftovers(stopped, &it.planned.image, it.bias, &regions)?;
            }
        }
        let (resident, arena) = Resident::install(stopped, old)?;
        arena.mute(is_mute);
        let mut drain = lock(&self.drain);
        drain.add(arena, stopped.pid, perftap_sys::clock::now());
        self.patched.retain(|inode, _| drain.families.contains_key(inode));
        drop(drain);
        self.announce(resident, &modules);
        self.patched
            .insert(resident.inode, Patched { selection: selection.clone(), modules: Vec::new() });
        self.patch(stopped, resident, modules).inspect_err(|_| {
            self.restore(stopped, resident).ok();
            lock(&self.drain).leave(stopped.pid, u64::MAX);
        })
    }

    /// Tells the reader of a family's heap what code its stacks may lead through.
    pub fn announce(&self, resident: Resident, modules: &[Module]) {
        let loaded = |it: &Module| Loaded {
            image: it.planned.image.clone(),
            bias: it.bias,
            span: it.span.clone(),
        };
        if let Some(family) = lock(&self.drain).families.get_mut(&resident.inode)
            && let Some(mail) = &mut family.mail
        {
            mail.load(&family.arena, modules.iter().map(loaded));
        }
    }

    /// Whether a module has patches that a process lacks.
    pub fn lacks(&self, resident: Resident, memory: &Memory, module: &Module) -> bool {
        let mut known = self.patched.get(&resident.inode).into_iter().flat_map(|it| &it.modules);
        !module.planned.plan.trampolines.is_empty()
            && !known.any(|(it, region)| {
                it.is(module) && inject::is_applied(memory, &it.placed(*region).linked)
            })
    }

    pub fn patch(
        &mut self,
        stopped: &mut Stopped,
        resident: Resident,
        mut modules: Vec<Module>,
    ) -> Result<()> {
        modules.retain(|module| self.lacks(resident, &stopped.memory, module));
        for module in modules {
            let Planned { file, image, plan, .. } = &*module.planned.clone();
            let region = resident.place(stopped, &plan.trampolines, module.bias, &module.span);
            let region =
                region.with_context(|| format!("cannot patch {}", file.location.path.display()))?;
            let known = &mut self.patched.get_mut(&resident.inode).context("it has left")?.modules;
            known.retain(|(it, at)| !it.is(&module) || *at != region);
            known.push((module, region));
            let altered = inject::apply(stopped, &known[known.len() - 1].0.placed(region))?;
            if !altered.is_empty() {
                let mut names = Names::quick(image.clone());
                let skipped = altered.into_iter().map(|address| {
                    let name = names.lookup(address).pop().and_then(|call| call.name);
                    skipped(
                        file,
                        name.unwrap_or(format!("{address:#x}")),
                        Obstacle::Altered.reason(),
                    )
                });
                lock(&self.findings).skipped.extend(skipped);
            }
        }
        Ok(())
    }

    pub fn restore(&self, stopped: &mut Stopped, resident: Resident) -> Result<()> {
        let modules = self.patched.get(&resident.inode).into_iter().flat_map(|it| &it.modules);
        let placed: Vec<Placed> = modules.map(|(module, region)| module.placed(*region)).collect();
        inject::restore(stopped, &placed)
    }

    fn plan(
        &mut self,
        file: Arc<CodeFile>,
        image: Arc<Image>,
        is_main: bool,
        selection: &Selection,
    ) -> Result<Arc<Planned>> {
        let key = (file.key(), is_main, selection.clone());
        if let Some(known) = self.plans.get(&key) {
            return Ok(known.clone());
        }
        let (module, first_site) = (&module_name(&file), FIRST_FUNCTION + self.site_count);
        let mut plan = Plan::new(&Subject {
            image: &image,
            module,
            is_main,
            selection,
            first_site,
            reads_heap: self.reads_heap,
        });
        ensure!(
            first_site as usize + plan.sites.len() < 1 << SITE_BITS,
            "a session can trace 16 million functions at most; choose fewer with --include"
        );
        self.site_count += plan.sites.len() as u32;
        lock(&self.drain).traits.extend(plan.sites.iter().map(|site| site.traits));
        let mut findings = lock(&self.findings);
        findings.matched.extend(plan.matched.drain());
        findings
            .skipped
            .extend(plan.skipped.drain(..).map(|(name, reason)| skipped(&file, name, reason)));
        let planned =
            Arc::new(Planned { file, image, plan, first_site, neighbours: Mutex::default() });
        findings.planned.push(planned.clone());
        Ok(self.plans.entry(key).or_insert(planned).clone())
    }
}

impl Module {
    fn is(&self, other: &Self) -> bool {
        self.bias == other.bias && Arc::ptr_eq(&self.planned, &other.planned)
    }

    fn placed(&self, region: u64) -> Placed<'_> {
        let linked =
            Linked { trampolines: &self.planned.plan.trampolines, region, bias: self.bias };
        Placed { image: &self.planned.image, linked }
    }
}

impl Findings {
    /// The function that a step's number stands for. An import that no file has stays at its slot.
    pub fn function(&mut self, number: u32) -> Option<TracedFunction> {
        let site = number + FIRST_FUNCTION;
        let planned =
            self.planned[..self.planned.partition_point(|it| it.first_site <= site)].last()?;
        let site = planned.plan.sites.get((site - planned.first_site) as usize)?;
        let own = TracedFunction { file: planned.file.clone(), address: site.address, name: None };
        let Some(symbol) = &site.import else { return Some(own) };
        let neighbours = lock(&planned.neighbours);
        let definitions = neighbours.iter().filter_map(|file| {
            let exports = self
                .exports
                .entry(file.key())
                .or_insert_with(|| file.image.iter().flat_map(|image| image.exports()).collect());
            Some((file, *exports.get(symbol)?))
        });
        // Whichever library has a function of the C library's too is there to replace it.
        let found = definitions.min_by_key(|(file, _)| module_name(file).starts_with("libc.so"));
        let (file, address) =
            found.map_or((own.file, own.address), |(file, address)| (file.clone(), address));
        Some(TracedFunction {
            file,
            address,
            name: Some(perftap_binary::names::spell_import(symbol)),
        })
    }
}

fn module_name(file: &CodeFile) -> String {
    file.location.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn skipped(file: &CodeFile, function: String, reason: &str) -> Skipped {
    Skipped { module: module_name(file), function, reason: reason.into() }
}
