//! `--just-my-code`: tells the user's code from the system's, and hides the latter.

use perftap_format::ModuleKind;

use crate::model::{Code, Entry, FunctionKey, Link, ROOT};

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

const SYSTEM_LIBRARIES: [&str; 2] = ["/lib", "/usr/lib"];
const SYSTEM_SOURCES: [&str; 4] = ["/usr/include/", "/usr/lib/", "/usr/local/go/src/", "/rustc/"];
const SYSTEM_NAMES: [&str; 6] =
    ["std::", "core::", "alloc::", "__gnu_cxx::", "__libc_", "runtime."];

fn is_system(code: &Code, key: FunctionKey) -> bool {
    let (function, Some(module)) = (code.function(key), code.module_of(key)) else { return false };
    let starts = |text: &str, prefixes: &[&str]| prefixes.iter().any(|it| text.starts_with(it));
    module.file.kind == ModuleKind::Kernel
        || module.name == "[vdso]"
        || (starts(&module.file.path, &SYSTEM_LIBRARIES) && module.name.contains(".so"))
        || function.name == "_start"
        || function.source.is_some_and(|line| starts(code.path(line), &SYSTEM_SOURCES))
        // Without sources only the name tells. `<alloc::Vec<T> as Mine>::f` is then taken for theirs.
        || (function.source.is_none() && starts(function.name.trim_start_matches('<'), &SYSTEM_NAMES))
}

impl MyCode {
    /// The tree without system frames, and the node in it that each old node's cost goes to.
    pub(super) fn hide_system(self, code: &Code, links: &[Link]) -> (Vec<Link>, Vec<u32>) {
        let system: Vec<_> =
            (0..code.functions.len() as u32).map(|it| is_system(code, it)).collect();
        let function = |node: u32| code.site(links[node as usize].label).function;
        let theirs = |node: u32| node != ROOT && system[function(node) as usize];
        let mine =
            |node: u32| node != ROOT && !theirs(node) && code.module_of(function(node)).is_some();
        let shown =
            |node: u32| !theirs(node) || (self.callees && mine(links[node as usize].parent));

        let mut new = vec![Link::default(), Link { parent: ROOT, label: Entry::External.site() }];
        let external = new.len() as u32 - 1;
        let mut push = |parent, label| {
            new.push(Link { parent, label });
            new.len() as u32 - 1
        };
        let mut places = vec![ROOT; links.len()];
        for (node, link) in (0..).zip(links).skip(1) {
            let mut place = places[link.parent as usize];
            if self.callers && mine(node) && !shown(link.parent) {
                place = push(place, links[link.parent as usize].label);
            }
            places[node as usize] = if shown(node) { push(place, link.label) } else { place };
        }
        places.iter_mut().filter(|place| **place == ROOT).for_each(|place| *place = external);
        (new, places)
    }
}
