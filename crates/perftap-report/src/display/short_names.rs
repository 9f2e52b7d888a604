//! Shortens C++ and Rust names.

use perftap_format::FOLDED_SEPARATOR;

/// C++'s multi-character operators, each listed before any that is a prefix of it.
const OPERATORS: [&str; 26] = [
    "()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "==", "!=", "->", "++", "--",
    "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "&&", "||", "\"\"",
];

/// The name without parameter lists, and with `<…>` for template and generic arguments. A Rust
/// method is shown as `Type::method`.
pub fn short_name(name: &str) -> String {
    let short = |name| {
        let short = without_arguments(name);
        by_type(&short).unwrap_or(short)
    };
    name.split(FOLDED_SEPARATOR).map(short).collect::<Vec<_>>().join(FOLDED_SEPARATOR)
}

/// `<Type as Trait>::f`, `<Type>::f` and `module::<impl Trait for Type>::f`, as `Type::f`.
fn by_type(name: &str) -> Option<String> {
    let start = if name.starts_with('<') { 0 } else { name.find("::<impl ")? + "::".len() };
    let end = start + closing(&name[start..], '<', '>')?;
    let owner = name[start + 1..end - 1].trim_start_matches("impl ");
    let owner = owner.rsplit_once(" for ").map_or(owner, |(_, kind)| kind);
    let owner = match owner.rsplit_once(" as ") {
        // The trait is more informative than a type parameter.
        Some((kind, of_trait)) => {
            if kind.len() == 1 {
                of_trait
            } else {
                kind
            }
        }
        None => owner,
    };
    name[end..].starts_with("::").then(|| format!("{owner}{}", &name[end..]))
}

fn without_arguments(name: &str) -> String {
    let mut short = String::new();
    let (mut rest, mut operator_end) = (name, None);
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        let after_word = short.ends_with(|last: char| last.is_alphanumeric() || last == '_')
            || operator_end == Some(short.len());
        if short.ends_with("operator") && !character.is_alphanumeric() {
            let symbol = OPERATORS.iter().find(|symbol| rest.starts_with(**symbol));
            length = symbol.map_or(length, |symbol| symbol.len());
            short += &rest[..length];
            operator_end = Some(short.len());
        } else if character == '<' && opens_arguments(&short, after_word, rest) {
            let Some(end) = closing(rest, '<', '>') else { return name.into() };
            short += "<…>";
            length = end;
        } else if character == '(' && opens_parameters(&short, after_word) {
            let Some(end) = closing(rest, '(', ')') else { return name.into() };
            length = end + if rest[end..].starts_with(" const") { " const".len() } else { 0 };
        } else {
            short.push(character);
        }
        rest = &rest[length..];
    }
    short
}

/// Whether a `<` starts generic arguments. In Rust's `<Type as Trait>::f` and
/// `module::<impl Type>::f` it does not.
fn opens_arguments(before: &str, after_word: bool, rest: &str) -> bool {
    after_word || before.ends_with("< ") || (before.ends_with("::") && !rest.starts_with("<impl "))
}

/// Whether a `(` starts a parameter list. In Go's `main.(*T).f` and C++'s
/// `(anonymous namespace)::f` it does not.
fn opens_parameters(before: &str, after_word: bool) -> bool {
    after_word || before.ends_with(['>', ']'])
}

/// The length of the bracketed text that `text` begins with.
fn closing(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 0;
    for (position, character) in text.char_indices() {
        if character == open {
            depth += 1;
        } else if character == close && !text[..position].ends_with('-') {
            depth -= 1;
            if depth == 0 {
                return Some(position + 1);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn arguments_and_parameters_go() {
        for (long, short) in [
            (
                "std::vector<int, std::allocator<int> >::at(unsigned long) const",
                "std::vector<…>::at",
            ),
            ("ns::operator!=<char const*, A<B> >(int)", "ns::operator!=<…>"),
            ("operator< <A>(A, A)", "operator< <…>"),
            ("core::str::<impl str>::len", "str::len"),
            ("de::<impl de::Visitor for app::Row<T>>::visit", "app::Row<…>::visit"),
            ("<I as core::iter::Iterator>::fold", "core::iter::Iterator::fold"),
            ("Less::operator()(int, int)", "Less::operator()"),
            ("operator<<(std::ostream&, A<B> const&)", "operator<<"),
            ("(anonymous namespace)::run(void (*)(int))", "(anonymous namespace)::run"),
            ("<alloc::vec::Vec<T,A> as core::ops::Drop>::drop", "alloc::vec::Vec<…>::drop"),
            ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place::<…>"),
        ] {
            assert_eq!(short_name(long), short);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in ["main.(*Server).run", "[kernel, not sampled]", "a<b", "<module>"] {
            assert_eq!(short_name(name), name);
        }
    }
}
