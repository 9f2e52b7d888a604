//! Folded stacks, as flame graph tools read them.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::Selection;
use crate::display::escape::printable;
use crate::query::{Tree, TreeRow};

/// A selection's call tree keyed only by name, so functions of the same name in different modules
/// are merged.
pub(crate) struct NamedTree<'p> {
    pub(crate) names: Vec<&'p str>,
    /// Labelled with indices into `names`: a program, then its functions.
    pub(crate) tree: Tree<'static>,
}

impl<'p> NamedTree<'p> {
    pub(crate) fn new(selection: &Selection<'p>) -> Self {
        let profile = selection.profile;
        let (mut names, mut known) = (Vec::new(), FxHashMap::default());
        let mut intern = |name: &'p str| {
            *known.entry(name).or_insert_with(|| {
                names.push(name);
                names.len() as u32 - 1
            })
        };
        let keys = 0..profile.code.functions.len() as u32;
        let functions: Vec<_> = keys.map(|key| intern(profile.code.export_name(key))).collect();
        let programs: Vec<_> = profile.processes.iter().map(|it| intern(&it.name)).collect();
        let costs = selection.grouped(|id| programs[profile.threads[id.index()].process.index()]);
        let name_of = |site| functions[profile.code.site(site).function as usize];
        Self { names, tree: selection.stacks.regrouped(&costs, name_of) }
    }

    /// The tree depth first, in alphabetical order.
    pub(crate) fn rows(&self, min_cost: u64) -> Vec<TreeRow> {
        self.tree.rows(min_cost, |node| self.names[self.tree.label(node) as usize])
    }
}

/// Writes a line for each stack: `process;root;…;leaf weight`.
pub fn folded(selection: &Selection, out: &mut impl Write) -> io::Result<()> {
    let named = NamedTree::new(selection);
    // The format has no escape for its separator.
    let names: Vec<_> = named.names.iter().map(|name| printable(name).replace(';', ":")).collect();
    let (mut line, mut ends) = (String::new(), vec![0]);
    for tree_row in named.rows(0) {
        ends.truncate(tree_row.depth as usize + 1);
        line.truncate(ends[tree_row.depth as usize]);
        // Imported folded stacks have an unnamed process; omit it so that they round-trip.
        line.extend([if line.is_empty() { "" } else { ";" }, &names[tree_row.label as usize]]);
        ends.push(line.len());
        if tree_row.cost.own > 0 {
            writeln!(out, "{line} {}", tree_row.cost.own)?;
        }
    }
    Ok(())
}
