//! Decides where the probes of one file go. The result holds for every process that has room for
//! its stubs.

use std::sync::Arc;

use anyhow::Result;
use perftap_binary::Image;
use perftap_binary::names::{FrameContext, FrameState, Names, Routine};
use perftap_format::FOLDED_SEPARATOR;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::{Body, Detour, Flow, Jumps, Probes, StubSpace, Trampolines, choose_patch_sites};
use crate::heap::Allocators;
use crate::layout::*;
use crate::patch::{Callee, CodeScan, SkipReason};
use crate::trace::Filter;
use crate::trace::Selection;
use crate::trace::sites::{EXIT, RETURN_POINT, SiteInfo, function_id};

/// A function of up to this many bytes that neither calls nor loops takes less time than its
/// probes.
const MAX_TINY_SIZE: u64 = 96;

const HOOKED: [&str; 4] = ["_dl_debug_state", "execve", "prctl", "syscall"];
const HOOKS: [u64; 4] = [HOOK_LOADED, HOOK_EXEC, HOOK_PRCTL, HOOK_SYSCALL];

/// The functions that unwinders call to find CFI.
const UNWINDER_FUNCTIONS: [&str; 2] = ["_dl_find_object", "dl_iterate_phdr"];
const UNWINDER_ROLES: [u64; 2] = [ROLE_FIND_OBJECT, ROLE_ITERATE_PHDR];

/// A function with an entry probe.
pub(super) struct Site {
    pub site_info: SiteInfo,
    /// Its address, or for an import that of its slot.
    pub address: u64,
    pub import: Option<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub trampolines: Trampolines,
    pub sites: Vec<Site>,
    /// The names of the selected functions that cannot be traced, with the reasons.
    pub skipped: Vec<(String, &'static str)>,
    /// The patterns that have matched.
    pub matched: FxHashSet<String>,
    /// What memory mode cannot see in the file.
    pub notices: Vec<String>,
}

/// The inputs for planning one file.
pub(super) struct PlanInput<'a> {
    pub image: &'a Arc<Image>,
    pub module: &'a str,
    pub is_main: bool,
    pub selection: &'a Selection,
    pub first_site: u32,
    /// Whether its allocator gets detours.
    pub records_heap: bool,
    /// Its load bias in the current process.
    pub bias: u64,
    /// Whether that process has run none of its code yet.
    pub is_at_exec: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Untraced,
    Function,
    /// A cold part of a traced function, which that function jumps to.
    ColdPart,
}

impl Plan {
    /// `stub_space` is called with a generous estimate of the region's size.
    pub fn new(
        input: &PlanInput,
        stub_space: impl FnOnce(u64) -> Result<StubSpace>,
    ) -> Result<Self> {
        let &PlanInput {
            image,
            module,
            is_main,
            selection,
            first_site,
            records_heap,
            bias,
            is_at_exec,
        } = input;
        let filter = selection.for_module(module, is_main);
        if is_main || !filter.is_empty() && filter.needs_names() {
            image.download_symbols();
        }
        let hooks = image.functions_named(&HOOKED).into_iter();
        let hooks: FxHashMap<u64, u32> =
            hooks.map(|(it, address)| (address, HOOKS[it] as u32)).collect();
        // glibc's loader runs in the middle of calls, and before the final thread pointer is set.
        let is_selected = !filter.is_empty() && (is_main || !module.starts_with("ld-linux"));
        let Allocators { mut detours, may_be_inlined } =
            match records_heap && !module.starts_with("ld-linux") {
                true => Allocators::find(image),
                false => Allocators::default(),
            };
        for (index, address) in image.functions_named(&UNWINDER_FUNCTIONS) {
            detours.insert(address, Detour { signature: [UNWINDER_ROLES[index] as u8, 0, 0, 0] });
        }
        let is_hooked = !hooks.is_empty() || !detours.is_empty();
        let mut plan = Self::default();
        plan.notices.extend(may_be_inlined.then(|| {
            format!(
                "{module} has a global allocator written in Rust. Where the compiler has inlined \
                 it, allocations are unseen, and freed blocks seem to be alive. `#[inline(never)]` \
                 on its methods makes every call visible."
            )
        }));
        plan.notices.extend((records_heap && image.is_go()).then(|| {
            format!(
                "The Go heap of {module} is unseen: the figures hold only what its C code takes \
                 from `malloc` and `mmap`."
            )
        }));
        if !is_selected && !is_hooked {
            return Ok(plan);
        }
        let names = Names::symbols_only(image.clone());
        let routines = names.routines();
        let name = |it: &Routine| {
            if filter.needs_names() { names.names_and_aliases_of(it) } else { Vec::new() }
        };
        let demangled: Vec<Vec<String>> =
            routines.iter().filter(|_| is_selected).map(name).collect();
        let matched =
            demangled.iter().flat_map(|name| filter.matching(name)).collect::<FxHashSet<_>>();
        plan.matched = matched.into_iter().map(String::from).collect();
        if plan.matched.is_empty() && !is_hooked {
            return Ok(plan);
        }
        if let Some(reason) = module_skip_reason(image) {
            plan.skipped
                .extend((!plan.matched.is_empty()).then(|| ("[every function]".into(), reason)));
            return Ok(plan);
        }
        let code_size: u64 = image.code_ranges().iter().map(|it| it.end - it.start).sum();
        let region_size = if plan.matched.is_empty() {
            64 << 10
        } else {
            code_size.saturating_mul(8).min(1 << 29)
        };
        let jumps = Jumps::new(image, bias, stub_space(region_size)?, is_at_exec);
        let slots = image.got_entries();
        let code_scan = CodeScan::new(image, &names, routines, &slots);
        let roles = vec![Role::Untraced; code_scan.routines.len()];
        let (imports, may_miss_exit) = Default::default();
        let mut planner = Planner {
            code_scan,
            names: &names,
            selection,
            first_site,
            roles,
            may_miss_exit,
            imports,
            detours,
            jumps,
            exported: if is_main {
                FxHashSet::default()
            } else {
                image.exports().into_iter().map(|it| it.1).collect()
            },
            plan,
        };
        planner.assign_roles(&filter, &demangled);
        for index in (0..planner.roles.len()).rev() {
            planner
                .patch(index, hooks.get(&planner.code_scan.routines[index].extent.start).copied());
        }
        Ok(planner.plan)
    }
}

/// The names of a program's functions that a selection traces.
pub fn list_functions(image: Image, selection: &Selection) -> Result<Vec<String>> {
    crate::inject::check_program(&image)?;
    let image = Arc::new(image);
    // Programs marked by `vsinstr` join a session before they run, so all memory is free for stubs.
    let bias = 1 << 40;
    let space = StubSpace {
        free: std::iter::once(0..bias).collect(),
        max_pages: usize::MAX,
        ..StubSpace::default()
    };
    let (module, is_main, first_site, records_heap, is_at_exec) = ("", true, 0, false, false);
    let input = PlanInput {
        image: &image,
        module,
        is_main,
        selection,
        first_site,
        records_heap,
        bias,
        is_at_exec,
    };
    let plan = Plan::new(&input, |_| Ok(space))?;
    let names = Names::symbols_only(image);
    let traced: FxHashSet<u64> = plan.sites.iter().map(|site| site.address).collect();
    let routines = names.routines().into_iter().filter(|it| traced.contains(&it.extent.start));
    Ok(routines.map(|routine| display_name(&names, &routine)).collect())
}

fn display_name(names: &Names, routine: &Routine) -> String {
    match routine.symbol {
        [] => format!("{:#x}", routine.extent.start),
        _ => names.names_of(routine).join(FOLDED_SEPARATOR),
    }
}

fn module_skip_reason(image: &Image) -> Option<&'static str> {
    match () {
        () if image.is_go() => Some("Go's runtime moves stacks and must know all code"),
        () if image.has_text_relocations() => Some("the loader writes into its code"),
        () if !image.functions_named(&["__morestack"]).is_empty() => Some("it has split stacks"),
        () => None,
    }
}

struct Planner<'a> {
    code_scan: CodeScan<'a>,
    names: &'a Names,
    selection: &'a Selection,
    first_site: u32,
    roles: Vec<Role>,
    /// Whether a function may end without hitting an exit probe, so that its callers need a probe.
    may_miss_exit: Vec<bool>,
    /// The site for each slot.
    imports: FxHashMap<u64, Option<u32>>,
    detours: FxHashMap<u64, Detour>,
    jumps: Jumps<'a>,
    /// The functions that other files can call, if it is a library.
    exported: FxHashSet<u64>,
    plan: Plan,
}

impl Planner<'_> {
    fn assign_roles(&mut self, filter: &Filter, demangled: &[Vec<String>]) {
        let CodeScan { image, routines, summaries, .. } = &self.code_scan;
        let mut context = FrameContext::default();
        let states: Vec<_> = routines[..demangled.len()]
            .iter()
            .map(|it| image.frame_state(it.extent.start, &mut context))
            .collect();
        let has_cfi = states.iter().flatten().count() * 2 > states.len();
        let is_cold_part = |index: usize| {
            states[index] == Some(FrameState::Other) || has_suffix(&routines[index], b".cold")
        };
        self.may_miss_exit = vec![false; routines.len()];
        let mut skip_reasons = Vec::new();
        for (index, name) in demangled.iter().enumerate() {
            let (routine, summary) = (&routines[index], &summaries[index]);
            let is_leaf =
                !summary.may_take_long && !summary.has_indirect_jump && summary.exits.is_empty();
            if !filter.selects(
                name,
                is_leaf && routine.extent.end - routine.extent.start <= MAX_TINY_SIZE,
            ) {
                continue;
            } else if is_cold_part(index) {
                let is_own_function =
                    !matches!(routine.symbol, b"" | b"_start") && !has_suffix(routine, b".cold");
                skip_reasons.extend(is_own_function.then_some((index, SkipReason::NotCalled)));
            } else if states[index].is_none() && has_cfi {
                skip_reasons.push((index, SkipReason::NoFde));
            } else if routine.stem().ends_with("able_asynccancel") {
                skip_reasons.push((index, SkipReason::Cancellation));
            } else {
                self.roles[index] = Role::Function;
                self.may_miss_exit[index] = summary.has_indirect_jump;
                for target in summary.exits.iter().map(|&exit| self.code_scan.routine_at(exit)) {
                    let cold_part = target.filter(|&it| is_cold_part(it));
                    cold_part.inspect(|&cold_part| self.roles[cold_part] = Role::ColdPart);
                    self.may_miss_exit[index] |=
                        cold_part.map(|it| &summaries[it]).is_none_or(|cold_part| {
                            let comes_back =
                                cold_part.exits.iter().all(|it| routine.extent.contains(it));
                            cold_part.returns || cold_part.has_indirect_jump || !comes_back
                        });
                }
            }
        }
        skip_reasons
            .into_iter()
            .rev()
            .for_each(|(index, skip_reason)| self.skip(index, skip_reason));
    }

    fn patch(&mut self, index: usize, hook: Option<u32>) {
        let role = self.roles[index];
        let mut callees = self.code_scan.summaries[index].callees.iter();
        let is_detoured = self.detours.contains_key(&self.code_scan.routines[index].extent.start);
        if role == Role::Untraced
            && hook.is_none()
            && !is_detoured
            && !callees.any(|&it| self.may_miss_exit[it as usize])
        {
            return;
        }
        if let Err(skip_reason) = self.try_patch(index, role, hook) {
            if role == Role::Function || is_detoured {
                self.skip(index, skip_reason);
            }
            if role != Role::Untraced {
                self.try_patch(index, Role::Untraced, hook).ok();
            }
        }
    }

    fn try_patch(&mut self, index: usize, role: Role, hook: Option<u32>) -> Result<(), SkipReason> {
        let (body, pads) = self.code_scan.body(index)?;
        let next = self.code_scan.routines.get(index + 1).map_or(u64::MAX, |it| it.extent.start);
        self.jumps.start_function(next, self.exported.contains(&next));
        let mut probes = self.probes_of_calls(index, &body, role);
        if role != Role::Untraced {
            pads.into_iter().for_each(|pad| probes[pad].on_entry = Some(RETURN_POINT));
            let returns =
                probes.iter_mut().zip(&body.instructions).filter(|(_, it)| it.flow == Flow::Return);
            returns.for_each(|(probes, _)| probes.on_transfer = Some(EXIT));
        }
        probes[0].hook = hook;
        probes[0].detour = self.detours.get(&self.code_scan.routines[index].extent.start).copied();
        probes[0].on_entry = (role == Role::Function).then(|| self.next_site());
        let dead = probes.iter_mut().zip(&body.is_reachable).filter(|(_, reached)| !**reached);
        dead.for_each(|(probes, _)| *probes = Probes::default());

        let patch_sites =
            choose_patch_sites(&body, &mut probes, role == Role::Function, &mut self.jumps);
        let patch_sites = patch_sites.ok_or(SkipReason::NoRoom)?;
        if patch_sites.is_copied.contains(&true) {
            self.plan.trampolines.add(&body, &probes, &patch_sites);
        }
        let is_missed =
            |(probes, copied): (&Probes, &bool)| probes.on_transfer > Some(RETURN_POINT) && !copied;
        if probes.iter().zip(&patch_sites.is_copied).any(is_missed) {
            self.skip(index, SkipReason::NoRoomAtCall);
        }
        if role == Role::Function {
            let routine = &self.code_scan.routines[index];
            let site_info = SiteInfo {
                function_id: function_id(routine.stem(), routine.extent.start),
                may_tail_call: self.may_miss_exit[index],
                is_split_part: has_suffix(routine, b".part"),
                ..SiteInfo::default()
            };
            self.plan.sites.push(Site { site_info, address: routine.extent.start, import: None });
        }
        Ok(())
    }

    /// Adds probes around calls into other files, and after calls whose exit may be missed.
    fn probes_of_calls(&mut self, index: usize, body: &Body, role: Role) -> Vec<Probes> {
        let extent = self.code_scan.routines[index].extent.clone();
        let mut probes = vec![Probes::default(); body.instructions.len()];
        for (at, it) in body.instructions.iter().enumerate() {
            let leaves = matches!(it.flow, Flow::JumpViaSlot(_))
                || it.destination().is_some_and(|target| !extent.contains(&target));
            if !it.is_call() && !leaves {
                continue;
            }
            let callee = self.code_scan.callee(it.flow);
            if let (Callee::Import(slot, symbol), Role::Function | Role::ColdPart) = (callee, role)
                && let Some(site) = self.import_site(slot, symbol)
            {
                probes[at].on_transfer = Some(site);
            }
            let may_miss_callee_exit = match callee {
                Callee::Routine(callee) => self.may_miss_exit[callee],
                _ => role != Role::Untraced,
            };
            if it.is_call() && may_miss_callee_exit && it.end() < extent.end {
                probes[at + 1].on_entry = Some(RETURN_POINT);
            }
        }
        probes
    }

    fn import_site(&mut self, slot: u64, symbol: &[u8]) -> Option<u32> {
        if let Some(&known) = self.imports.get(&slot) {
            return known;
        }
        let is_excluded = !self.selection.exclude.is_empty()
            && self.selection.excludes_import("", &self.names.display_name(symbol));
        let site = (!is_excluded).then(|| self.next_site());
        if site.is_some() {
            let function_id = function_id(&String::from_utf8_lossy(symbol), slot);
            let site_info = SiteInfo { function_id, is_import: true, ..SiteInfo::default() };
            self.plan.sites.push(Site { site_info, address: slot, import: Some(symbol.into()) });
        }
        *self.imports.entry(slot).or_insert(site)
    }

    fn next_site(&self) -> u32 {
        self.first_site + self.plan.sites.len() as u32
    }

    fn skip(&mut self, index: usize, skip_reason: SkipReason) {
        self.plan.skipped.push((
            display_name(self.names, &self.code_scan.routines[index]),
            skip_reason.message(),
        ));
    }
}

fn has_suffix(routine: &Routine, suffix: &[u8]) -> bool {
    routine.symbol[routine.stem().len()..].windows(suffix.len()).any(|it| it == suffix)
}
