//! `perftap man`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Command;
use clap_mangen::roff::{Roff, bold, roman};

use crate::read::files;
use crate::terminal::{say, shell_word};

/// The arguments of `man`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  perftap man ~/.local/share/man/man1")]
pub struct Man {
    /// The folder for perftap.1 and a page for each command
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl Man {
    /// Writes the pages of a tree of commands.
    pub fn run(self, tree: Command) -> Result<ExitCode> {
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot make {}", self.folder.display()))?;
        let mut tree = tree.disable_help_subcommand(true);
        tree.build();
        let pages = self.write(&tree, None)?;
        say(format!("Wrote {pages} pages to {}.", shell_word(&self.folder)));
        Ok(ExitCode::SUCCESS)
    }

    /// Returns how many pages it has written.
    fn write(&self, command: &Command, parent: Option<&str>) -> Result<usize> {
        let name = command.get_display_name().unwrap_or(command.get_name());
        let path = self.folder.join(format!("{name}.1"));
        files::write(Some(&path), |out| page(command, name, parent, out))?;
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        shown.map(|it| self.write(it, Some(name))).chain([Ok(1)]).sum()
    }
}

fn page(
    command: &Command,
    name: &str,
    parent: Option<&str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // The generator's own title has an empty date, which it does not quote.
    let version = concat!("perftap ", env!("CARGO_PKG_VERSION"));
    writeln!(out, ".TH {} 1 \"\" \"{version}\"", name.to_uppercase())?;
    let page = clap_mangen::Man::new(command.clone());
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    if command.has_subcommands() {
        page.render_subcommands_section(out)?;
    }
    // The generator would join the lines of the examples into one paragraph.
    let mut rest = Roff::new();
    for paragraph in command.get_after_help().unwrap_or_default().to_string().split("\n\n") {
        let (heading, lines) = paragraph.split_once(":\n").unwrap_or(("Notes", paragraph));
        rest.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        for line in lines.lines() {
            rest.text([roman(line.trim())]);
        }
        rest.control("fi", []);
    }
    if let Some(parent) = parent {
        rest.control("SH", ["SEE ALSO"]).text([bold(parent), roman("(1)")]);
    }
    rest.to_writer(out)
}
