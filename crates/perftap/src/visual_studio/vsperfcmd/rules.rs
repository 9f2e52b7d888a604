//! VSPerfCmd's options, and which may share a line.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};

use crate::terminal::say;
use crate::visual_studio::syntax::{CommandLine, Switch};

#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "start", "output", "user", "crosssession", "CS", "waitstart", "startwait", "wincounter",
    "automark", "events", "launch", "args", "console", "lineoff", "targetclr", "attach", "detach",
    "timer", "pf", "sys", "counter", "gc", "globalon", "globaloff", "processon", "processoff",
    "threadon", "threadoff", "mark", "status", "shutdown", "querycounters", "admin", "driver", "U",
    "?", "help",
];

/// The options that choose what is sampled.
pub(super) const EVENTS: [&str; 5] = ["timer", "pf", "sys", "counter", "gc"];

/// Options that have no effect here, and why.
const IGNORED_OPTIONS: &[(&str, &str)] = &[
    ("crosssession", "Linux has no logon sessions to cross"),
    ("CS", "Linux has no logon sessions to cross"),
    ("console", "a launched program uses this terminal"),
    ("lineoff", "lines cost the target nothing"),
    ("targetclr", "a Linux process has one runtime"),
    ("U", "output is always UTF-8"),
];

/// Each option, and the options of which at least one must be given with it.
const REQUIRES_ONE_OF: &[(&str, &[&str])] = &[
    ("start", &["output"]),
    ("output", &["start"]),
    ("user", &["start"]),
    ("wincounter", &["start"]),
    ("automark", &["wincounter"]),
    ("args", &["launch"]),
    ("gc", &["launch", "attach", "start"]),
    ("timer", &["launch", "attach", "start"]),
    ("pf", &["launch", "attach", "start"]),
    ("sys", &["launch", "attach", "start"]),
    ("counter", &["launch", "attach", "start"]),
];

const STANDALONE: [&str; 5] = ["admin", "mark", "status", "shutdown", "querycounters"];

/// At most one of each of these groups.
const EXCLUSIVE: &[&[&str]] = &[
    &EVENTS,
    &["globalon", "globaloff"],
    &["start", "detach"],
    &["launch", "attach", "detach"],
    &["output"],
];

const WITHOUT_VALUE: [&str; 4] = ["globalon", "globaloff", "status", "querycounters"];

/// Splits the line and checks it. Options without effect are mentioned, and left out.
pub(super) fn parse(words: Vec<OsString>) -> Result<CommandLine> {
    let mut line = CommandLine::parse(words, OPTIONS)?;
    // The parts of `/admin` may also be given as separate words.
    if let [Switch { name: "admin", value: Some(value) }] = &mut line.switches[..] {
        line.operands.drain(..).for_each(|word| value.extend([OsString::from(","), word]));
    }
    if let Some(word) = line.operands.first() {
        bail!(
            "Error VSP1005: {word:?} is not an option; a value follows a colon, as in /attach:1234"
        );
    }
    ensure!(!line.has("driver"), "/driver is obsolete; use /admin:driver,start and the like");
    for (name, reason) in IGNORED_OPTIONS {
        if line.switches.extract_if(.., |switch| switch.name == *name).count() > 0 {
            say(format!("/{name} does nothing on Linux: {reason}."));
        }
    }
    for switch in &mut line.switches {
        switch.name = if switch.name == "startwait" { "waitstart" } else { switch.name };
        ensure!(
            switch.value.is_none() || !WITHOUT_VALUE.contains(&switch.name),
            "/{} takes no value",
            switch.name
        );
    }
    line.all("attach").try_for_each(|switch| switch.required().map(drop))?;
    for (name, required) in REQUIRES_ONE_OF.iter().filter(|(name, _)| line.has(name)) {
        ensure!(
            required.iter().any(|it| line.has(it)),
            "Error VSP1311: /{name} needs /{}",
            required.join(" or /")
        );
    }
    if let Some(name) = STANDALONE.iter().find(|name| line.has(name)) {
        ensure!(
            line.switches.len() == 1,
            "/{name} must stand alone; give the other options in a command of their own"
        );
    }
    for group in EXCLUSIVE {
        let mut used: Vec<&str> =
            line.switches.iter().map(|it| it.name).filter(|it| group.contains(it)).collect();
        let may_repeat =
            |name| ["attach", "detach"].contains(&name) || name == "counter" && starts_trace(&line);
        used.dedup_by(|one, other| one == other && may_repeat(one));
        if let [one, other, ..] = used[..] {
            bail!("/{one} and /{other} cannot share a line; choose one");
        }
    }
    Ok(line)
}

pub(super) fn starts_trace(line: &CommandLine) -> bool {
    let mode = line.get("start").and_then(|it| it.parts().into_iter().next());
    mode.is_some_and(|it| it.eq_ignore_ascii_case("trace"))
}
