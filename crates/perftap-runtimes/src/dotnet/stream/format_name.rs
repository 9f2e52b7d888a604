//! Formats the runtime's names in C# syntax.

/// A method's name, with its class. Overloads share it.
pub(super) fn method(class: &str, method: &str) -> String {
    match class {
        // Stubs and dynamic methods have no class of their own.
        "" | "dynamicClass" => method.into(),
        _ => format!("{}.{method}", self::class(class)),
    }
}

/// ``List`1[Outer+Inner][]`` as `List<Outer.Inner>[]`.
pub(super) fn class(name: &str) -> String {
    let (mut formatted, mut closers) = (String::with_capacity(name.len()), Vec::new());
    // Shared generic code has `System.__Canon` as its type argument.
    let name = name.replace("System.__Canon", "T");
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '`' => while characters.next_if(char::is_ascii_digit).is_some() {},
            '+' => formatted.push('.'),
            '[' => {
                let is_array = matches!(characters.peek(), Some(']' | ',' | '*'));
                formatted.push(if is_array { '[' } else { '<' });
                closers.push(if is_array { ']' } else { '>' });
            }
            ']' => formatted.push(closers.pop().unwrap_or(']')),
            _ => formatted.push(character),
        }
    }
    formatted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generics_and_nested_classes_read_as_in_source() {
        assert_eq!(
            class("A.Map`2+Entry[B.Key+Id,System.Int32[,]][]"),
            "A.Map.Entry<B.Key.Id,System.Int32[,]>[]"
        );
        assert_eq!(method("A.List`1[System.__Canon]", "Add"), "A.List<T>.Add");
        assert_eq!(method("Program+<>c", "<Main>b__0"), "Program.<>c.<Main>b__0");
        assert_eq!(method("dynamicClass", "IL_STUB_PInvoke"), "IL_STUB_PInvoke");
    }
}
