//! The Visual Studio tools' syntax: a word on each line. Nothing is executed.

#![no_main]

#[path = "../../crates/perftap/src/visual_studio/vsperfcmd/rules.rs"]
mod rules;
#[path = "../../crates/perftap/src/visual_studio/syntax.rs"]
mod syntax;

/// The module paths that the included source files import.
mod visual_studio {
    pub(crate) use crate::syntax;
}
mod terminal {
    pub fn say(_: impl AsRef<str>) {}
}

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use syntax::CommandLine;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let words = || input.split(|&byte| byte == b'\n').map(|it| OsString::from_vec(it.into()));
    rules::parse(words().collect()).ok();
    let known = ["summary", "output", "start", "attach", "msfilter", "mark", "xml"];
    let Ok(line) = CommandLine::parse(words().collect(), &known) else { return };
    assert_eq!(line.switches.len() + line.operands.len(), words().count());
    for switch in &line.switches {
        switch.number::<f64>().ok();
        switch.numbers::<u32>().ok();
        for part in switch.parts() {
            switch.choice(&part, &[("Function", ()), ("CallTree", ())]).ok();
        }
    }
});
