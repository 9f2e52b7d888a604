//! Places the probes in each function, and adds its trampolines to the plan.

use perftap_binary::names::Names;
use rustc_hash::{FxHashMap, FxHashSet};

use super::hooks::Hooks;
use super::roles::{Role, Roles, has_suffix};
use super::{Plan, PlanInput, Site, display_name};
use crate::arch::{Body, Flow, Jumps, Probes, choose_patch_sites};
use crate::patch::{Callee, CodeScan, SkipReason};
use crate::trace::sites::{EXIT, RETURN_POINT, SiteInfo, function_id};

pub(super) struct Planner<'a> {
    pub input: &'a PlanInput<'a>,
    pub names: &'a Names,
    pub code_scan: CodeScan<'a>,
    pub roles: Roles,
    pub hooks: Hooks,
    pub jumps: Jumps<'a>,
    /// The functions that other files can call, if it is a library.
    pub exported: FxHashSet<u64>,
    /// The site for each slot.
    pub imports: FxHashMap<u64, Option<u32>>,
    pub plan: Plan,
}

impl Planner<'_> {
    /// Works from the last function to the first, as `Jumps` requires.
    pub fn run(mut self) -> Plan {
        for (index, skip_reason) in std::mem::take(&mut self.roles.skip_reasons).into_iter().rev() {
            self.skip(index, skip_reason);
        }
        for index in (0..self.code_scan.routines.len()).rev() {
            let hook = self.hooks.hooks.get(&self.code_scan.routines[index].extent.start).copied();
            self.patch(index, hook);
        }
        self.plan
    }

    fn patch(&mut self, index: usize, hook: Option<u32>) {
        let role = self.roles.roles[index];
        let mut callees = self.code_scan.summaries[index].callees.iter();
        let is_detoured =
            self.hooks.detours.contains_key(&self.code_scan.routines[index].extent.start);
        if role == Role::Untraced
            && hook.is_none()
            && !is_detoured
            && !callees.any(|&it| self.roles.may_miss_exit[it as usize])
        {
            return;
        }
        if let Err(skip_reason) = self.try_patch(index, role, hook) {
            if role == Role::Function || is_detoured {
                self.skip(index, skip_reason);
            }
            if role != Role::Untraced {
                // A smaller patch may still fit. If it does not, the function stays as it is.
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
        probes[0].detour =
            self.hooks.detours.get(&self.code_scan.routines[index].extent.start).copied();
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
                may_tail_call: self.roles.may_miss_exit[index],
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
                Callee::Routine(callee) => self.roles.may_miss_exit[callee],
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
        let is_excluded = !self.input.selection.exclude.is_empty()
            && self.input.selection.excludes_import("", &self.names.display_name(symbol));
        let site = (!is_excluded).then(|| self.next_site());
        if site.is_some() {
            let function_id = function_id(&String::from_utf8_lossy(symbol), slot);
            let site_info = SiteInfo { function_id, is_import: true, ..SiteInfo::default() };
            self.plan.sites.push(Site { site_info, address: slot, import: Some(symbol.into()) });
        }
        *self.imports.entry(slot).or_insert(site)
    }

    fn next_site(&self) -> u32 {
        self.input.first_site + self.plan.sites.len() as u32
    }

    fn skip(&mut self, index: usize, skip_reason: SkipReason) {
        self.plan.skipped.push((
            display_name(self.names, &self.code_scan.routines[index]),
            skip_reason.message(),
        ));
    }
}
