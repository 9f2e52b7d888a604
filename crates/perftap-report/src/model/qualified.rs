//! Disambiguates functions of a module that share a name, such as static functions in two files.

use perftap_format::{ModuleKind, SourceFile};
use rustc_hash::FxHashMap;

use super::{Code, Function, FunctionKey};

/// Stands for the file of a function that has none.
const UNKNOWN_FILE: &str = "unknown";

/// No real file name is longer, and the path is copied for each function.
const MAX_PATH_CHARS: usize = 255;

impl Function {
    /// The name shown to users, which also selects the function: `helper`, or `helper@parse.c` if
    /// its module has another `helper`.
    pub fn display_name(&self) -> &str {
        self.qualified_name.as_deref().unwrap_or(&self.name)
    }
}

impl Code {
    /// Gives `NAME@FILE` to each function whose module has one of that name in another file.
    pub(crate) fn qualify_names(&mut self) {
        let identity = |key| Some((&*self.module_of(key)?.name, &*self.function(key).name));
        let file = |key| self.function(key).source.map(|line| line.file);
        let keys = 0..self.functions.len() as FunctionKey;
        // For each name: the first file that has it, and whether another has it too.
        let mut seen = FxHashMap::default();
        for key in keys.clone() {
            let (first, is_shared) = seen.entry(identity(key)).or_insert((file(key), false));
            *is_shared |= *first != file(key);
        }
        let shared: Vec<_> = keys.filter(|&key| seen[&identity(key)].1).collect();
        let paths = if shared.is_empty() { Vec::new() } else { shortest_paths(&self.files) };
        for key in shared {
            let function = &mut self.functions[key as usize];
            let path = function.source.map_or(UNKNOWN_FILE, |line| paths[line.file.index()]);
            function.qualified_name = Some(format!("{}@{path:.MAX_PATH_CHARS$}", function.name));
        }
    }

    /// The name for formats whose readers merge functions by name. Managed functions keep the name
    /// that their runtime gave them.
    pub(crate) fn export_name(&self, key: FunctionKey) -> &str {
        let function = self.function(key);
        match self.module_of(key).map(|module| module.file.kind) {
            Some(ModuleKind::Elf) => function.display_name(),
            _ => &function.name,
        }
    }

    /// Whether the `PLACE` of `NAME@PLACE` is the end of the path of a function's file or module.
    pub(crate) fn is_defined_in(&self, key: FunctionKey, place: &str) -> bool {
        let file = self.function(key).source.map_or(UNKNOWN_FILE, |line| self.path(line));
        let module = self.module_of(key).map(|module| &*module.file.path);
        let ends_in_place = |path: &str| {
            path.strip_suffix(place).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
        };
        module.into_iter().chain([file]).any(ends_in_place)
    }

    /// The functions that a whole name selects, alone or as `NAME@FILE` or `NAME@MODULE`.
    pub fn functions_named(&self, text: &str) -> Vec<FunctionKey> {
        let keys = 0..self.functions.len() as FunctionKey;
        let is_named = |it: &Function| it.name == text || it.display_name() == text;
        let found: Vec<_> = keys.clone().filter(|&key| is_named(self.function(key))).collect();
        let is_meant = |&key: &FunctionKey| {
            let place =
                text.strip_prefix(&self.function(key).name).and_then(|it| it.strip_prefix('@'));
            place.is_some_and(|place| self.is_defined_in(key, place))
        };
        if found.is_empty() { keys.filter(is_meant).collect() } else { found }
    }
}

/// For each file, the shortest suffix of its path, in whole components, that is unique.
fn shortest_paths(files: &[SourceFile]) -> Vec<&str> {
    let components = |index: usize| files[index].path.rsplit('/');
    let mut order: Vec<_> = (0..files.len()).collect();
    order.sort_by(|&a, &b| components(a).cmp(components(b)));
    let mut shared = vec![0; files.len()];
    for pair in order.windows(2) {
        let common =
            components(pair[0]).zip(components(pair[1])).take_while(|(a, b)| a == b).count();
        pair.iter().for_each(|&index| shared[index] = common.max(shared[index]));
    }
    let shorten = |(index, common): (usize, usize)| {
        let path = &*files[index].path;
        path.rmatch_indices('/').nth(common).map_or(path, |(slash, _)| &path[slash + 1..])
    };
    shared.into_iter().enumerate().map(shorten).collect()
}
