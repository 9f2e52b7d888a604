//! Takes the noise out of C++ and Rust names.

/// The name without parameter lists, and with `<…>` for the arguments of templates and generics.
pub(crate) fn short_name(name: &str) -> String {
    let mut short = String::new();
    let mut rest = name;
    while let Some(character) = rest.chars().next() {
        let mut length = character.len_utf8();
        let after_word = short.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        if short.ends_with("operator") && !character.is_alphanumeric() {
            let symbols = rest.find(|it| !"<>=-".contains(it)).unwrap_or(rest.len());
            length = if rest.starts_with("()") { 2 } else { symbols.max(length) };
            short += &rest[..length];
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

/// Rust's `<Type as Trait>::f` and `module::<impl Type>::f` say whose function it is, and stay.
fn opens_arguments(before: &str, after_word: bool, rest: &str) -> bool {
    after_word || (before.ends_with("::") && !rest.starts_with("<impl "))
}

/// Go's `main.(*T).f` and C++'s `(anonymous namespace)::f` open none.
fn opens_parameters(before: &str, after_word: bool) -> bool {
    after_word || before.ends_with(['>', ')', ']', '=', '<', '+', '-', '*', '!'])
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
            ("Less::operator()(int, int)", "Less::operator()"),
            ("operator<<(std::ostream&, A<B> const&)", "operator<<"),
            ("(anonymous namespace)::run(void (*)(int))", "(anonymous namespace)::run"),
            (
                "<alloc::vec::Vec<T,A> as core::ops::Drop>::drop",
                "<alloc::vec::Vec<…> as core::ops::Drop>::drop",
            ),
            ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place::<…>"),
        ] {
            assert_eq!(short_name(long), short);
        }
    }

    #[test]
    fn other_names_stay() {
        for name in
            ["main.(*Server).run", "[kernel, not sampled]", "a<b", "core::str::<impl str>::len"]
        {
            assert_eq!(short_name(name), name);
        }
    }
}
