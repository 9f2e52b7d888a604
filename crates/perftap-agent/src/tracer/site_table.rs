//! Results of planning: the function behind each site, and the functions that cannot be traced.

use std::sync::{Arc, Mutex};

use perftap_format::Skipped;
use perftap_stacks::{CodeFile, TracedFunction, TracedMethod};
use perftap_sys::threads::lock;
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Site;
use crate::trace::sites::FIRST_FUNCTION;

/// The sites of one plan.
pub(super) struct Sites {
    pub file: Arc<CodeFile>,
    pub first: u32,
    pub sites: Vec<Site>,
    /// The files mapped in the same processes, in which its imports are resolved.
    pub import_candidates: Mutex<Vec<Arc<CodeFile>>>,
}

/// It has a lock of its own, which is never held for long.
#[derive(Default)]
pub(super) struct SiteTable {
    /// In order.
    pub sites: Vec<Arc<Sites>>,
    /// By their sites.
    pub methods: FxHashMap<u32, TracedMethod>,
    exports: FxHashMap<u64, FxHashMap<Box<[u8]>, u64>>,
    pub skipped: Vec<Skipped>,
    /// A file may be planned more than once.
    ever_skipped: FxHashSet<(u64, String, &'static str)>,
    pub matched: FxHashSet<String>,
}

impl SiteTable {
    pub fn skip(&mut self, file: &CodeFile, function: String, reason: &'static str) {
        if self.ever_skipped.insert((file.key(), function.clone(), reason)) {
            self.skipped.push(Skipped {
                module: module_name(file),
                function,
                reason: reason.into(),
            });
        }
    }

    /// The function for a call event's function number. An unresolved import keeps the address of
    /// its GOT slot.
    pub fn function(&mut self, number: u32) -> Option<TracedFunction> {
        let site = number + FIRST_FUNCTION;
        let sites = self.sites[..self.sites.partition_point(|it| it.first <= site)].last()?;
        let site = sites.sites.get((site - sites.first) as usize)?;
        let own = TracedFunction { file: sites.file.clone(), address: site.address, name: None };
        let Some(symbol) = &site.import else { return Some(own) };
        let import_candidates = lock(&sites.import_candidates);
        let definitions = import_candidates.iter().filter_map(|file| {
            let exports = self
                .exports
                .entry(file.key())
                .or_insert_with(|| file.image.iter().flat_map(|image| image.exports()).collect());
            Some((file, *exports.get(symbol)?))
        });
        // A library that defines the same function as libc is assumed to interpose it.
        let found = definitions.min_by_key(|(file, _)| module_name(file).starts_with("libc.so"));
        let (file, address) =
            found.map_or((own.file, own.address), |(file, address)| (file.clone(), address));
        Some(TracedFunction {
            file,
            address,
            name: Some(perftap_binary::names::demangle_symbol(symbol)),
        })
    }
}

pub(super) fn module_name(file: &CodeFile) -> String {
    file.location.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
