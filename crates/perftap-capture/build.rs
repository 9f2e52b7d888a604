//! Translates `src/ebpf/abi` into a C header, and checks that the committed eBPF object was
//! compiled with that header. With `--print` it prints the header, for `programs/build`.

const COMMITTED: &str = include_str!("src/ebpf/programs/abi.h");

/// An item of `shared!`, after its documentation.
enum Item {
    Constant(&'static str, u64),
    Enum(&'static str, Vec<(Docs, &'static str)>),
    /// `struct` or `union`, its name, and each field's name and Rust type.
    Composite(&'static str, &'static str, Vec<(Docs, &'static str, &'static str)>),
}

type Docs = &'static [&'static str];

/// Defines the constants, since they may refer to each other, and lists all items.
macro_rules! shared {
    (@ [$($items:expr,)*]) => {
        pub fn items() -> Vec<(Docs, Item)> {
            vec![$($items),*]
        }
    };
    (
        @ [$($items:expr,)*] $(#[doc = $doc:literal])*
        const $name:ident: $type:ty = $value:expr; $($rest:tt)*
    ) => {
        const $name: $type = $value;
        shared!(@ [
            $($items,)* (&[$($doc),*], Item::Constant(stringify!($name), $name as u64)),
        ] $($rest)*);
    };
    (
        @ [$($items:expr,)*] $(#[doc = $doc:literal])*
        enum $name:ident { $($(#[doc = $variant_doc:literal])* $variant:ident,)* } $($rest:tt)*
    ) => {
        shared!(@ [$($items,)* (&[$($doc),*], Item::Enum(stringify!($name), vec![
            $((&[$($variant_doc),*], stringify!($variant))),*
        ])),] $($rest)*);
    };
    (
        @ [$($items:expr,)*] $(#[doc = $doc:literal])*
        $keyword:ident $name:ident { $($(#[doc = $field_doc:literal])* $field:ident: $type:ty,)* }
        $($rest:tt)*
    ) => {
        shared!(@ [$($items,)* (&[$($doc),*], Item::Composite(
            stringify!($keyword),
            stringify!($name),
            vec![$((&[$($field_doc),*], stringify!($field), stringify!($type))),*],
        )),] $($rest)*);
    };
    (@ [$($items:expr,)*] $($rest:tt)*) => {
        compile_error!(concat!("`shared!` cannot translate: ", stringify!($($rest)*)));
    };
    ($($all:tt)*) => {
        shared!(@ [] $($all)*);
    };
}

mod records {
    use super::{Docs, Item};
    include!("src/ebpf/abi/records.rs");
}

mod maps {
    use super::{Docs, Item};
    include!("src/ebpf/abi/maps.rs");
}

fn main() {
    let items: Vec<_> = records::items().into_iter().chain(maps::items()).collect();
    let header = c_header(&items);
    if std::env::args().any(|argument| argument == "--print") {
        return print!("{header}");
    }
    // Cargo also reruns it when a file that it includes has changed.
    println!("cargo::rerun-if-changed=build.rs");
    if header != COMMITTED {
        println!("cargo::error=src/ebpf/abi has changed; run src/ebpf/programs/build");
    }
}

fn c_header(items: &[(Docs, Item)]) -> String {
    let mut header = String::from("/* Generated from `../abi` by `build`. Do not edit. */\n");
    let mut defined = Vec::new();
    let (constants, types): (Vec<_>, Vec<_>) =
        items.iter().partition(|it| matches!(it.1, Item::Constant(..)));
    for item in constants.into_iter().chain(types) {
        define(item, items, &mut defined, &mut header);
    }
    header
}

/// Appends an item, after the types of its fields.
fn define(
    (docs, item): &(Docs, Item),
    items: &[(Docs, Item)],
    defined: &mut Vec<&'static str>,
    header: &mut String,
) {
    if defined.contains(&item.name()) {
        return;
    }
    defined.push(item.name());
    let (head, body): (_, String) = match item {
        Item::Constant(name, value) => {
            *header += &format!("\n{}enum {{ {name} = {value} }};\n", comment(docs, ""));
            return;
        }
        Item::Enum(name, variants) => {
            let variant = |(docs, variant): &(Docs, &str)| {
                let constant = snake_case(&format!("{name}{variant}")).to_uppercase();
                format!("{}    {constant},\n", comment(docs, "    "))
            };
            (format!("{} : u8", item.c_type()), variants.iter().map(variant).collect())
        }
        Item::Composite(_, _, fields) => {
            let field = |&(docs, name, rust_type): &(Docs, &str, &str)| {
                let (element, length) = split_array(rust_type);
                let c_type = match items.iter().find(|it| it.1.name() == element) {
                    Some(found) => {
                        define(found, items, defined, header);
                        found.1.c_type()
                    }
                    None if element == "bool" => "_Bool".into(),
                    // `i16` is the kernel's `s16`.
                    None => element.replace('i', "s"),
                };
                format!("{}    {c_type} {name}{length};\n", comment(docs, "    "))
            };
            (item.c_type(), fields.iter().map(field).collect())
        }
    };
    *header += &format!("\n{}{head} {{\n{body}}};\n", comment(docs, ""));
}

impl Item {
    fn name(&self) -> &'static str {
        let (Self::Constant(name, _) | Self::Enum(name, _) | Self::Composite(_, name, _)) = self;
        name
    }

    fn c_type(&self) -> String {
        let keyword = if let Self::Composite(keyword, ..) = self { keyword } else { "enum" };
        format!("{keyword} {}", snake_case(self.name()))
    }
}

/// `[u8; N]` gives `u8` and `[N]`.
fn split_array(rust_type: &str) -> (&str, String) {
    match rust_type.trim_matches(['[', ']']).split_once(';') {
        Some((element, length)) => (element.trim(), format!("[{}]", length.trim())),
        None => (rust_type, String::new()),
    }
}

fn snake_case(name: &str) -> String {
    let separated = name.chars().enumerate().flat_map(|(index, letter)| {
        let starts_word = index > 0 && letter.is_ascii_uppercase();
        starts_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    });
    separated.collect()
}

fn comment(docs: Docs, indent: &str) -> String {
    docs.iter().map(|line| format!("{indent}//{line}\n")).collect()
}
