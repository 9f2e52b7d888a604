//! Formats the names of Java methods.

pub(super) const JAVA: &str = "[java]";
pub(super) const JVM: &str = "[jvm]";

/// HotSpot writes `int a.B.c(long)`, and agents write `La/B;::c` or `La/B;c(J)I`. Stubs have other
/// names.
pub(super) fn parse(text: &str) -> Option<String> {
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
    // Before Java 15 that was a decimal hash.
    let is_number = |text: &str| text.bytes().all(|it| it.is_ascii_digit());
    let class = class.rsplit_once('/').filter(|it| is_number(it.1)).map_or(class, |it| it.0);
    format!("{}.{method}", class.replace('/', "."))
}

/// A class names its file without the folders, which by convention are its package.
pub(super) fn source_path(class: &str, file: &str) -> String {
    let package = class.split("/0x").next().and_then(|it| it.rfind('/'));
    format!("{}{file}", package.map_or("", |end| &class[..=end]))
}

/// `[[La/B;` as `a.B[][]`, and `[I` as `int[]`.
pub(super) fn type_name(signature: &str) -> String {
    let element = signature.trim_start_matches('[');
    let name = match element {
        "B" => "byte",
        "C" => "char",
        "D" => "double",
        "F" => "float",
        "I" => "int",
        "J" => "long",
        "S" => "short",
        "Z" => "boolean",
        // A hidden class has its address after a dot.
        class => {
            class.strip_prefix('L').and_then(|it| it.split([';', '.']).next()).unwrap_or(class)
        }
    };
    name.replace('/', ".") + &"[]".repeat(signature.len() - element.len())
}
