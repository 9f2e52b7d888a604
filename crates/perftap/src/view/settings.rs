//! The folder's saved settings: the files of `--config`.

use std::io::Write;

use anyhow::{Result, ensure};
use perftap_view::Folder;
use serde_json::{Value, json};

use crate::read::files;
use crate::record::{SettingsFile, read_settings};

const EXTENSION: &str = ".toml";

/// Each TOML file that holds settings, by name.
pub fn list(folder: &Folder) -> Vec<Value> {
    let mut names = folder.names();
    names.retain(|name| name.ends_with(EXTENSION));
    names.sort();
    let entry = |name: String| {
        let settings = read_settings(&folder.file(&name).ok()?).ok()?;
        Some(json!({ "name": name, "settings": settings }))
    };
    names.into_iter().filter_map(entry).collect()
}

/// Writes settings, and returns the file's name. It replaces no other kind of file.
pub fn save(folder: &Folder, name: &str, settings: &SettingsFile) -> Result<String> {
    let stem = name.trim().trim_end_matches(EXTENSION);
    ensure!(!stem.is_empty(), "give the settings a name");
    let name = format!("{stem}{EXTENSION}");
    let path = folder.file(&name)?;
    ensure!(
        !path.exists() || (path.is_file() && read_settings(&path).is_ok()),
        "{name} holds something other than settings; choose another name"
    );
    let text = toml::to_string(settings)?;
    files::write(Some(&path), |out| out.write_all(text.as_bytes()))?;
    Ok(name)
}
