//! `--just-my-code`: distinguishes user code from system code, and hides the latter.

use crate::model::{Code, Link, PseudoFrame, ROOT};

/// Which system frames adjacent to user code are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MyCode {
    /// Keeps a system function that calls the user's code.
    pub callers: bool,
    /// Keeps a system function that the user's code calls.
    pub callees: bool,
}

impl Default for MyCode {
    fn default() -> Self {
        Self { callers: false, callees: true }
    }
}

impl MyCode {
    /// The tree without system frames, and the node in it that each old node's cost goes to.
    pub(super) fn hide_system(self, code: &Code, links: &[Link]) -> (Vec<Link>, Vec<u32>) {
        let runtime = code.runtime_functions();
        let system: Vec<_> =
            (0..).zip(&runtime).map(|(it, &is_runtime)| is_runtime || code.is_system(it)).collect();
        let function = |node: u32| code.site(links[node as usize].label).function;
        let theirs = |node: u32| node != ROOT && system[function(node) as usize];
        let mine = |node: u32| {
            node != ROOT
                && !theirs(node)
                && !code.is_wait_label(function(node))
                && code.module_of(function(node)).is_some()
        };
        // Interpreter frames lie between any two interpreted functions, and are never the real
        // callee.
        let is_runtime = |node: u32| runtime[function(node) as usize];
        let shown = |node: u32| {
            !theirs(node)
                || (self.callees && !is_runtime(node) && mine(links[node as usize].parent))
        };

        let mut new =
            vec![Link::default(), Link { parent: ROOT, label: PseudoFrame::External.site() }];
        let external = new.len() as u32 - 1;
        let mut push = |parent, label| {
            new.push(Link { parent, label });
            new.len() as u32 - 1
        };
        let mut node_map = vec![ROOT; links.len()];
        for (node, link) in (0..).zip(links).skip(1) {
            let mut new_node = node_map[link.parent as usize];
            if self.callers && mine(node) && !shown(link.parent) && !is_runtime(link.parent) {
                new_node = push(new_node, links[link.parent as usize].label);
            }
            node_map[node as usize] =
                if shown(node) { push(new_node, link.label) } else { new_node };
        }
        node_map
            .iter_mut()
            .filter(|new_node| **new_node == ROOT)
            .for_each(|new_node| *new_node = external);
        (new, node_map)
    }
}
