//! `perftap env`: prints the shell commands that make programs join a trace session at startup.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use perftap_agent::dotnet;
use perftap_agent::join::{LIBRARY_NAME, install_libraries};

use crate::terminal::say;

const EXAMPLE: &str = "Example:
  eval \"$(perftap env)\"
  perftap start --mode trace -o start-up.perftap
  ./server
  perftap stop";

/// The arguments of `env`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Environment {
    /// Print the commands that undo it
    #[arg(long)]
    pub off: bool,
    /// Print lines for a systemd unit file instead
    #[arg(long, conflicts_with = "off")]
    pub systemd: bool,
}

impl Environment {
    /// Prints the lines. `command` is the command that the user ran, for the hint.
    pub fn run(self, command: &str) -> Result<ExitCode> {
        let before = env::var("LD_PRELOAD").unwrap_or_default();
        let mut libraries: Vec<&str> = before.split([':', ' ']).collect();
        libraries
            .retain(|it| !it.is_empty() && !Path::new(it).ends_with(LIBRARY_NAME) && !self.systemd);
        let [library, profiler] = if self.off { Default::default() } else { libraries_on_disk()? };
        // It goes last, since a sanitizer's runtime insists on being first.
        libraries.extend((!self.off).then_some(&*library));
        let value = libraries.join(":");
        let mut variables = vec![("LD_PRELOAD", &*value)];
        match other_profiler().filter(|_| !self.systemd) {
            Some(conflict) if !self.off => {
                say(format!(".NET methods will not be traced: {conflict}."))
            }
            Some(_) => {}
            None if self.off => variables.extend(dotnet::variables("").map(|it| (it.0, ""))),
            None => variables.extend(dotnet::variables(&profiler)),
        }
        let mut lines = String::from(if self.systemd { "[Service]\n" } else { "" });
        for (name, value) in variables {
            lines += &match () {
                () if self.systemd => {
                    format!("Environment={:?}\n", format!("{name}={}", value.replace('%', "%%")))
                }
                () if value.is_empty() => format!("unset {name}\n"),
                () => format!("export {name}={}\n", shlex::try_quote(value)?),
            };
        }
        io::stdout().write_all(lines.as_bytes())?;
        match (io::stdout().is_terminal(), self.systemd) {
            (true, true) => {
                say("Add these lines with `systemctl edit UNIT`, and restart the unit.")
            }
            (true, false) => say(format!(
                "A program cannot change its shell's environment, so run: eval \"$({command})\""
            )),
            (false, _) => {}
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Says that the environment names another .NET profiler, if it does.
fn other_profiler() -> Option<String> {
    let (name, ours) = dotnet::PROFILER;
    env::var_os(name).filter(|it| !it.is_empty() && it != ours)?;
    Some(format!("{name} names another profiler, and a runtime loads only one; unset it"))
}

/// The variables with which a launched .NET program is traced.
pub fn dotnet_variables() -> Result<Vec<(OsString, OsString)>> {
    if let Some(conflict) = other_profiler() {
        bail!("cannot trace .NET methods: {conflict}");
    }
    let [_, profiler] = libraries_on_disk()?;
    Ok(dotnet::variables(&profiler).map(|(name, value)| (name.into(), value.into())).into())
}

/// Installs the preload library and the .NET profiler, and returns their paths. Root's copies go where
/// service users can read them, and survive a reboot.
fn libraries_on_disk() -> Result<[String; 2]> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let data = data.or_else(|| match rustix::process::geteuid().is_root() {
        true => Some("/var/lib".into()),
        false => env::home_dir().map(|home| home.join(".local/share")),
    });
    let remedy = "set XDG_DATA_HOME to another folder";
    let folder =
        data.with_context(|| format!("this user has no home folder; {remedy}"))?.join("perftap");
    let name = folder.to_str().filter(|it| !it.contains([' ', ':', '$']));
    ensure!(name.is_some(), "LD_PRELOAD cannot name a file in {}; {remedy}", folder.display());
    let paths = install_libraries(&folder)
        .with_context(|| format!("cannot install the library ({remedy})"))?;
    Ok(paths.map(|it| it.to_string_lossy().into_owned()))
}
