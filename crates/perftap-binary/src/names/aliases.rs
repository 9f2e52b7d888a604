//! Distinguishes functions merged by identical code folding (ICF) from aliases of one function.
//!
//! Linkers and compilers fold identical functions into one. The symbol table does not mark that, so
//! it is inferred from the names.

use perftap_format::FOLDED_SEPARATOR;

use super::demangle::is_mangled;
use crate::Image;

/// Hundreds of instances of a template may have the same code.
const MAX_SHOWN: usize = 4;

/// One of the symbols at an address.
pub(super) struct Alias<'a> {
    /// Without a version or a clone's suffix.
    pub stem: &'a str,
    pub is_local: bool,
    pub is_weak: bool,
}

/// Whether exported C symbols that share an address must be aliases, which are common in a
/// library's interface.
///
/// GNU ld has no identical code folding, and compilers fold no exported function. The linkers that
/// can fold identify themselves in the image or, after stripping, in its debug file.
pub(super) fn exports_only_aliases(images: &[&Image]) -> bool {
    let may_fold = |image: &&Image| {
        let comment = image.section_bytes(".comment").unwrap_or_default();
        let names = |linker: &[u8]| comment.windows(linker.len()).any(|it| it == linker);
        names(b"LLD ") || names(b"mold ") || image.section(".note.gnu.gold-version").is_some()
    };
    images.first().is_some_and(|it| it.is_library()) && !images.iter().any(may_fold)
}

/// The symbols at one address that name distinct functions rather than aliases.
pub(super) fn distinct<'a>(aliases: &[Alias<'a>], exports_only_aliases: bool) -> Vec<&'a str> {
    // The usual ways to declare an alias in C.
    let is_alias = |it: &Alias| {
        let extends = |other: &Alias| {
            it.stem.strip_suffix(other.stem).is_some_and(|prefix| prefix.ends_with('_'))
                || matches!(it.stem.strip_prefix(other.stem), Some("64" | "_ifunc"))
        };
        exports_only_aliases && !it.is_local
            || it.is_weak
            || it.stem.starts_with('_')
            || aliases.iter().take(32).any(extends)
    };
    let own = aliases.iter().filter(|it| is_mangled(it.stem.as_bytes()) || !is_alias(it));
    own.map(|it| it.stem).collect()
}

/// The display name of code that all of these functions share.
pub(super) fn folded_name(mut names: Vec<String>) -> String {
    if names.len() > MAX_SHOWN {
        let more = names.len() - (MAX_SHOWN - 1);
        names.splice(MAX_SHOWN - 1.., [format!("{more} more")]);
    }
    names.join(FOLDED_SEPARATOR)
}
