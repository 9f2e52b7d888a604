//! Call trees, for the flame graph and the tree view: as much of one as a page can draw.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use perftap_report::display::escape::printable;
use perftap_report::model::{FunctionKey, PseudoFrame};
use perftap_report::views::{self, Detail};
use perftap_report::{Cell, Selection, Table};
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::Deserialize;
use serde_json::{Value, json};

use super::colors::Colors;
use super::references::{UrlNames, short_names};
use super::report;

/// Calls below this share of the visible cost, less than a pixel, are merged into their parent's
/// `pooled`.
const MIN_SHARE: f64 = 0.0005;
const MAX_NODES: usize = 40_000;
/// For an exported page, which cannot request more detail.
const MIN_SHARE_IN_EXPORT: f64 = 0.000_01;
const MAX_NODES_IN_EXPORT: usize = 200_000;

/// Which tree is wanted, and which part of it.
#[derive(Deserialize)]
pub(crate) struct TreeQuery {
    inverted: bool,
    /// The id of the node that fills the view, and about what percentage of the total it has.
    zoom: Option<(u32, f64)>,
    /// Whether this is the only response that the page will get.
    #[serde(default)]
    whole: bool,
}

struct Node<'a> {
    /// A hash of its path, which stays the same as a recording grows or is filtered.
    id: u32,
    depth: usize,
    name: &'a str,
    /// `None` for a program, and for the root.
    function: Option<FunctionKey>,
    total: u64,
    own: u64,
    /// The cost of its children that are not listed.
    pooled: u64,
}

impl TreeQuery {
    /// The nodes in depth-first order, under a synthetic root: the path to the zoomed node, and its
    /// subtree.
    pub(super) fn answer(&self, selection: &Selection) -> anyhow::Result<Value> {
        let (min_share, max_nodes) = if self.whole {
            (MIN_SHARE_IN_EXPORT, MAX_NODES_IN_EXPORT)
        } else {
            (MIN_SHARE, MAX_NODES)
        };
        let percent = self.zoom.map_or(100.0, |zoom| zoom.1.clamp(0.0, 100.0));
        let detail = Detail { min_percent: percent * min_share, brief: false };
        let report = match self.inverted {
            true => views::inverted(selection, detail)?,
            false => views::calltree_costs(selection, detail),
        };
        let references = UrlNames::new(selection.profile);
        let mut nodes = nodes(&report.tables[0], selection.total, &references).unwrap_or_default();
        if let Some(zoomed) = self.zoom.and_then(|it| nodes.iter().position(|n| n.id == it.0)) {
            keep_around(&mut nodes, zoomed);
        }
        let nodes = prune_cheapest(nodes, max_nodes);
        let colors = Colors::new(&selection.profile.code);
        let (mut known, mut distinct) = (FxHashMap::default(), Vec::new());
        let mut number = |node: &Node<'_>| {
            *known.entry((node.function, node.name.as_ptr())).or_insert_with(|| {
                distinct.push((printable(node.name).into_owned(), node.function));
                distinct.len() - 1
            })
        };
        let column = |of: fn(&Node) -> u64| nodes.iter().map(of).collect::<Value>();
        let name: Value = nodes.iter().map(&mut number).collect();
        let (mut names, mut legend) = (Vec::new(), BTreeMap::new());
        for ((name, function), short) in
            distinct.iter().zip(short_names(distinct.iter().map(|it| &*it.0)))
        {
            let (color, label) = colors.of(*function);
            names.push(json!([
                short,
                name,
                function.and_then(|it| references.module_of(it)),
                color
            ]));
            legend.insert(color, label);
        }
        let fields = [
            ("head", report::head(&report.header)),
            ("id", column(|node| node.id.into())),
            ("depth", column(|node| node.depth as u64)),
            ("total", column(|node| node.total)),
            ("own", column(|node| node.own)),
            ("pooled", column(|node| node.pooled)),
            ("name", name),
            ("names", names.into()),
            ("legend", json!(legend)),
        ];
        Ok(fields.into_iter().collect())
    }
}

/// The rows of a tree's table. The cost of each "other" row goes to its parent's `pooled`.
fn nodes<'a>(table: &Table<'a>, total: u64, references: &UrlNames) -> Option<Vec<Node<'a>>> {
    let [depth, functions, totals, own] =
        ["depth", "function", "total", "self"].map(|key| table.column(key));
    let number = |cell| if let Cell::Count(it) | Cell::Cost(it) = cell { it } else { 0 };
    let text = |cell| match cell {
        Cell::Text(std::borrow::Cow::Borrowed(text)) => Some(text),
        _ => None,
    };
    let mut nodes =
        vec![Node { id: 0, depth: 0, name: "all", function: None, total, own: 0, pooled: 0 }];
    let mut path = vec![0];
    for row in 0..table.rows {
        path.truncate(number(depth?.cell(row)) as usize + 1);
        let parent = &mut nodes[*path.last()?];
        let (name, function) = (text(functions?.display_cell(row))?, functions?.function(row));
        let total = number(totals?.cell(row));
        if function == Some(PseudoFrame::Other.function()) {
            parent.pooled += total;
            continue;
        }
        let module = function.and_then(|it| references.module_of(it));
        let id = (FxBuildHasher.hash_one((parent.id, name, module)) as u32).max(1);
        let own = number(own?.cell(row));
        nodes.push(Node { id, depth: path.len(), name, function, total, own, pooled: 0 });
        path.push(nodes.len() - 1);
    }
    Some(nodes)
}

/// Keeps a node, its callers and its callees.
fn keep_around(nodes: &mut Vec<Node>, zoomed: usize) {
    let mut depth = nodes[zoomed].depth;
    let below = nodes[zoomed + 1..].iter().take_while(|node| node.depth > depth).count();
    nodes.truncate(zoomed + 1 + below);
    let mut callers: Vec<_> = nodes.drain(..zoomed).rev().collect();
    callers.retain(|node| {
        let is_caller = node.depth < depth;
        depth = depth.min(node.depth);
        is_caller
    });
    nodes.splice(..0, callers.into_iter().rev());
}

/// Prunes the cheapest nodes until about `max_nodes` remain.
fn prune_cheapest(nodes: Vec<Node>, max_nodes: usize) -> Vec<Node> {
    if nodes.len() <= max_nodes {
        return nodes;
    }
    let mut totals: Vec<_> = nodes.iter().map(|node| node.total).collect();
    let too_small = *totals.select_nth_unstable(nodes.len() - max_nodes).1;
    let (mut kept, mut path) = (Vec::<Node>::new(), Vec::<usize>::new());
    for node in nodes {
        path.truncate(node.depth);
        match path.last() {
            _ if path.len() < node.depth => {}
            Some(&parent) if node.total <= too_small => kept[parent].pooled += node.total,
            _ => {
                path.push(kept.len());
                kept.push(node);
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nodes with these depths and totals, numbered from 0.
    fn tree() -> Vec<Node<'static>> {
        let shape = [(0, 100), (1, 60), (2, 5), (3, 4), (2, 50), (3, 30), (3, 2), (1, 40)];
        let node = |(id, (depth, total))| Node {
            id,
            depth,
            name: "",
            function: None,
            total,
            own: 0,
            pooled: 0,
        };
        (0..).zip(shape).map(node).collect()
    }

    #[test]
    fn a_zoom_keeps_callers_and_callees_only() {
        let mut nodes = tree();
        keep_around(&mut nodes, 4);
        assert_eq!(nodes.iter().map(|it| it.id).collect::<Vec<_>>(), [0, 1, 4, 5, 6]);
    }

    #[test]
    fn the_cheapest_calls_are_charged_once_to_their_callers() {
        let kept: Vec<_> = prune_cheapest(tree(), 6).iter().map(|it| (it.id, it.pooled)).collect();
        assert_eq!(kept, [(0, 0), (1, 5), (4, 2), (5, 0), (7, 0)]);
    }
}
