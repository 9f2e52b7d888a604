//! Sums cost by function, module or source line.

use std::hash::Hash;

use perftap_format::{FileId, ModuleId, SourceLine};

use crate::Selection;
use crate::model::{Code, FunctionKey, ROOT, Site};
use crate::query::Cost;

/// A module, or a pseudo-frame, which has no module and is its own key.
pub(crate) type ModuleKey = Result<ModuleId, FunctionKey>;

/// A line of a function, in a form that can be ordered.
pub(crate) type LineKey = (FunctionKey, Option<(FileId, u32)>);

pub(crate) fn line_key(site: &Site) -> LineKey {
    (site.function, site.at.map(|at| (at.file, at.line)))
}

pub(crate) fn line_of(key: LineKey) -> Option<SourceLine> {
    key.1.map(|(file, line)| SourceLine { file, line })
}

pub(crate) fn module_key(code: &Code, function: FunctionKey) -> ModuleKey {
    code.function(function).module.ok_or(function)
}

pub(crate) fn module_name(code: &Code, key: ModuleKey) -> &str {
    match key {
        Ok(module) => &code.modules[module.index()].name,
        Err(pseudo_frame) => &code.function(pseudo_frame).name,
    }
}

impl Selection<'_> {
    /// Both costs of each key of a site, the greatest exclusive one first.
    pub(crate) fn by_site<K: Copy + Ord + Hash>(&self, key: impl Fn(&Site) -> K) -> Vec<(K, Cost)> {
        self.stacks.aggregate(|node| Some(key(self.site(node))))
    }

    /// Like [`by_site`](Self::by_site), but only for the innermost site of each stack.
    pub(crate) fn by_leaf<K: Copy + Ord + Hash>(&self, key: impl Fn(&Site) -> K) -> Vec<(K, Cost)> {
        // A wait's label is not code, so attribute its cost to the calling frame.
        let code_at = |node| match self.stacks.parent(node) {
            parent if parent != ROOT && self.code().is_wait_label(self.site(node).function) => {
                parent
            }
            _ => node,
        };
        let rows = self.stacks.aggregate(|node| {
            (self.stacks.cost(node).own > 0).then(|| key(self.site(code_at(node))))
        });
        rows.into_iter().map(|(key, Cost { own, .. })| (key, Cost { own, total: own })).collect()
    }
}
