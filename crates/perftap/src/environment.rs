//! `perftap env`: prints the shell commands that make programs join a trace session at startup.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use perftap_agent::join::{LIBRARY_NAME, install_library};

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
        let library = (!self.off).then(library).transpose()?;
        // It goes last, since a sanitizer's runtime insists on being first.
        libraries.extend(library.as_deref());
        let value = libraries.join(":");
        let lines = match () {
            () if self.systemd => format!(
                "[Service]\nEnvironment={:?}",
                format!("LD_PRELOAD={}", value.replace('%', "%%"))
            ),
            () if value.is_empty() => "unset LD_PRELOAD".into(),
            () => format!("export LD_PRELOAD={}", shlex::try_quote(&value)?),
        };
        writeln!(io::stdout(), "{lines}")?;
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

/// Installs the preload library and returns its path. Root's copy goes where service users can read
/// it, and survives a reboot.
fn library() -> Result<String> {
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
    let path = install_library(&folder)
        .with_context(|| format!("cannot install the library ({remedy})"))?;
    Ok(path.to_string_lossy().into_owned())
}
