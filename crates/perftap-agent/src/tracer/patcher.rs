//! Patches processes, and knows where each plan has been applied.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use perftap_binary::names::{Names, Search};
use perftap_collect::proc::{self, MapsEntry, Status};
use perftap_sys::clock;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

use super::drain::Drain;
use super::findings::{Findings, Sites};
use super::modules::{Module, Modules};
use super::plans::{Plans, Process};
use crate::budget::{Budget, Need};
use crate::heap::{Loaded, has_own_operators};
use crate::inject::{self, AddressSpace, Agent, Memory, Placement, Stopped, TableSizes};
use crate::trace::Selection;

/// A module with its patches.
#[derive(Clone)]
struct Patched {
    module: Module,
    sites: Arc<Sites>,
    placement: Placement,
}

/// What has been done in any process of a family.
struct FamilyPatches {
    selection: Selection,
    patched: Vec<Patched>,
}

/// What is to be done in a process.
pub(super) struct Pending {
    modules: Vec<Module>,
    patched: Vec<Patched>,
    space: Option<AddressSpace>,
}

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.patched.is_empty()
    }

    fn cost(&self) -> u64 {
        self.patched.iter().map(|it| it.placement.cost).sum()
    }

    fn may_lock_all(&self) -> bool {
        may_lock_all(&self.modules)
    }
}

fn may_lock_all(modules: &[Module]) -> bool {
    modules.iter().any(|it| it.traits.may_lock_all)
}

/// Whether stubs may go above the heap. Only a program at a low address needs that. It must cope with
/// a failure of `brk`, and must not have mapped anything in the low 2 GiB, as `MAP_32BIT` does.
fn may_limit_heap(modules: &[Module], maps: &[MapsEntry]) -> bool {
    const LOW: u64 = 1 << 31;
    let Some(main) = modules.iter().find(|it| it.is_main && it.span.end < LOW) else {
        return false;
    };
    let is_usual = |it: &MapsEntry| {
        it.start >= LOW
            || it.start < main.span.end && it.end > main.span.start
            || it.path.as_os_str() == "[heap]"
            || inject::is_agents(it)
    };
    modules.iter().all(|it| !it.traits.may_need_brk) && maps.iter().all(is_usual)
}

/// How far a detach has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restored {
    Wholly,
    /// A thread is in our code, so the detours that let unwinders through that are still there.
    NotYet,
    /// They stay.
    ExceptUnwinder,
}

pub(super) struct Patcher {
    reads_heap: bool,
    drain: Arc<Mutex<Drain>>,
    findings: Arc<Mutex<Findings>>,
    modules: Modules,
    plans: Plans,
    budget: Budget,
    /// By the inode of the shared memory.
    families: FxHashMap<u64, FamilyPatches>,
}

impl Patcher {
    pub fn new(drain: Arc<Mutex<Drain>>, findings: Arc<Mutex<Findings>>, search: Search) -> Self {
        let (modules, (budget, families)) = (Modules::new(search), Default::default());
        let reads_heap = lock(&drain).sampling.is_some();
        let plans = Plans::new(drain.clone(), findings.clone(), reads_heap);
        Self { reads_heap, drain, findings, modules, plans, budget, families }
    }

    /// The agent of a process, if it is one of ours, and what that traces.
    pub fn family_of(&self, pid: u32) -> Option<(Agent, Memory, &Selection)> {
        let (agent, memory) = Agent::of(pid)?;
        let is_alive = lock(&self.drain).families.contains_key(&agent.inode);
        Some((agent, memory, &self.families.get(&agent.inode).filter(|_| is_alive)?.selection))
    }

    /// Plans the patches that a process lacks. This is the slow part, and needs no stop.
    pub fn prepare(
        &mut self,
        pid: u32,
        selection: &Selection,
        is_at_exec: bool,
    ) -> Result<Pending> {
        let maps = proc::maps(pid);
        let modules = self.modules.of(pid, &maps)?;
        let tid = inject::live_thread(pid)?;
        let memory = Memory::open(tid).context(inject::NO_RIGHTS)?;
        let shared = inject::shared_code(tid)?;
        let agent = Agent::find(&maps, &memory);
        let read_space = || {
            let allowance =
                self.budget.open_account(pid, may_lock_all(&modules)).allowance(Need::Required);
            AddressSpace::read(pid, &maps, agent.map(|it| (it, &memory)), allowance / 2)
        };
        let may_limit_heap = may_limit_heap(&modules, &maps);
        let mut process =
            Process { selection, is_at_exec, may_limit_heap, space: None, read_space: &read_space };
        let is_alive = |it: &Agent| lock(&self.drain).families.contains_key(&it.inode);
        let known = agent.filter(is_alive).and_then(|it| self.families.get(&it.inode));
        let mut patched = Vec::new();
        for module in &modules {
            let is_there = |it: &&Patched| {
                it.module.is(module) && inject::is_applied(&memory, &it.placement.linked(), &shared)
            };
            let sites = match known.and_then(|it| it.patched.iter().find(is_there)) {
                Some(there) => there.sites.clone(),
                None => {
                    let (sites, placement) = self.plans.place(module, &mut process)?;
                    patched.extend(placement.map(|placement| Patched {
                        module: module.clone(),
                        sites: sites.clone(),
                        placement,
                    }));
                    sites
                }
            };
            self.plans.add_neighbours(&sites, &modules, selection);
        }
        let space = process.space;
        agent.inspect(|&agent| self.announce(agent, &modules));
        Ok(Pending { modules, patched, space })
    }

    /// Gives a process an agent and its patches, and makes it the first of a family.
    pub fn install(
        &mut self,
        stopped: &mut Stopped,
        selection: &Selection,
        is_mute: bool,
    ) -> Result<()> {
        let pid = stopped.pid;
        let old = Agent::find(&proc::maps(pid), &stopped.memory);
        if let Some(owner) = old.and_then(|it| it.owner(&stopped.memory)) {
            bail!("the perftap with pid {owner} is tracing it; detach that first");
        }
        let pending = self.prepare(pid, selection, stopped.is_at_exec())?;
        inject::check_process(stopped, self.reads_heap)?;
        let mut account = self.budget.open_account(pid, pending.may_lock_all());
        let status = Status::read(stopped.tid()).context("it has exited")?;
        let (threads, resident) =
            (status.field("Threads").and_then(|it| it.parse().ok()), status.bytes("VmRSS"));
        let interval = lock(&self.drain).sampling.as_ref().map(|it| it.interval_of(pid));
        let sizes = TableSizes::new(
            threads.unwrap_or(1),
            resident.unwrap_or(0),
            interval,
            account.allowance(Need::Optional),
        );
        account.charge(pid, sizes.total() + pending.cost(), Need::Required)?;

        if let Some(old) = old {
            let may_throw = || pending.modules.iter().any(|it| has_own_operators(&it.image));
            old.keep_what_is_needed(
                &stopped.memory,
                old.occupancy(stopped, &proc::maps(pid)),
                may_throw,
            )?;
            inject::restore(stopped, old, false, None)?;
        }
        let (agent, shared) = Agent::install(stopped, old, sizes, self.reads_heap)?;
        shared.mute(is_mute);
        let mut drain = lock(&self.drain);
        drain.add(shared, account, pid, clock::now());
        self.families.retain(|inode, _| drain.families.contains_key(inode));
        drop(drain);
        self.announce(agent, &pending.modules);
        self.families.insert(
            agent.inode,
            FamilyPatches { selection: selection.clone(), patched: Vec::new() },
        );
        self.apply(stopped, agent, pending).inspect_err(|_| {
            inject::restore(stopped, agent, false, None).ok();
            lock(&self.drain).leave(pid, u64::MAX);
        })
    }

    /// Patches the libraries that a member of a family has loaded. An attach also brings back one that
    /// has been detached.
    pub fn update(&mut self, stopped: &mut Stopped, is_attach: bool) -> Result<()> {
        inject::check_process(stopped, self.reads_heap)?;
        let (agent, _, selection) =
            self.family_of(stopped.pid).context("it runs another program")?;
        let pending = self.prepare(stopped.pid, &selection.clone(), false)?;
        let mut drain = lock(&self.drain);
        let account = drain.families.get_mut(&agent.inode).context("it has left")?.pool.account();
        account.may_lock_all |= pending.may_lock_all();
        account.charge(stopped.pid, pending.cost(), Need::Required)?;
        drop(drain);
        self.apply(stopped, agent, pending)?;
        if is_attach { agent.enable(&stopped.memory) } else { Ok(()) }
    }

    /// Tells the reader of a family's heap what code its stacks may lead through.
    fn announce(&self, agent: Agent, modules: &[Module]) {
        let loaded =
            |it: &Module| Loaded { image: it.image.clone(), bias: it.bias, span: it.span.clone() };
        if let Some(family) = lock(&self.drain).families.get_mut(&agent.inode)
            && let Some(heap) = &mut family.heap
        {
            heap.load(&family.shared, modules.iter().map(loaded));
        }
    }

    fn apply(
        &mut self,
        stopped: &mut Stopped,
        agent: Agent,
        Pending { patched, space, .. }: Pending,
    ) -> Result<()> {
        let Some(space) = space else { return Ok(()) };
        let placements: Vec<Placement> = patched.iter().map(|it| it.placement.clone()).collect();
        let shared = inject::shared_code(stopped.tid())?;
        agent.map_regions(stopped, &space, &placements)?;
        let known = &mut self.families.get_mut(&agent.inode).context("it has left")?.patched;
        for new in patched {
            known.retain(|it| {
                !it.module.is(&new.module) || it.placement.region != new.placement.region
            });
            known.push(new.clone());
            let Module { file, image, .. } = &new.module;
            let skipped = inject::apply(stopped, image, &new.placement.linked(), &shared)?;
            let mut names = (!skipped.is_empty()).then(|| Names::quick(image.clone()));
            for (address, obstacle) in skipped {
                let name = names.as_mut().and_then(|it| it.lookup(address).pop()?.name);
                lock(&self.findings).skip(
                    file,
                    name.unwrap_or(format!("{address:#x}")),
                    obstacle.reason(),
                );
            }
        }
        Ok(())
    }

    /// Takes the patches out of a process whose agent is disabled, and gives its memory back. Unless this
    /// `is_last_try`, it stops short of that while a thread is in our code.
    pub fn restore(
        &mut self,
        stopped: &mut Stopped,
        agent: Agent,
        is_last_try: bool,
        may_run_calls: bool,
    ) -> Result<Restored> {
        let maps = proc::maps(stopped.tid());
        let occupancy = agent.occupancy(stopped, &maps);
        let mut patched = self.families.get(&agent.inode).into_iter().flat_map(|it| &it.patched);
        if is_last_try || !occupancy.is_in_agent {
            let may_throw = || patched.any(|it| has_own_operators(&it.module.image));
            agent.keep_what_is_needed(&stopped.memory, occupancy, may_throw)?;
        }
        let restored = match () {
            () if occupancy.is_in_agent && !is_last_try => Restored::NotYet,
            () if agent.needs_unwinder(&stopped.memory) => Restored::ExceptUnwinder,
            () => Restored::Wholly,
        };
        let keeps_unwinder = restored != Restored::Wholly;
        // It may have confined itself since the attach.
        let can_run_calls = may_run_calls
            && stopped.can_run_calls()
            && inject::check_process(stopped, false).is_ok();
        inject::restore(
            stopped,
            agent,
            keeps_unwinder,
            can_run_calls.then_some(&mut self.modules.files),
        )?;
        if restored == Restored::NotYet {
            return Ok(restored);
        }
        agent.set_restored(&stopped.memory)?;
        if can_run_calls {
            let is_done = !occupancy.is_in_agent && self.is_done_with_rings(agent, stopped.pid);
            // The code is as it was, so a failure here does no harm.
            agent.release_memory(stopped, &maps, is_done).ok();
        }
        Ok(restored)
    }

    /// The process is stopped, so it does not wait long for a reader that is far behind.
    fn is_done_with_rings(&self, agent: Agent, pid: u32) -> bool {
        let tries = (0..100).map(|_| {
            self.drain.try_lock().inspect_err(|_| thread::sleep(Duration::from_micros(200)))
        });
        let drain = tries.flatten().next();
        drain.is_some_and(|it| {
            it.families.get(&agent.inode).is_some_and(|it| it.is_done_with_rings(pid))
        })
    }
}
