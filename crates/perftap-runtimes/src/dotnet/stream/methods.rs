//! Matches methods with their assemblies, and reports each body once.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::events::MethodBody;
use super::format_name;
use crate::dotnet::{IlMap, Method, PdbId, RuntimeEvent};

/// The assembly of stubs, and of methods whose own we never learn.
pub(crate) const NO_ASSEMBLY: &str = "[.NET]";

/// The modules and methods that all the sessions of one process have reported.
#[derive(Default)]
pub(crate) struct Methods {
    assemblies: FxHashMap<u64, (Arc<str>, PdbId)>,
    starts: FxHashSet<u64>,
    /// Bodies that wait for a rundown to name their module, each with its time.
    waiting: Vec<(MethodBody, u64)>,
    /// Whether a rundown has ended, so that every module of a newly compiled method is known.
    is_complete: bool,
    /// Whether code may have run that only another rundown can name.
    pub(crate) needs_rundown: bool,
}

impl Methods {
    pub(super) fn add_module(&mut self, id: u64, path: String, pdb_id: PdbId) {
        self.assemblies.extend((!path.is_empty()).then(|| (id, (path.into(), pdb_id))));
    }

    pub(super) fn add(&mut self, body: MethodBody, time: u64, output: &mut Vec<RuntimeEvent>) {
        if body.size == 0 || !self.starts.insert(body.start) && !body.is_new {
            return;
        }
        // A rundown lists methods before their modules, and a later one may have new modules.
        match self.is_complete && body.is_new || self.assemblies.contains_key(&body.module) {
            true => output.push(self.describe(body, time)),
            false => self.waiting.push((body, time)),
        }
    }

    /// Called when a session has ended.
    pub(super) fn end_session(&mut self, output: &mut Vec<RuntimeEvent>) {
        self.is_complete = true;
        let waiting = std::mem::take(&mut self.waiting);
        output.extend(waiting.into_iter().map(|(body, time)| self.describe(body, time)));
    }

    fn describe(&self, body: MethodBody, time: u64) -> RuntimeEvent {
        let (assembly, pdb_id) = self.assemblies.get(&body.module).cloned().unzip();
        let (token, offsets) = (body.token, body.il_offsets);
        let pdb_id = pdb_id.filter(|_| !offsets.is_empty());
        RuntimeEvent::Method(Method {
            since: body.is_new.then_some(time),
            start: body.start,
            size: body.size.into(),
            name: format_name::method(&body.class, &body.method),
            assembly: assembly.unwrap_or_else(|| NO_ASSEMBLY.into()),
            is_osr: body.is_osr,
            il_map: pdb_id.map(|pdb_id| IlMap { pdb_id, token, offsets }),
        })
    }
}
