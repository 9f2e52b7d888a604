//! Patches processes, and tracks where each plan has been applied.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use perftap_binary::names::{Names, Search};
use perftap_proc::Status;
use perftap_runtimes::Interpreter;
use perftap_sys::log::LogError;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;
use tracing::{info, warn};

use super::assemblies::{self, ProfilerRequests};
use super::drain::Drain;
use super::interpreters::{Interpreters, LoadedInterpreter};
use super::modules::{Module, Modules, may_limit_heap, may_mlockall};
use super::plan_cache::{PlanCache, Process};
use super::site_table::{SiteTable, Sites};
use crate::budget::{Budget, Priority};
use crate::heap::{MappedImage, has_own_operators};
use crate::inject::{self, AddressSpace, Agent, Memory, Placement, StoppedProcess, TableSizes};
use crate::trace::Selection;

/// A module with its patches.
#[derive(Clone)]
struct PatchedModule {
    module: Module,
    sites: Arc<Sites>,
    placement: Placement,
}

/// The patches applied in any process of a fork group.
struct GroupPatches {
    selection: Selection,
    patched: Vec<PatchedModule>,
}

/// The patches that a process still needs.
pub(super) struct PendingPatches {
    modules: Vec<Module>,
    patched: Vec<PatchedModule>,
    space: Option<AddressSpace>,
    interpreter: Option<LoadedInterpreter>,
    has_tables_to_hook: bool,
}

impl PendingPatches {
    pub fn is_empty(&self) -> bool {
        self.patched.is_empty() && !self.has_tables_to_hook
    }

    fn cost(&self) -> u64 {
        self.patched.iter().map(|it| it.placement.cost).sum()
    }

    fn may_mlockall(&self) -> bool {
        may_mlockall(&self.modules)
    }
}

/// How far a detach has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnpatchStatus {
    Fully,
    /// A thread is in our code, so the detours that unwinders need for it are still in place.
    Partly,
    /// Those detours stay permanently.
    ExceptUnwinder,
}

pub(super) struct Patcher {
    records_heap: bool,
    drain: Arc<Mutex<Drain>>,
    site_table: Arc<Mutex<SiteTable>>,
    modules: Modules,
    interpreters: Interpreters,
    assemblies: ProfilerRequests,
    plan_cache: PlanCache,
    budget: Budget,
    /// By the inode of the shared memory.
    fork_groups: FxHashMap<u64, GroupPatches>,
}

impl Patcher {
    pub fn new(
        drain: Arc<Mutex<Drain>>,
        site_table: Arc<Mutex<SiteTable>>,
        search: Search,
    ) -> Self {
        let (modules, (budget, fork_groups)) = (Modules::new(search), Default::default());
        let records_heap = lock(&drain).sampling.is_some();
        let plan_cache = PlanCache::new(drain.clone(), site_table.clone(), records_heap);
        let interpreters = Interpreters::new(drain.clone());
        Self {
            assemblies: ProfilerRequests::new(drain.clone(), site_table.clone()),
            records_heap,
            drain,
            site_table,
            modules,
            interpreters,
            plan_cache,
            budget,
            fork_groups,
        }
    }

    /// The agent of a process, if it is one of ours, and its function selection.
    pub fn fork_group_of(&self, pid: u32) -> Result<Option<(Agent, Memory, &Selection)>> {
        let Some((agent, memory)) = Agent::of(pid)? else { return Ok(None) };
        let is_alive = lock(&self.drain).fork_groups.contains_key(&agent.inode);
        let group = self.fork_groups.get(&agent.inode).filter(|_| is_alive);
        Ok(group.map(|it| (agent, memory, &it.selection)))
    }

    /// Plans the patches that a process lacks. This is the slow part, and needs no stop.
    pub fn prepare(
        &mut self,
        pid: u32,
        selection: &Selection,
        is_at_exec: bool,
    ) -> Result<PendingPatches> {
        let maps = inject::read_maps(pid)?;
        let modules = self.modules.of(pid, &maps)?;
        let is_dotnet = !self.records_heap && modules.iter().any(|it| it.flags.is_dotnet_host);
        let of_native_libraries = is_dotnet.then(|| selection.of_native_libraries());
        let selection = of_native_libraries.as_ref().unwrap_or(selection);
        let tid = inject::live_thread(pid)?;
        let memory = Memory::open(tid).context(inject::PTRACE_DENIED)?;
        let shared = inject::shared_code(tid)?;
        let agent = Agent::find(&maps, &memory);
        let read_space = || {
            let allowance =
                self.budget.open_account(pid, may_mlockall(&modules)).allowance(Priority::Required);
            AddressSpace::read(pid, &maps, agent.map(|it| (it, &memory)), allowance / 2)
        };
        let may_limit_heap = may_limit_heap(&modules, &maps);
        let mut process =
            Process { selection, is_at_exec, may_limit_heap, space: None, read_space: &read_space };
        let is_alive = |it: &Agent| lock(&self.drain).fork_groups.contains_key(&it.inode);
        let known = agent.filter(is_alive).and_then(|it| self.fork_groups.get(&it.inode));
        let mut patched = Vec::new();
        for module in &modules {
            let is_there = |it: &&PatchedModule| {
                it.module.is(module) && inject::is_applied(&memory, &it.placement.linked(), &shared)
            };
            let sites = match known.and_then(|it| it.patched.iter().find(is_there)) {
                Some(there) => there.sites.clone(),
                None => {
                    let (sites, placement) = self.plan_cache.place(module, &mut process)?;
                    patched.extend(placement.map(|placement| PatchedModule {
                        module: module.clone(),
                        sites: sites.clone(),
                        placement,
                    }));
                    sites
                }
            };
            self.plan_cache.add_import_candidates(&sites, &modules, selection);
        }
        let space = process.space;
        agent.inspect(|&agent| self.add_to_unwinder(agent, &modules));
        if let Some(agent) = agent.filter(|it| !self.records_heap && is_alive(it)) {
            assemblies::link(&modules, agent, &memory)?;
        }
        let interpreter = self.records_heap.then(|| self.interpreters.find(&modules)).flatten();
        let mut has_tables_to_hook = false;
        if let Some((interpreter, agent)) = interpreter.as_ref().zip(agent.filter(is_alive)) {
            interpreter.send_chain(agent, &memory);
            has_tables_to_hook = interpreter.tables_to_hook(agent, &memory).is_some();
        }
        Ok(PendingPatches { modules, patched, space, interpreter, has_tables_to_hook })
    }

    /// Injects the agent and its patches, and starts a new fork group with this process.
    pub fn install(
        &mut self,
        stopped: &mut StoppedProcess,
        selection: &Selection,
        is_paused: bool,
    ) -> Result<()> {
        let pid = stopped.pid;
        self.report_side_effect(stopped);
        let old = Agent::find(&inject::read_maps(pid)?, &stopped.memory);
        if let Some(owner) = old.and_then(|it| it.owner(&stopped.memory)) {
            bail!("the perftap with pid {owner} is tracing it; detach that first");
        }
        let pending = self.prepare(pid, selection, stopped.is_at_exec())?;
        inject::check_process(stopped, self.records_heap)?;
        let mut account = self.budget.open_account(pid, pending.may_mlockall());
        let status = Status::read(stopped.tid()).context("it has exited")?;
        let (threads, resident) =
            (status.field("Threads").and_then(|it| it.parse().ok()), status.bytes("VmRSS"));
        let is_interpreter = pending.modules.iter().any(|it| Interpreter::is_in(&it.file));
        let interval =
            lock(&self.drain).sampling.as_ref().map(|it| it.interval_of(pid, is_interpreter));
        let sizes = TableSizes::new(
            threads.unwrap_or(1),
            resident.unwrap_or(0),
            interval,
            account.allowance(Priority::Optional),
        );
        account.charge(pid, sizes.total() + pending.cost(), Priority::Required)?;

        if let Some(old) = old {
            let may_throw = || pending.modules.iter().any(|it| has_own_operators(&it.image));
            old.pin_resources_in_use(
                &stopped.memory,
                old.thread_locations(stopped, &inject::read_maps(pid)?),
                may_throw,
            )?;
            inject::restore(stopped, old, false, None)?;
        }
        let memory = stopped.memory.try_clone().context("cannot open one more file")?;
        let (agent, shared) = Agent::install(stopped, old, sizes, self.records_heap)?;
        info!(pid, modules = pending.patched.len(), "injected the agent");
        shared.set_paused(is_paused);
        let mut drain = lock(&self.drain);
        drain.add(shared, account, pid, (agent, memory), interval);
        self.fork_groups.retain(|inode, _| drain.fork_groups.contains_key(inode));
        drop(drain);
        self.add_to_unwinder(agent, &pending.modules);
        self.fork_groups.insert(
            agent.inode,
            GroupPatches { selection: selection.clone(), patched: Vec::new() },
        );
        self.apply(stopped, agent, pending).map_err(|error| {
            let restored = inject::restore(stopped, agent, false, None);
            lock(&self.drain).leave(pid, u64::MAX);
            match restored {
                Ok(()) => error,
                Err(cause) => {
                    anyhow!("{error:#}; it keeps some probes, which record nothing: {cause:#}")
                }
            }
        })
    }

    /// Patches the libraries that a group member has loaded. With `is_attach`, it also re-enables a
    /// member that was detached.
    pub fn update(&mut self, stopped: &mut StoppedProcess, is_attach: bool) -> Result<()> {
        self.report_side_effect(stopped);
        inject::check_process(stopped, self.records_heap)?;
        let (agent, _, selection) =
            self.fork_group_of(stopped.pid)?.context("it runs another program")?;
        let pending = self.prepare(stopped.pid, &selection.clone(), false)?;
        let mut drain = lock(&self.drain);
        let account = drain
            .fork_groups
            .get_mut(&agent.inode)
            .context("it is no longer traced")?
            .pool
            .account();
        account.may_mlockall |= pending.may_mlockall();
        account.charge(stopped.pid, pending.cost(), Priority::Required)?;
        drop(drain);
        self.apply(stopped, agent, pending)?;
        if is_attach { agent.enable(&stopped.memory) } else { Ok(()) }
    }

    /// Answers the request of a .NET profiler library at this address.
    pub fn answer_profiler(&mut self, pid: u32, request: u64) -> Result<()> {
        let (_, memory, selection) = self.fork_group_of(pid)?.context("it has exited")?;
        let selection = selection.clone();
        self.assemblies.answer((pid, request), &memory, &selection, &mut self.plan_cache)
    }

    fn report_side_effect(&self, stopped: &mut StoppedProcess) {
        if let Some(effect) = stopped.side_effect.take() {
            lock(&self.drain).notices.push(format!("Pid {} {effect}.", stopped.pid));
        }
    }

    /// Registers the modules with the group's heap unwinder.
    fn add_to_unwinder(&self, agent: Agent, modules: &[Module]) {
        let loaded = |it: &Module| MappedImage {
            image: it.image.clone(),
            bias: it.bias,
            span: it.span.clone(),
        };
        if let Some(fork_group) = lock(&self.drain).fork_groups.get_mut(&agent.inode)
            && let Some(heap) = &mut fork_group.heap
        {
            heap.load(&fork_group.shared, modules.iter().map(loaded));
        }
    }

    fn apply(
        &mut self,
        stopped: &mut StoppedProcess,
        agent: Agent,
        PendingPatches { patched, space, interpreter, .. }: PendingPatches,
    ) -> Result<()> {
        interpreter.map_or(Ok(()), |it| it.hook(agent, &stopped.memory))?;
        let Some(space) = space else { return Ok(()) };
        let placements: Vec<Placement> = patched.iter().map(|it| it.placement.clone()).collect();
        let shared = inject::shared_code(stopped.tid())?;
        agent.map_regions(stopped, &space, &placements)?;
        let known =
            &mut self.fork_groups.get_mut(&agent.inode).context("it is no longer traced")?.patched;
        for new in patched {
            known.retain(|it| {
                !it.module.is(&new.module) || it.placement.region != new.placement.region
            });
            known.push(new.clone());
            let Module { file, image, .. } = &new.module;
            let skipped = inject::apply(stopped, image, &new.placement.linked(), &shared)?;
            let mut names = (!skipped.is_empty()).then(|| Names::symbols_only(image.clone()));
            for (address, skip_reason) in skipped {
                let name = names.as_mut().and_then(|it| it.lookup(address).pop()?.name);
                lock(&self.site_table).skip(
                    file,
                    name.unwrap_or(format!("{address:#x}")),
                    skip_reason.message(),
                );
            }
        }
        Ok(())
    }

    /// Removes the patches from a process whose agent is disabled, and releases its memory. Unless
    /// `is_last_try`, it stops partway while a thread is in our code.
    pub fn restore(
        &mut self,
        stopped: &mut StoppedProcess,
        agent: Agent,
        is_last_try: bool,
        may_run_syscalls: bool,
    ) -> Result<UnpatchStatus> {
        self.report_side_effect(stopped);
        let maps = inject::read_maps(stopped.tid())?;
        let thread_locations = agent.thread_locations(stopped, &maps);
        let mut patched = self.fork_groups.get(&agent.inode).into_iter().flat_map(|it| &it.patched);
        if is_last_try || !thread_locations.is_in_agent {
            let may_throw = || patched.any(|it| has_own_operators(&it.module.image));
            agent.pin_resources_in_use(&stopped.memory, thread_locations, may_throw)?;
        }
        let restored = match () {
            () if thread_locations.is_in_agent && !is_last_try => UnpatchStatus::Partly,
            () if agent.needs_unwinder(&stopped.memory) => UnpatchStatus::ExceptUnwinder,
            () => UnpatchStatus::Fully,
        };
        let keeps_unwinder = restored != UnpatchStatus::Fully;
        // It may have installed a seccomp filter since the attach.
        let can_run_syscalls = may_run_syscalls
            && stopped.can_run_syscalls()
            && inject::check_process(stopped, false).is_ok();
        inject::restore(
            stopped,
            agent,
            keeps_unwinder,
            can_run_syscalls.then_some(&mut self.modules.files),
        )?;
        if restored == UnpatchStatus::Partly {
            return Ok(restored);
        }
        agent.set_restored(&stopped.memory)?;
        info!(pid = stopped.pid, "removed the patches");
        if can_run_syscalls {
            let is_done =
                !thread_locations.is_in_agent && self.is_done_with_rings(agent, stopped.pid);
            // The code is already restored, so a failure here is harmless.
            agent
                .release_memory(stopped, &maps, is_done)
                .ok_or_log(|error| warn!("cannot release the agent's memory: {error}"));
        }
        Ok(restored)
    }

    /// The process is stopped, so this waits only briefly for the drain thread's lock.
    fn is_done_with_rings(&self, agent: Agent, pid: u32) -> bool {
        let tries = (0..100).map(|_| {
            self.drain.try_lock().inspect_err(|_| thread::sleep(Duration::from_micros(200)))
        });
        let drain = tries.flatten().next();
        drain.is_some_and(|it| {
            it.fork_groups.get(&agent.inode).is_some_and(|it| it.is_done_with_rings(pid))
        })
    }
}
