//! Demangles symbols and strips compiler-generated suffixes.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::bytes::MAX_NAME_LEN;

/// The standard library's templates exceed the demangler's default recursion limit.
const MAX_RECURSION: u32 = 256;

/// The suffixes that compilers append, after a dot, to clones and split parts of a function.
const CLONE_SUFFIXES: &[&str] = &[
    "cold",
    "isra",
    "part",
    "constprop",
    "llvm",
    "lto_priv",
    "localalias",
    "clone",
    "specialized",
    "__uniq",
    "__part",
    "argprom",
    "abi0",
];

/// The symbol of the function that this is a clone or a version of.
pub(super) fn without_suffixes(symbol: &str) -> &str {
    let symbol = symbol.split_once('@').map_or(symbol, |(name, _version)| name);
    let is_suffix = |part: &str| CLONE_SUFFIXES.contains(&part);
    let mut end = symbol.len();
    // A number is stripped only after a known suffix: Go has names such as `main.init.0`.
    for (dot, _) in symbol.rmatch_indices('.').filter(|(dot, _)| *dot > 0) {
        let part = symbol[dot + 1..].split('.').next().unwrap_or_default();
        if is_suffix(part) {
            end = dot;
        } else if !part.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            break;
        }
    }
    &symbol[..end]
}

pub(super) fn is_mangled(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_Z") || symbol.starts_with(b"_R")
}

/// Demangles a symbol, or returns it as it is.
pub(super) fn demangle(symbol: &str) -> String {
    let demangled = match rustc_demangle::try_demangle(symbol) {
        _ if !is_mangled(symbol.as_bytes()) => None,
        Ok(rust) if is_rust(symbol) => BoundedString::text(|name| write!(name, "{rust:#}")),
        _ => demangle_cpp(symbol),
    };
    demangled.unwrap_or_else(|| symbol.to_owned())
}

/// Omits the parameters if they are too long or cannot be parsed.
fn demangle_cpp(symbol: &str) -> Option<String> {
    let limits = ParseOptions::default().recursion_limit(MAX_RECURSION);
    let (parsed, unread) = Symbol::with_tail_and_options(symbol.as_bytes(), &limits).ok()?;
    let options = DemangleOptions::new().no_return_type().recursion_limit(MAX_RECURSION);
    let text = |options| BoundedString::text(|name| parsed.structured_demangle(name, &options));
    unread.is_empty().then(|| text(options)).flatten().or_else(|| text(options.no_params()))
}

/// Rust's legacy mangling is a subset of C++'s, recognized by its hash.
fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R") || symbol.contains("17h")
}

/// A string with a length limit, since a short symbol can demangle to gigabytes.
struct BoundedString(String);

impl BoundedString {
    fn text(write: impl FnOnce(&mut BoundedString) -> fmt::Result) -> Option<String> {
        let mut text = BoundedString(String::new());
        write(&mut text).ok().map(|()| text.0)
    }
}

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_NAME_LEN {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

/// Ranks the aliases of one function: the lowest is the public name that callers use.
pub(super) fn alias_rank(symbol: &[u8], is_local: bool) -> impl Ord {
    // glibc keeps obsolete names such as `cfree` under a version that is not the default.
    let version = symbol.iter().position(|byte| *byte == b'@');
    let is_obsolete = version.is_some_and(|at| symbol.get(at + 1) != Some(&b'@'));
    let name = &symbol[..version.unwrap_or(symbol.len())];
    let underscores = name.iter().take_while(|byte| **byte == b'_').count();
    (is_local, is_obsolete, underscores, name.len(), name)
}
