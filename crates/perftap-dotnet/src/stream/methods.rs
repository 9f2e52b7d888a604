//! Puts methods together with their assemblies, and tells of each body once.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::events::Body;
use super::spelling;
use crate::{Method, News};

/// The assembly of stubs, and of methods whose own we never learn.
pub(crate) const NO_ASSEMBLY: &str = "[.NET]";

/// What all the sessions of one process have told of its code.
#[derive(Default)]
pub(crate) struct Methods {
    assemblies: FxHashMap<u64, Arc<str>>,
    starts: FxHashSet<u64>,
    /// Bodies that wait for a rundown to name their module, each with its time.
    waiting: Vec<(Body, u64)>,
    /// Whether a rundown has ended, so that every module of a newly compiled method is known.
    is_complete: bool,
    /// Whether code may have run that only another rundown can name.
    pub(crate) lacks_precompiled: bool,
}

impl Methods {
    pub(super) fn add_module(&mut self, id: u64, path: String) {
        self.assemblies.extend((!path.is_empty()).then(|| (id, path.into())));
    }

    pub(super) fn add(&mut self, body: Body, time: u64, news: &mut Vec<News>) {
        if body.size == 0 || !self.starts.insert(body.start) && !body.is_new {
            return;
        }
        // A rundown lists methods before their modules, and a later one may have new modules.
        match self.is_complete && body.is_new || self.assemblies.contains_key(&body.module) {
            true => news.push(self.describe(body, time)),
            false => self.waiting.push((body, time)),
        }
    }

    /// Takes note that a session has ended.
    pub(super) fn conclude(&mut self, news: &mut Vec<News>) {
        self.is_complete = true;
        let waiting = std::mem::take(&mut self.waiting);
        news.extend(waiting.into_iter().map(|(body, time)| self.describe(body, time)));
    }

    fn describe(&self, body: Body, time: u64) -> News {
        let assembly = self.assemblies.get(&body.module).cloned();
        News::Method(Method {
            since: body.is_new.then_some(time),
            start: body.start,
            size: body.size.into(),
            name: spelling::method(&body.class, &body.method),
            assembly: assembly.unwrap_or_else(|| NO_ASSEMBLY.into()),
            is_replacement: body.is_replacement,
        })
    }
}
