//! Pairs the functions of two recordings by name, so that a rebuild changes nothing.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Selection;
use crate::model::{Code, FunctionKey, Module, base_name};

/// Stands for all unnamed code of a module that was rebuilt: its offsets mean nothing across builds.
const UNNAMED: &str = "[unnamed code]";

/// An id for each function, shared with its counterpart.
pub(super) struct Matching<'p> {
    ids: [Vec<u32>; 2],
    names: Vec<&'p str>,
}

impl<'p> Matching<'p> {
    pub(super) fn new(sides: [&Selection<'p>; 2]) -> Self {
        let codes = sides.map(Selection::code);
        // The program itself may have been renamed, so only namesakes are told apart, by their file
        // or else their module.
        let mut ambiguous = FxHashSet::default();
        for code in codes {
            let mut seen = FxHashSet::default();
            ambiguous.extend(
                code.functions.iter().map(|it| &*it.name).filter(|name| !seen.insert(*name)),
            );
        }
        let builds = codes.map(|code| code.modules.iter().map(build).collect::<FxHashSet<_>>());
        let (mut names, mut known) = (Vec::new(), FxHashMap::default());
        let mut id_of = |code: &'p Code, key: FunctionKey| {
            let (function, module) = (code.function(key), stem_of(code, key));
            let is_rebuilt = code
                .module_of(key)
                .is_some_and(|it| !builds.iter().all(|side| side.contains(&build(it))));
            let name = &*function.name;
            let file = function.source.map_or("", |line| base_name(code.path(line)));
            let identity = match (ambiguous.contains(name), file) {
                _ if !function.named && is_rebuilt => (UNNAMED, module),
                (false, _) => (name, ""),
                (true, "") => (name, module),
                (true, file) => (name, file),
            };
            *known.entry(identity).or_insert_with(|| {
                names.push(identity.0);
                names.len() as u32 - 1
            })
        };
        let ids = codes
            .map(|code| (0..code.functions.len() as u32).map(|key| id_of(code, key)).collect());
        Self { ids, names }
    }

    /// The id of a function of the base (side 0) or of the new recording (side 1).
    pub(super) fn id(&self, side: usize, function: FunctionKey) -> u32 {
        self.ids[side][function as usize]
    }

    pub(super) fn name(&self, id: u32) -> &'p str {
        self.names[id as usize]
    }
}

/// What tells one build of a module from another.
fn build(module: &Module) -> (&[u8], Option<&perftap_format::Module>) {
    (&module.file.build_id, module.file.build_id.is_empty().then_some(&module.file))
}

fn stem_of(code: &Code, key: FunctionKey) -> &str {
    code.module_of(key).map_or("", |module| module_stem(&module.name))
}

/// A library's name without its version.
pub(super) fn module_stem(name: &str) -> &str {
    name.find(".so.").map_or(name, |position| &name[..position + ".so".len()])
}
