//! The names that .NET's compilers generate, which the recorder and the readers both need.

/// The async method or iterator that a class is the state machine of: `A.Run` for `A.<Run>d__3`, and
/// `A.<>c.<Run>b__0` for a lambda's `A.<>c.<<Run>b__0>d`.
pub fn state_machine_method(class: &str) -> Option<String> {
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '>') - i32::from(character == '<');
        depth == 0 && character == '.'
    };
    let (outer, own) = class.rsplit_once(is_separator)?;
    let own = own.strip_prefix('<')?;
    let mut depth = 1;
    let (method, rest) = own.split_once(|character| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0
    })?;
    let (suffix, arguments) = rest.split_at(rest.find('<').unwrap_or(rest.len()));
    let is_state_machine = suffix == "d" || suffix.starts_with("d__");
    // An explicit implementation of an interface has dashes in place of its dots.
    is_state_machine.then(|| format!("{outer}{arguments}.{}", method.replace('-', ".")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_machine_is_named_after_its_method() {
        for (class, method) in [
            ("Shop.Cart.<FetchAsync>d__3", Some("Shop.Cart.FetchAsync")),
            ("Program.<>c.<<<Main>$>b__0_0>d", Some("Program.<>c.<<Main>$>b__0_0")),
            ("A.Cache.<Load>d__1<System.Int32>", Some("A.Cache<System.Int32>.Load")),
            (
                "A.<System-IAsyncDisposable-DisposeAsync>d__2",
                Some("A.System.IAsyncDisposable.DisposeAsync"),
            ),
            ("A.Box<B.<Run>d__1>", None),
            ("A.<>c__DisplayClass1_0", None),
            ("<Run>d__1", None),
        ] {
            assert_eq!(state_machine_method(class).as_deref(), method, "{class}");
        }
    }
}
