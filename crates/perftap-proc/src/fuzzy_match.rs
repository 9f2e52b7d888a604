//! Fuzzy matching of the names that users type.

/// A name without its case, spaces, hyphens and underscores.
pub fn fold(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_'], "")
}

/// ` (did you mean X?)` for the nearest of the known names, or nothing if none is near.
pub fn suggestion<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let typed = fold(typed);
    let likeness = |name: &S| strsim::normalized_damerau_levenshtein(&typed, &fold(name.as_ref()));
    let near = known.into_iter().map(|name| (likeness(&name), name)).filter(|pair| pair.0 >= 0.5);
    near.min_by(|a, b| b.0.total_cmp(&a.0))
        .map(|(_, name)| format!(" (did you mean `{}`?)", name.as_ref()))
        .unwrap_or_default()
}
