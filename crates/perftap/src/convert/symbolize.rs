//! `perftap symbolize`: adds symbols from debug files that were not available while recording.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use perftap_binary::names::Search;
use perftap_session::refuse_if_live;

use crate::read::files::given_or_newest;
use crate::read::symbolize::{SymbolizeStats, copy_with_symbols};
use crate::record::symbol_folders;
use crate::terminal::{list, say, shell_word};

/// The arguments of `symbolize`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  perftap symbolize load.perftap --symbol-path build/debug")]
pub struct Symbolize {
    /// The recording [default: the newest in this folder]
    file: Option<PathBuf>,
    /// Also search this folder for binaries and debug files
    #[arg(long = "symbol-path", value_name = "DIR")]
    symbol_paths: Vec<PathBuf>,
}

impl Symbolize {
    /// Writes a symbolized copy beside the file, then renames it over the file.
    pub fn run(self) -> Result<ExitCode> {
        let search = Search::new(symbol_folders(&self.symbol_paths)?);
        let path = given_or_newest(self.file.as_deref())?;
        let stats = replace(&path, &search)
            .with_context(|| format!("cannot add names to {}", path.display()))?;
        match stats.frames {
            0 => say(format!("Found no new names; {} is unchanged.", shell_word(&path))),
            frames => {
                say(format!("Added names or lines for {frames} frames to {}.", shell_word(&path)))
            }
        }
        if !stats.still_unnamed.is_empty() {
            say(format!(
                "No debug file with the recorded build id was found for: {}.",
                list(&stats.still_unnamed)
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn replace(path: &Path, search: &Search) -> Result<SymbolizeStats> {
    let path = path.canonicalize()?;
    let metadata = fs::metadata(&path)?;
    ensure!(metadata.is_file(), "it is not a regular file");
    refuse_if_live(&path)?;
    let mut copy = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    let stats = copy_with_symbols(File::open(&path)?, copy.as_file_mut(), search)?;
    if stats.frames > 0 {
        copy.as_file().set_permissions(metadata.permissions())?;
        // Only root can change the owner, and only root needs to.
        fchown(copy.as_file(), Some(metadata.uid()), Some(metadata.gid())).ok();
        copy.as_file().sync_all()?;
        copy.persist(&path)?;
    }
    Ok(stats)
}
