//! Tells functions that share their code from mere aliases of one function.
//!
//! Linkers and compilers fold identical functions into one. Nothing in a symbol table marks that, so the
//! names have to tell.

use perftap_format::FOLDED_SEPARATOR;

use super::spelling::is_mangled;

/// Hundreds of instances of a template may have the same code.
const MAX_SHOWN: usize = 4;

/// One of the symbols at an address.
pub(super) struct Alias<'a> {
    /// Without a version or a clone's suffix.
    pub stem: &'a str,
    pub is_weak: bool,
}

/// The functions of their own among the symbols at one address.
pub(super) fn distinct<'a>(aliases: &[Alias<'a>], is_library: bool) -> Vec<&'a str> {
    // In C, these are the ways of giving a function a second name. A library's C interface is full of others.
    let is_second_name = |it: &Alias| {
        let extends = |other: &Alias| {
            it.stem.strip_suffix(other.stem).is_some_and(|prefix| prefix.ends_with('_'))
                || matches!(it.stem.strip_prefix(other.stem), Some("64" | "_ifunc"))
        };
        is_library || it.is_weak || it.stem.starts_with('_') || aliases.iter().take(32).any(extends)
    };
    let own = aliases.iter().filter(|it| is_mangled(it.stem.as_bytes()) || !is_second_name(it));
    own.map(|it| it.stem).collect()
}

/// The one name for code that all of these functions share.
pub(super) fn joint_name(mut names: Vec<String>) -> String {
    if names.len() > MAX_SHOWN {
        let more = names.len() - (MAX_SHOWN - 1);
        names.splice(MAX_SHOWN - 1.., [format!("{more} more")]);
    }
    names.join(FOLDED_SEPARATOR)
}
