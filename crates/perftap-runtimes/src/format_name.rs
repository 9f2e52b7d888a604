//! Formats the symbol names that runtimes give their generated code as source-level names.

use std::sync::Arc;

use perftap_stacks::{CodeLine, GeneratedCode, JIT_MODULE, Linkage};

use super::Kind;

pub(super) const JAVA: &str = "[java]";
pub(super) const JVM: &str = "[jvm]";
pub(super) const INTERPRETER: &str = "Interpreter";
const JAVASCRIPT: &str = "[javascript]";
const PYTHON: &str = "[python]";

/// Longer names are truncated.
const MAX_NAME: usize = 4096;

/// The code that a perf map or a jitdump calls `name`.
pub(super) fn code(start: u64, size: u64, name: &str, kind: Option<Kind>) -> GeneratedCode {
    let name = &name[..name.floor_char_boundary(MAX_NAME)];
    let new = |name: String, module: &str| GeneratedCode::new(start, size, name, module.into());
    if let Some((name, file)) = name.strip_prefix("py::").and_then(|it| it.split_once(':')) {
        let source = Some(CodeLine { file: file.into(), line: 0 });
        return GeneratedCode {
            source,
            linkage: Linkage::Trampoline(size),
            ..new(name.into(), PYTHON)
        };
    }
    if let Some((name, source)) = javascript(name) {
        return GeneratedCode { source, ..new(name, JAVASCRIPT) };
    }
    match kind {
        Some(Kind::Jvm) if name == INTERPRETER => {
            GeneratedCode { linkage: Linkage::Interpreter, ..new(name.into(), JVM) }
        }
        Some(Kind::Jvm) => java(name).map_or_else(|| new(name.into(), JVM), |it| new(it, JAVA)),
        Some(Kind::DotNet) if let Some((name, assembly)) = dotnet(name) => {
            new(name, &format!("{assembly}.dll"))
        }
        _ => new(name.into(), JIT_MODULE),
    }
}

pub(super) fn is_javascript(code: &GeneratedCode) -> bool {
    &*code.module == JAVASCRIPT
}

/// The path of a source file, which Node gives as a URL for a module.
pub(super) fn path(text: &str) -> Arc<str> {
    let Some(url) = text.strip_prefix("file://") else { return text.into() };
    let mut parts = url.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part.bytes().skip(2))),
            None => bytes.extend(b"%".iter().copied().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

/// V8 writes `TAG:` and a sign for the tier, then `NAME FILE:LINE:COLUMN`. Name and file may hold
/// spaces.
fn javascript(text: &str) -> Option<(String, Option<CodeLine>)> {
    const TAGS: [&str; 6] =
        ["JS", "LazyCompile", "Function", "InterpretedFunction", "Eval", "Script"];
    let (tag, rest) = text.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
    if tag == "RegExp" {
        return Some((format!("/{rest}/"), None));
    }
    let rest = TAGS.contains(&tag).then(|| rest.trim_start_matches(['~', '^', '+', '*', '\'']))?;
    let located = || {
        let (rest, last) = without_number(rest)?;
        let (rest, line) = without_number(rest).unwrap_or((rest, last));
        let starts = [" /", " file:", " node:"].into_iter().filter_map(|it| rest.find(it));
        let (name, file) = rest.split_at(starts.min().or(rest.rfind(' '))?);
        let file = path(&file[1..]);
        let name = match name {
            "" => format!("(anonymous {}:{line})", file.rsplit('/').next()?),
            _ => name.to_owned(),
        };
        Some((name, Some(CodeLine { file, line })))
    };
    let name =
        ["-liftoff", "-turbofan"].iter().find_map(|tier| rest.strip_suffix(tier)).unwrap_or(rest);
    located().or_else(|| Some((if name.is_empty() { "(anonymous)" } else { name }.into(), None)))
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

/// HotSpot writes `int a.B.c(long)`, and agents write `La/B;::c` or `La/B;c(J)I`. Stubs have other
/// names.
fn java(text: &str) -> Option<String> {
    let head = text.split('(').next()?;
    if let Some((class, method)) = head.strip_prefix('L').and_then(|it| it.split_once(';')) {
        return Some(java_method(class, method.trim_start_matches(':')));
    }
    let (class, method) =
        head.split_once(' ').filter(|_| text.ends_with(')'))?.1.rsplit_once('.')?;
    Some(java_method(class, method))
}

/// A lambda's class has its address after its name, which differs from run to run.
pub(super) fn java_method(class: &str, method: &str) -> String {
    let class = ["/0x", "+0x"].iter().find_map(|it| class.split_once(it)).map_or(class, |it| it.0);
    format!("{}.{method}", class.replace('/', "."))
}

/// CoreCLR writes `instance void [Assembly] A.B::C(int32)[Tier]`.
fn dotnet(text: &str) -> Option<(String, &str)> {
    let (before, after) = text.split_once("::")?;
    let (assembly, class) = before.rsplit_once(" [")?.1.split_once("] ")?;
    Some((format!("{class}.{}", after.split('(').next()?), assembly))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_tiers_and_descriptors_and_keep_their_places() {
        let (jvm, dotnet) = (Some(Kind::Jvm), Some(Kind::DotNet));
        for (raw, kind, shown) in [
            ("JS:*hot /srv/a.js:1:13", None, "[javascript] hot /srv/a.js:1"),
            ("LazyCompile:~get v /my app/a.js:2", None, "[javascript] get v /my app/a.js:2"),
            (
                "JS:^ file:///a%20b/c%.mjs:3:77",
                None,
                "[javascript] (anonymous c%.mjs:3) /a b/c%.mjs:3",
            ),
            ("JS:+'emit node:events:643:19", None, "[javascript] emit node:events:643"),
            ("JS:sum-3-liftoff", None, "[javascript] sum-3"),
            ("RegExp:a+b", None, "[javascript] /a+b/"),
            ("py::A.f.<locals>.g:/srv/a:b.py", None, "[python] A.f.<locals>.g /srv/a:b.py:0"),
            ("int[] a.B$In.f(java.lang.String[], int)", jvm, "[java] a.B$In.f"),
            ("void A$$Lambda$1/0x00007fc8ac000a08.run()", jvm, "[java] A$$Lambda$1.run"),
            ("La/B;::c", jvm, "[java] a.B.c"),
            ("StubRoutines (1)", jvm, "[jvm] StubRoutines (1)"),
            ("instance void [App] A.B::C(int32)[OptimizedTier1]", dotnet, "App.dll A.B.C"),
            ("Script::run(int a.b)", None, "[jit] Script::run(int a.b)"),
        ] {
            let code = code(0, 8, raw, kind);
            let place =
                code.source.map(|it| format!(" {}:{}", it.file, it.line)).unwrap_or_default();
            assert_eq!(format!("{} {}{place}", code.module, code.name), shown);
        }
    }
}
