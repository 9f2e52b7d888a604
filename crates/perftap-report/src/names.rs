//! Helpers for the names of functions, modules and files.

/// Whether `text` starts with any of `prefixes`.
pub(crate) fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// The last component of a path. A name in brackets is not a path, and is returned whole.
pub fn base_name(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some((_, name)) if !name.is_empty() && !path.starts_with('[') => name,
        _ => path,
    }
}
