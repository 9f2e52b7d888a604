//! A thread that looks up names.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use perftap_binary::names::{Call, KernelNames, Names, Search};
use perftap_format::ResourceId;
use rustc_hash::FxHashMap;

use super::SymbolSource;
use crate::CodeFile;

/// How soon an idle worker releases files that nobody maps any more.
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Query {
    pub(super) source: SymbolSource,
    pub(super) addresses: Vec<u64>,
    pub(super) variables: Vec<(ResourceId, u64)>,
}

pub(super) struct Response {
    pub(super) query: Arc<Query>,
    /// For each of its addresses; none at all if the file could not be read.
    pub(super) names: Vec<Vec<Call>>,
    pub(super) variables: Vec<(ResourceId, String)>,
}

pub(super) enum Depth {
    Quick,
    Thorough(Search),
}

/// Answers every query, in order. The thread ends when this is dropped.
pub(super) struct Worker {
    queries: Sender<Arc<Query>>,
    responses: Receiver<Response>,
}

impl Worker {
    pub(super) fn start(depth: Depth) -> io::Result<Self> {
        let ((queries, inbox), (outbox, responses)) = (channel(), channel());
        let cache = SymbolCache { depth, files: FxHashMap::default(), kernel: None };
        std::thread::Builder::new()
            .name("names".into())
            .spawn(move || cache.serve(&inbox, &outbox))?;
        Ok(Self { queries, responses })
    }

    pub(super) fn request(&self, query: Arc<Query>) {
        // The thread runs for as long as this sender lives.
        self.queries.send(query).ok();
    }

    pub(super) fn response(&self, timeout: Duration) -> Option<Response> {
        if timeout.is_zero() {
            self.responses.try_recv().ok()
        } else {
            self.responses.recv_timeout(timeout).ok()
        }
    }
}

struct SymbolCache {
    depth: Depth,
    files: FxHashMap<u64, (Weak<CodeFile>, Names)>,
    kernel: Option<Option<KernelNames>>,
}

impl SymbolCache {
    fn serve(mut self, inbox: &Receiver<Arc<Query>>, outbox: &Sender<Response>) {
        loop {
            match inbox.recv_timeout(SWEEP_PERIOD) {
                Ok(query) => {
                    // A parser that panics on one file must not prevent the symbolization of the
                    // others.
                    let names = catch_unwind(AssertUnwindSafe(|| self.look_up(&query)));
                    let names = names.ok().flatten().unwrap_or_default();
                    let variables = catch_unwind(AssertUnwindSafe(|| self.variables(&query)));
                    let variables = variables.ok().flatten().unwrap_or_default();
                    outbox.send(Response { query, names, variables }).ok();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.files.retain(|_, (file, _)| file.strong_count() > 0);
        }
    }

    fn look_up(&mut self, query: &Query) -> Option<Vec<Vec<Call>>> {
        let addresses = query.addresses.iter().copied();
        Some(match &query.source {
            SymbolSource::File(file) => {
                let names = self.file(file)?;
                addresses.map(|address| names.lookup(address)).collect()
            }
            SymbolSource::Kernel(path) => {
                let names = self.kernel(path)?;
                addresses.map(|offset| kernel_call(names, offset).into_iter().collect()).collect()
            }
        })
    }

    fn variables(&mut self, query: &Query) -> Option<Vec<(ResourceId, String)>> {
        let SymbolSource::File(file) = &query.source else { return None };
        let names = self.file(file)?;
        let name = |&(resource, address)| Some((resource, names.variable(address)?));
        Some(query.variables.iter().filter_map(name).collect())
    }

    fn file(&mut self, file: &Arc<CodeFile>) -> Option<&mut Names> {
        let image = file.image.clone()?;
        let load = || match &self.depth {
            Depth::Quick => Names::symbols_only(image),
            Depth::Thorough(search) => Names::with_debug_info(image, &file.location, search),
        };
        Some(&mut self.files.entry(file.key()).or_insert_with(|| (Arc::downgrade(file), load())).1)
    }

    fn kernel(&mut self, path: &Path) -> Option<&KernelNames> {
        self.kernel.get_or_insert_with(|| KernelNames::parse(&std::fs::read(path).ok()?)).as_ref()
    }
}

fn kernel_call(names: &KernelNames, offset: u64) -> Option<Call> {
    let start = names.start();
    let (range, name) = names.lookup(start.wrapping_add(offset))?;
    let extent = Some(range.start.wrapping_sub(start)..range.end.wrapping_sub(start));
    Some(Call { name: Some(name.to_owned()), extent, defined: None, at: None })
}
