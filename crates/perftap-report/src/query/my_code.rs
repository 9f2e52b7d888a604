//! `--just-my-code`: tells the user's code from the system's, and hides the latter.

use crate::model::{Code, Entry, Link, ROOT};

/// Which frames of system code stay, where they touch the user's.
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
        let engine = code.engine_functions();
        let system: Vec<_> =
            (0..).zip(&engine).map(|(it, &is_engine)| is_engine || code.is_system(it)).collect();
        let function = |node: u32| code.site(links[node as usize].label).function;
        let theirs = |node: u32| node != ROOT && system[function(node) as usize];
        let mine = |node: u32| {
            node != ROOT
                && !theirs(node)
                && !code.is_wait_label(function(node))
                && code.module_of(function(node)).is_some()
        };
        // An interpreter lies between any two functions that it runs, and is never what they called.
        let is_engine = |node: u32| engine[function(node) as usize];
        let shown = |node: u32| {
            !theirs(node) || (self.callees && !is_engine(node) && mine(links[node as usize].parent))
        };

        let mut new = vec![Link::default(), Link { parent: ROOT, label: Entry::External.site() }];
        let external = new.len() as u32 - 1;
        let mut push = |parent, label| {
            new.push(Link { parent, label });
            new.len() as u32 - 1
        };
        let mut places = vec![ROOT; links.len()];
        for (node, link) in (0..).zip(links).skip(1) {
            let mut place = places[link.parent as usize];
            if self.callers && mine(node) && !shown(link.parent) && !is_engine(link.parent) {
                place = push(place, links[link.parent as usize].label);
            }
            places[node as usize] = if shown(node) { push(place, link.label) } else { place };
        }
        places.iter_mut().filter(|place| **place == ROOT).for_each(|place| *place = external);
        (new, places)
    }
}
