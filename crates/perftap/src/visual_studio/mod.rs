//! The command lines of the Visual Studio Profiling Tools.

mod syntax;
pub mod vsinstr;
pub mod vsperfclrenv;
pub mod vsperfcmd;
pub mod vsperfreport;

use std::ffi::OsStr;
use std::path::Path;

const TOOLS: &[&str] = &["vsperfcmd", "vsperfreport", "vsinstr", "vsperfclrenv"];

/// The subcommand that a link to perftap stands for, such as `VSPerfCmd.exe`.
pub fn tool_named(program: &OsStr) -> Option<&'static str> {
    let name = Path::new(program).file_name()?.to_str()?.to_lowercase();
    TOOLS.iter().copied().find(|tool| name.strip_suffix(".exe").unwrap_or(&name) == *tool)
}
