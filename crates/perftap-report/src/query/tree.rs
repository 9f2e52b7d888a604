//! Cost trees and their aggregations. No function here is recursive.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use crate::model::{Link, PseudoFrame, ROOT};

/// A tree with a cost at each node.
pub(crate) struct Tree<'a> {
    pub(crate) links: Cow<'a, [Link]>,
    /// The self cost of each node.
    pub(crate) own: Vec<u64>,
    /// The inclusive cost of each node.
    pub(crate) total: Vec<u64>,
    /// See [`depth_first`](Self::depth_first).
    order: OnceLock<Vec<(u32, u32)>>,
}

/// Exclusive and inclusive cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    pub(crate) own: u64,
    pub(crate) total: u64,
}

/// A row of a tree that is listed depth first.
#[derive(Clone, Copy)]
pub(crate) struct TreeRow {
    pub(crate) depth: u32,
    pub(crate) label: u32,
    /// Its node; `None` for the `[other]` row that pools its small siblings.
    pub(crate) node: Option<u32>,
    pub(crate) cost: Cost,
}

impl TreeRow {
    pub(crate) fn pool(depth: u32, cost: Cost) -> Self {
        Self { depth, label: PseudoFrame::Other.function(), node: None, cost }
    }

    pub(crate) fn is_pool(&self) -> bool {
        self.node.is_none()
    }
}

impl<'a> Tree<'a> {
    pub(crate) fn new(links: Cow<'a, [Link]>, own: Vec<u64>) -> Self {
        let mut total = own.clone();
        for (node, link) in links.iter().enumerate().skip(1).rev() {
            total[link.parent as usize] += total[node];
        }
        Self { links, own, total, order: OnceLock::new() }
    }

    /// The nodes that have cost at or below them, parents first, without the root.
    pub(crate) fn nodes(&self) -> impl DoubleEndedIterator<Item = u32> {
        (1..self.links.len() as u32).filter(|&node| self.total[node as usize] > 0)
    }

    pub(crate) fn label(&self, node: u32) -> u32 {
        self.links[node as usize].label
    }

    pub(crate) fn parent(&self, node: u32) -> u32 {
        self.links[node as usize].parent
    }

    pub(crate) fn cost(&self, node: u32) -> Cost {
        Cost { own: self.own[node as usize], total: self.total[node as usize] }
    }

    /// The labels from a node up to its outermost caller.
    pub(crate) fn path(&self, node: u32) -> impl Iterator<Item = u32> {
        let nodes = std::iter::successors(Some(node), |&node| Some(self.parent(node)));
        nodes.take_while(|&node| node != ROOT).map(|node| self.label(node))
    }

    /// The [`nodes`](Self::nodes) in preorder, each with the size of its subtree.
    fn depth_first(&self) -> &[(u32, u32)] {
        self.order.get_or_init(|| {
            let mut sizes = vec![1u32; self.links.len()];
            for node in self.nodes().rev() {
                sizes[self.parent(node) as usize] += sizes[node as usize];
            }
            let mut order = vec![(ROOT, 0); std::mem::take(&mut sizes[ROOT as usize]) as usize - 1];
            // Once a node is positioned, its slot in `sizes` is reused for the position of its next
            // child.
            for node in self.nodes() {
                let size = sizes[node as usize];
                let free = &mut sizes[self.parent(node) as usize];
                let position = std::mem::replace(free, *free + size);
                order[position as usize] = (node, size);
                sizes[node as usize] = position + 1;
            }
            order
        })
    }

    /// The cost of each key, the costliest first. A stack counts once for a key, however many of
    /// its nodes have it.
    pub(crate) fn aggregate<K: Copy + Ord + Hash>(
        &self,
        key_of: impl Fn(u32) -> Option<K>,
    ) -> Vec<(K, Cost)> {
        let mut sums = FxHashMap::<K, (Cost, u32)>::default();
        for (position, &(node, size)) in (0..).zip(self.depth_first()) {
            let Some(key) = key_of(node) else { continue };
            let (cost, counted_until) = sums.entry(key).or_default();
            cost.own += self.own[node as usize];
            if position >= *counted_until {
                cost.total += self.total[node as usize];
                *counted_until = position + size;
            }
        }
        let mut sums: Vec<_> = sums.into_iter().map(|(key, (cost, _))| (key, cost)).collect();
        sums.sort_unstable_by_key(|&(key, cost)| (Reverse(cost), key));
        sums
    }

    /// Relabels the tree and merges equal paths. Also returns the new node for each old one.
    pub(crate) fn merged(&self, relabel: impl Fn(u32) -> u32) -> (Tree<'static>, Vec<u32>) {
        let mut builder = Builder::new();
        let mut node_map = vec![ROOT; self.links.len()];
        for node in self.nodes() {
            let new_node =
                builder.child(node_map[self.parent(node) as usize], relabel(self.label(node)));
            builder.own[new_node as usize] += self.own[node as usize];
            node_map[node as usize] = new_node;
        }
        (builder.finish(), node_map)
    }

    /// Like [`merged`](Self::merged), for `(group, node, cost)` sorted by group, with a node
    /// labelled with the group above each group's paths.
    pub(crate) fn regrouped(
        &self,
        costs: &[(u32, u32, u64)],
        relabel: impl Fn(u32) -> u32,
    ) -> Tree<'static> {
        let mut builder = Builder::new();
        // Each node's latest new node. Values below the current group's top node belong to an
        // earlier group.
        let mut node_map = vec![ROOT; self.links.len()];
        let mut unmapped = Vec::new();
        for costs in costs.chunk_by(|a, b| a.0 == b.0) {
            let top = builder.child(ROOT, costs[0].0);
            node_map[ROOT as usize] = top;
            for &(_, mut node, cost) in costs {
                while node_map[node as usize] < top {
                    unmapped.push(node);
                    node = self.parent(node);
                }
                let mut new_node = node_map[node as usize];
                while let Some(node) = unmapped.pop() {
                    new_node = builder.child(new_node, relabel(self.label(node)));
                    node_map[node as usize] = new_node;
                }
                builder.own[new_node as usize] += cost;
            }
        }
        builder.finish()
    }

    /// Lists the tree depth first, with siblings in order of `rank`. Those that cost less than
    /// `min_cost` are pooled.
    pub(crate) fn rows<R: Ord>(&self, min_cost: u64, rank: impl Fn(u32) -> R) -> Vec<TreeRow> {
        let mut first_child = vec![ROOT; self.links.len()];
        let mut next_sibling = vec![ROOT; self.links.len()];
        for node in self.nodes().rev().filter(|&node| self.total[node as usize] >= min_cost) {
            let first = &mut first_child[self.parent(node) as usize];
            next_sibling[node as usize] = std::mem::replace(first, node);
        }
        let mut tree_rows = Vec::new();
        let mut pending = Vec::new();
        let mut children = Vec::new();
        let (mut parent, mut depth) = (Some(ROOT), 0);
        loop {
            if let Some(parent) = parent {
                let mut child = first_child[parent as usize];
                let mut rest = self.total[parent as usize] - self.own[parent as usize];
                while child != ROOT {
                    children.push(child);
                    rest -= self.total[child as usize];
                    child = next_sibling[child as usize];
                }
                if rest > 0 {
                    pending.push(TreeRow::pool(depth, Cost { own: rest, total: rest }));
                }
                children.sort_by_key(|&child| rank(child));
                pending.extend(children.drain(..).rev().map(|node| {
                    let (label, cost) = (self.label(node), self.cost(node));
                    TreeRow { depth, label, node: Some(node), cost }
                }));
            }
            let Some(tree_row) = pending.pop() else { return tree_rows };
            tree_rows.push(tree_row);
            (parent, depth) = (tree_row.node, tree_row.depth + 1);
        }
    }

    /// [`rows`](Self::rows) with the costliest sibling first.
    pub(crate) fn rows_by_cost(&self, min_cost: u64) -> Vec<TreeRow> {
        self.rows(min_cost, |node| Reverse(self.total[node as usize]))
    }
}

/// Builds a tree in which no node has two children with one label.
struct Builder {
    links: Vec<Link>,
    own: Vec<u64>,
    /// Most nodes have one child, which is found here without hashing.
    first_child: Vec<u32>,
    other_children: FxHashMap<Link, u32>,
}

impl Builder {
    fn new() -> Self {
        let other_children = FxHashMap::default();
        Self { links: vec![Link::default()], own: vec![0], first_child: vec![ROOT], other_children }
    }

    fn child(&mut self, parent: u32, label: u32) -> u32 {
        let (link, new) = (Link { parent, label }, self.links.len() as u32);
        let first = &mut self.first_child[parent as usize];
        let child = match *first {
            ROOT => {
                *first = new;
                new
            }
            first if self.links[first as usize].label == label => first,
            _ => *self.other_children.entry(link).or_insert(new),
        };
        if child == new {
            self.links.push(link);
            self.own.push(0);
            self.first_child.push(ROOT);
        }
        child
    }

    fn finish(self) -> Tree<'static> {
        Tree::new(Cow::Owned(self.links), self.own)
    }
}
