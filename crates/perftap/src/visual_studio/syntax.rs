//! Splits a command line of `/option[:value[,value]]` words, as the Visual Studio tools take them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use anyhow::{Context, Result, bail};

/// A command line.
#[derive(Debug, Default)]
pub struct CommandLine {
    /// Its options, in their order.
    pub switches: Vec<Switch>,
    /// Its other words, such as file names.
    pub operands: Vec<OsString>,
}

/// An option.
#[derive(Debug)]
pub struct Switch {
    /// Its name, spelled as in the list of known ones.
    pub name: &'static str,
    /// What follows the colon, without the quotes around it.
    pub value: Option<OsString>,
}

impl CommandLine {
    /// Options begin with `/`, `-` or `--`, in any letter case. A word such as `/tmp/run.vsp` is a
    /// path, since no option's name has a slash or a dot. An unknown option is an error.
    pub fn parse(words: Vec<OsString>, known: &[&'static str]) -> Result<Self> {
        let mut line = Self::default();
        for word in words {
            let Some((name, value)) = split(word.as_bytes()) else {
                line.operands.push(word);
                continue;
            };
            let Some(name) = known.iter().find(|it| it.eq_ignore_ascii_case(name)) else {
                match nearest(name, known) {
                    Some(near) => {
                        bail!("Error VSP1005: unknown option /{name}; did you mean /{near}?")
                    }
                    None => bail!("Error VSP1005: unknown option /{name}; /? lists the options"),
                }
            };
            let value = value.map(|value| OsStr::from_bytes(unquote(value)).to_owned());
            line.switches.push(Switch { name, value });
        }
        Ok(line)
    }

    /// Each use of an option.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &Switch> {
        self.switches.iter().filter(move |switch| switch.name == name)
    }

    /// The last use of an option.
    pub fn get(&self, name: &str) -> Option<&Switch> {
        self.all(name).last()
    }

    /// Whether an option is used.
    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}

impl Switch {
    /// Its value, which it must have.
    pub fn required(&self) -> Result<&OsStr> {
        let value = self.value.as_deref().filter(|value| !value.is_empty());
        value.with_context(|| format!("/{0} needs a value, as in /{0}:VALUE", self.name))
    }

    /// Its value's parts between commas; none if it has no value. Quotes protect a comma.
    pub fn parts(&self) -> Vec<String> {
        let Some(value) = self.value.as_deref().filter(|value| !value.is_empty()) else {
            return Vec::new();
        };
        let mut quoted = false;
        let is_separator = |&byte: &u8| {
            quoted ^= byte == b'"';
            byte == b',' && !quoted
        };
        let text = |part: &[u8]| String::from_utf8_lossy(unquote(part.trim_ascii())).into_owned();
        value.as_bytes().split(is_separator).map(text).collect()
    }

    /// Its parts as numbers, of which it must have at least one.
    pub fn numbers<T: FromStr>(&self) -> Result<Vec<T>> {
        self.required()?;
        let number = |part: &String| {
            part.parse()
                .ok()
                .with_context(|| format!("/{} takes a number, not `{part}`", self.name))
        };
        self.parts().iter().map(number).collect()
    }

    /// Its value as one number.
    pub fn number<T: FromStr>(&self) -> Result<T> {
        let [number] = self
            .numbers()?
            .try_into()
            .ok()
            .with_context(|| format!("/{} takes one number", self.name))?;
        Ok(number)
    }

    /// The choice that a part of its value names, in any letter case.
    pub fn choice<T: Copy>(&self, part: &str, choices: &[(&'static str, T)]) -> Result<T> {
        let found = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(part));
        found.map(|choice| choice.1).with_context(|| {
            let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            let hint = nearest(part, &names).map(|near| format!(" (did you mean {near}?)"));
            format!(
                "/{} does not take `{part}`{}; it takes {}",
                self.name,
                hint.unwrap_or_default(),
                names.join(", ")
            )
        })
    }
}

/// The name and the value of a word that is an option.
fn split(word: &[u8]) -> Option<(&str, Option<&[u8]>)> {
    let rest = ["--", "-", "/"].iter().find_map(|prefix| word.strip_prefix(prefix.as_bytes()))?;
    let mut parts = rest.splitn(2, |&byte| byte == b':');
    let name = std::str::from_utf8(parts.next()?).ok()?;
    let is_path = word[0] == b'/' && name.contains(['/', '.']);
    (!name.is_empty() && !is_path).then(|| (name, parts.next()))
}

/// Strips the surrounding quotes, which a command line from a batch file may still have.
fn unquote(text: &[u8]) -> &[u8] {
    match text {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'"') => inner,
        _ => text,
    }
}

fn nearest(wrong: &str, known: &[&'static str]) -> Option<&'static str> {
    let wrong = wrong.to_lowercase();
    let scored =
        known.iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), *name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > 0.75).map(|best| best.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> Result<CommandLine> {
        CommandLine::parse(words.iter().map(Into::into).collect(), &["output", "mark", "CS"])
    }

    #[test]
    fn options_take_either_prefix_and_any_case() {
        let line =
            parse(&["-OUTPUT:\"/tmp/a b:c\"", "/tmp/x", "/cs", "/Mark:1,\"a,b\",", "/x.vsp"])
                .unwrap();
        assert_eq!(line.get("output").unwrap().required().unwrap(), "/tmp/a b:c");
        assert_eq!(line.get("mark").unwrap().parts(), ["1", "a,b", ""]);
        assert!(line.has("CS"));
        assert_eq!(line.operands, ["/tmp/x", "/x.vsp"]);
    }

    #[test]
    fn an_unknown_option_suggests_the_nearest() {
        assert!(parse(&["/ouput:x"]).unwrap_err().to_string().contains("did you mean /output?"));
        assert!(parse(&["/zzz"]).unwrap_err().to_string().contains("/? lists"));
    }
}
