//! Links the [.NET profiler library](crate::dotnet) to the agent, and answers its requests.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use perftap_runtimes::dotnet::Pdb;
use perftap_runtimes::jit::ProcessFs;
use perftap_stacks::TracedMethod;
use perftap_sys::threads::lock;
use rustc_hash::FxHashMap;

use super::drain::Drain;
use super::modules::Module;
use super::plan_cache::PlanCache;
use super::site_table::{SiteTable, module_name};
use crate::dotnet::{self, Method};
use crate::inject::{Agent, Memory};
use crate::layout::*;
use crate::trace::Selection;
use crate::trace::sites::{SiteInfo, function_id};

const MAX_LISTING_SIZE: u64 = 256 << 20;

/// Tells a profiler library that has just been loaded where the agent is.
pub(super) fn link(modules: &[Module], agent: Agent, memory: &Memory) -> Result<()> {
    let Some(library) = modules.iter().find(|it| module_name(&it.file) == dotnet::LIBRARY_NAME)
    else {
        return Ok(());
    };
    ensure!(
        library.image.bytes() == dotnet::LIBRARY,
        "its {} is that of another version; run `perftap env` again",
        dotnet::LIBRARY_NAME
    );
    let link = library.image.export("perftap_link").context("the library has no link")?;
    let link = link.wrapping_add(library.bias);
    // Once linked, its methods have the sites of that session.
    if memory.word(link + LINK_AGENT) == Some(0) {
        memory.write(link + LINK_OWNER, &u64::from(std::process::id()).to_le_bytes())?;
        memory.write(link + LINK_AGENT, &agent.base().to_le_bytes())?;
    }
    Ok(())
}

pub(super) struct ProfilerRequests {
    drain: Arc<Mutex<Drain>>,
    site_table: Arc<Mutex<SiteTable>>,
    /// The path of each assembly whose methods are about to be listed, by its pid and request.
    paths: FxHashMap<(u32, u64), Arc<str>>,
}

impl ProfilerRequests {
    pub fn new(drain: Arc<Mutex<Drain>>, site_table: Arc<Mutex<SiteTable>>) -> Self {
        Self { drain, site_table, paths: FxHashMap::default() }
    }

    /// Answers the request at this address of a process.
    pub fn answer(
        &mut self,
        (pid, request): (u32, u64),
        memory: &Memory,
        selection: &Selection,
        plans: &mut PlanCache,
    ) -> Result<()> {
        let field =
            |offset: u64| memory.word(request.wrapping_add(offset)).context("it has exited");
        let question = field(REQUEST_QUESTION)?;
        let data = memory
            .read_some(field(REQUEST_DATA)?, field(REQUEST_SIZE)?.min(MAX_LISTING_SIZE) as usize);
        let selection = selection.of_assemblies();
        let is_wanted = match question {
            QUESTION_START => {
                lock(&self.drain).profiled.push(pid);
                selection.is_some() && !dotnet::is_sdk_command(pid)
            }
            QUESTION_ASSEMBLY => {
                let units = data.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
                let mut path =
                    String::from_utf16_lossy(&Vec::from_iter(units.take_while(|&it| it != 0)));
                // One that is not loaded from a file has only its name.
                path.extend((!path.ends_with(".dll")).then_some(".dll"));
                let name = file_name(&path);
                let is_wanted = !dotnet::is_core_library(name)
                    && selection.is_some_and(|it| {
                        !it.for_module(name, dotnet::is_of_application(name)).is_empty()
                    });
                self.paths.extend(is_wanted.then(|| ((pid, request), path.into())));
                is_wanted
            }
            _ => {
                // The library repeats a request whose answer was late.
                let Some((path, selection)) = self.paths.remove(&(pid, request)).zip(selection)
                else {
                    return Ok(());
                };
                let methods = dotnet::parse_listing(&data, field(REQUEST_ROWS)? as usize);
                let sites = self.add_sites(pid, &path, methods, &selection, plans)?;
                let bytes = Vec::from_iter(sites.iter().flat_map(|it| it.to_le_bytes()));
                memory.write(field(REQUEST_SITES)?, &bytes)?;
                sites.iter().any(|&it| it != 0)
            }
        };
        let answer = question.wrapping_mul(2) + u64::from(is_wanted);
        Ok(memory.write(request.wrapping_add(REQUEST_ANSWER), &answer.to_le_bytes())?)
    }

    /// The site of each method, or 0.
    fn add_sites(
        &self,
        pid: u32,
        path: &Arc<str>,
        mut methods: Vec<Option<Method>>,
        selection: &Selection,
        plans: &mut PlanCache,
    ) -> Result<Vec<u32>> {
        let filter =
            selection.for_module(file_name(path), dotnet::is_of_application(file_name(path)));
        let mut site_table = lock(&self.site_table);
        for method in &mut methods {
            let names = Vec::from_iter(method.iter().map(|it| it.name.clone()));
            site_table.matched.extend(filter.matching(&names).map(String::from));
            method.take_if(|_| !filter.selects(&names, false));
        }
        drop(site_table);
        let site_info = Vec::from_iter(methods.iter().flatten().map(|it| SiteInfo {
            function_id: function_id(&it.name, 0),
            kind: it.kind,
            ..SiteInfo::default()
        }));
        let files = ProcessFs::of(pid, &Default::default()).filter(|_| !site_info.is_empty());
        let pdb = files.and_then(|it| Pdb::of_assembly(Path::new(&**path), &it));
        let mut numbers = plans.add_sites(site_info.into_iter())?..;
        let mut site_table = lock(&self.site_table);
        let mut add = |(row, method): (u32, Option<Method>)| {
            let (name, site) = (method?.name, numbers.next()?);
            let source = pdb.as_ref().and_then(|it| it.first_line(row));
            site_table.methods.insert(site, TracedMethod { name, module: path.clone(), source });
            Some(site)
        };
        Ok((1..).zip(methods).map(|it| add(it).unwrap_or(0)).collect())
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
