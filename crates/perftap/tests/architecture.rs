//! Checks that at every level of each crate's module tree, sibling modules import one another
//! without a cycle.
//!
//! A module's imports include those of its descendants. An import through a re-export counts as an
//! import from the module that defines the item. Modules under `#[cfg(test)]` are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, ItemMod, UseTree};

/// The segments of a path. A module's own path starts below `crate`.
type Segments = Vec<String>;

/// Ends the resolution of an import that seems to name itself, such as `use anyhow::anyhow`.
const MAX_REEXPORTS: usize = 8;

#[derive(Default)]
struct Module {
    /// The names of the items that it defines.
    items: BTreeSet<String>,
    /// The path behind each name that it imports.
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// Every path that it mentions, as written.
    paths: BTreeSet<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (last, name) = match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_use(path, &it.tree);
            }
            UseTree::Group(it) => {
                return it.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.paths.insert(path.clone());
                return self.globs.push(path);
            }
            UseTree::Name(it) => (&it.ident, None),
            UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        self.imports.extend(name.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.paths.insert(path);
    }

    /// `syn` does not parse a macro's arguments, so this looks for `a::b` among their tokens.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => colons += 1,
                TokenTree::Ident(it) if std::mem::take(&mut colons) == 2 => {
                    path.push(it.to_string());
                    self.paths.insert(path.clone());
                }
                TokenTree::Ident(it) => path = vec![it.to_string()],
                TokenTree::Group(it) => self.add_tokens(it.stream()),
                _ => (path, colons) = Default::default(),
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Segments::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.insert(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(call.tokens.clone());
        self.visit_path(&call.path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn parse(source: &str, folder: &Path) -> Self {
        let mut parsed = Self::default();
        parsed.add(Segments::new(), syn::parse_file(source).unwrap().items, folder);
        parsed
    }

    /// `folder` holds the files of the module's children.
    fn add(&mut self, path: Segments, items: Vec<Item>, folder: &Path) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child) => {}
                Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let folder = folder.join(&name);
                    let items = child.content.map_or_else(|| read_module(&folder), |it| it.1);
                    self.add([&path[..], &[name]].concat(), items, &folder);
                }
                item => {
                    module.items.extend(name_of(&item));
                    module.visit_item(&item);
                }
            }
        }
        self.0.insert(path, module);
    }

    /// The modules in which `path`, written in module `start`, looks up an item: any that re-export
    /// it, and last the one that defines it.
    fn resolve(&self, start: &[String], path: &[String], depth: usize) -> Vec<Segments> {
        let mut current = start.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&current[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => current.clear(),
                "super" => drop(current.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => current = child,
                name => {
                    let target = self.import(&current, name, depth);
                    let target = target.map(|it| [&it, &path[index + 1..]].concat());
                    let rest = target.map(|it| self.resolve(&current, &it, depth + 1));
                    return [current].into_iter().chain(rest.unwrap_or_default()).collect();
                }
            }
        }
        vec![current]
    }

    /// The path from which a module imports a name, by itself or with a glob.
    fn import(&self, module: &[String], name: &str, depth: usize) -> Option<Segments> {
        let Module { imports, globs, .. } = self.0.get(module).filter(|_| depth < MAX_REEXPORTS)?;
        let defines_name = |glob: &&Segments| {
            // The start of a glob's path is never looked up in the globs, which would not end.
            let source = self.resolve(module, glob, MAX_REEXPORTS).pop();
            source.is_some_and(|it| it != module && self.0[&it].items.contains(name))
        };
        let through_glob = || Some([globs.iter().find(defines_name)?, &[name.into()][..]].concat());
        imports.get(name).cloned().or_else(through_glob)
    }

    /// For each module, the siblings that it imports from, each with one import as an example.
    fn graph(&self) -> Graph {
        let mut graph = Graph::new();
        for (user, module) in &self.0 {
            for path in &module.paths {
                for used in self.resolve(user, path, 0) {
                    if let Some(level) = user.iter().zip(&used).position(|(a, b)| a != b) {
                        let example = format!("{} uses {}", user.join("::"), path.join("::"));
                        let edges = graph.entry(user[..=level].join("::")).or_default();
                        edges.entry(used[..=level].join("::")).or_insert(example);
                    }
                }
            }
        }
        graph
    }
}

type Graph = BTreeMap<String, BTreeMap<String, String>>;

/// The shortest cycle through each module that is in one, with an example of each import.
fn cycles(graph: &Graph) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let found = graph.keys().filter_map(|start| shortest_cycle(graph, start));
    let distinct = found.filter(|cycle| seen.insert(BTreeSet::from_iter(cycle.clone())));
    let describe = |cycle: Vec<&str>| {
        let examples = cycle.windows(2).map(|it| graph[it[0]][it[1]].as_str());
        format!("{} ({})", cycle.join(" -> "), examples.collect::<Vec<_>>().join("; "))
    };
    distinct.map(describe).collect()
}

fn shortest_cycle<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(route) = routes.pop_front() {
        for next in graph.get(*route.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&route[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            routes.extend(seen.insert(next).then_some(longer));
        }
    }
    None
}

fn read_module(folder: &Path) -> Vec<Item> {
    let files = [folder.with_extension("rs"), folder.join("mod.rs")];
    let source = files.iter().find_map(|file| fs::read_to_string(file).ok());
    syn::parse_file(&source.unwrap_or_else(|| panic!("cannot read {files:?}"))).unwrap().items
}

fn is_for_tests(module: &ItemMod) -> bool {
    let mut lists = module.attrs.iter().filter_map(|it| it.meta.require_list().ok());
    lists.any(|it| it.path.is_ident("cfg") && it.tokens.to_string() == "test")
}

fn name_of(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

/// The root file of each library and program. Cargo runs a test in its package's folder.
fn crate_roots() -> BTreeSet<PathBuf> {
    let packages = fs::read_dir("..").unwrap().map(|it| it.unwrap().path());
    let roots = packages.flat_map(|it| ["src/lib.rs", "src/main.rs"].map(|root| it.join(root)));
    roots.filter(|it| it.exists()).collect()
}

#[test]
fn sibling_modules_have_no_import_cycles() {
    let (mut found, mut edges) = (Vec::new(), 0);
    for root in crate_roots() {
        let source = fs::read_to_string(&root).unwrap();
        let graph = Crate::parse(&source, root.parent().unwrap()).graph();
        edges += graph.values().map(BTreeMap::len).sum::<usize>();
        found.extend(cycles(&graph).iter().map(|cycle| format!("{}: {cycle}", root.display())));
    }
    assert!(edges > 0, "no sources were found");
    assert!(found.is_empty(), "import cycles:\n{}", found.join("\n"));
}

#[test]
fn each_form_of_import_closes_a_cycle() {
    let cycles_with = |body: &str| {
        let source = format!(
            "mod outer {{
                pub use a::Named;
                pub use a::*;
                mod a {{ use super::b::B; pub struct Named; pub fn globbed() {{}} }}
                mod b {{ pub struct B; {body} }}
            }}"
        );
        cycles(&Crate::parse(&source, Path::new("")).graph())
    };
    for body in [
        "use super::a::Named;",
        "use crate::outer::{a::{self as other}};",
        "use super::Named;",
        "use super::globbed;",
        "fn f() -> Vec<crate::outer::Named> {}",
        "fn f() { println!(\"{}\", (super::a::globbed())); }",
        "mod inner { use super::super::a::*; }",
    ] {
        let found = cycles_with(body);
        assert_eq!(found.len(), 1, "{body}");
        assert!(found[0].starts_with("outer::a -> outer::b -> outer::a ("), "{found:?}");
    }
    for body in
        ["use anyhow::anyhow;", "use a::Named;", "#[cfg(test)] mod t { use crate::outer::a; }"]
    {
        assert_eq!(cycles_with(body), [""; 0], "{body}");
    }
}
