//! Names the methods of an assembly, from the profiler library's listing of its metadata.

use perftap_format::state_machine_method;
use rustc_hash::FxHashSet;

/// Classes that are nested more deeply are named by their innermost ones.
const MAX_NESTING: usize = 32;
/// Longer names are cut, as the profiler library does.
const MAX_NAME_LENGTH: usize = 1024;
/// Methods past this many bytes of names are not traced.
const MAX_NAME_BYTES: usize = 256 << 20;
/// A token's top byte is its table.
const ROW_MASK: u32 = 0xff_ffff;

/// A method that can be traced.
#[derive(Debug, PartialEq)]
pub struct Method {
    /// As in `Namespace.Class.Method`. A state machine has the name of its method.
    pub name: String,
    /// What its entry means.
    pub kind: MethodKind,
}

/// What it means that a method is entered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MethodKind {
    /// A call begins.
    #[default]
    Plain,
    /// An iterator goes on, as a callee of its consumer.
    Iterator,
    /// An async method goes on.
    Async,
}

/// One entry for each of the first `method_count` rows, which the types follow. A row is the token of the
/// type that holds it, and a name in UTF-16 that ends in 0.
pub fn parse_listing(listing: &[u8], method_count: usize) -> Vec<Option<Method>> {
    let mut units = listing.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
    let rows = Vec::from_iter(std::iter::from_fn(|| {
        let parent = u32::from(units.next()?) | u32::from(units.next()?) << 16;
        let mut name = Vec::from_iter(units.by_ref().take_while(|&it| it != 0));
        name.truncate(MAX_NAME_LENGTH);
        Some(((parent & ROW_MASK) as usize, String::from_utf16_lossy(&name)))
    }));
    let Some((methods, types)) = rows.split_at_checked(method_count) else { return Vec::new() };
    let of_async = methods.iter().filter(|it| it.1 == "SetStateMachine").map(|it| it.0);
    let of_async = FxHashSet::from_iter(of_async);
    let method = |(row, name): &(usize, String)| {
        let class = Some(class_name(types, *row)).filter(|_| !name.is_empty())?;
        let Some(outer) = state_machine_method(&class) else {
            return Some(Method { name: format!("{class}.{name}"), kind: MethodKind::Plain });
        };
        let kind = match &**name {
            "MoveNext" if of_async.contains(row) => MethodKind::Async,
            _ if name == "MoveNext" || name.ends_with(".MoveNextAsync") => MethodKind::Iterator,
            _ => return None,
        };
        Some(Method { name: outer, kind })
    };
    let mut bytes = 0;
    let within_limit = |row| {
        let method = (bytes < MAX_NAME_BYTES).then(|| method(row))??;
        bytes += method.name.len();
        Some(method)
    };
    methods.iter().map(within_limit).collect()
}

/// All instantiations of a generic class share their name, in which `T` stands for each argument.
fn class_name(types: &[(usize, String)], row: usize) -> String {
    let at = |row: usize| types.get(row.checked_sub(1)?);
    let chain = std::iter::successors(at(row), |it| at(it.0)).take(MAX_NESTING);
    let mut parts = Vec::from_iter(chain.map(|(_, name)| match name.rsplit_once('`') {
        // A generic method's state machine has the method's parameters, which its name does not show.
        Some((name, _)) if name.starts_with('<') => name.into(),
        Some((name, count)) => {
            let count = count.parse::<u8>().unwrap_or(1);
            format!("{name}<{}>", vec!["T"; count.into()].join(","))
        }
        // The class of global functions.
        None if name.is_empty() => "<Module>".into(),
        None => name.clone(),
    }));
    parts.reverse();
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_machine_is_traced_under_its_methods_name() {
        let rows = [
            (1, "Load"),
            (1, ""),
            (2, ".ctor"),
            (2, "MoveNext"),
            (2, "SetStateMachine"),
            (3, "MoveNext"),
            (0, "A.Cache`2"),
            (1, "<Load>d__1`1"),
            (1, "<Keys>d__2"),
        ];
        let units = rows.iter().flat_map(|(parent, name)| {
            [*parent, 0x200].into_iter().chain(name.encode_utf16()).chain([0])
        });
        let methods = parse_listing(&Vec::from_iter(units.flat_map(u16::to_le_bytes)), 6);
        let method = |name, kind| Some(Method { name: format!("A.Cache<T,T>.{name}"), kind });
        let (load, keys) =
            (method("Load", MethodKind::Async), method("Keys", MethodKind::Iterator));
        assert_eq!(methods, [method("Load", MethodKind::Plain), None, None, load, None, keys]);
    }
}
