//! The folder's saved settings: the files of `--config`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use perftap_view::Folder;
use serde_json::{Value, json};
use toml_edit::DocumentMut;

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

/// Writes settings. It replaces only other settings, and those only with `replace`. Returns the file's
/// name, and whether it was written.
pub fn save(folder: &Folder, name: &str, settings: &SettingsFile, replace: bool) -> Result<Value> {
    let stem = name.trim().trim_end_matches(EXTENSION);
    ensure!(!stem.is_empty(), "give the settings a name");
    settings.check()?;
    let name = format!("{stem}{EXTENSION}");
    let (path, cannot_write) = (folder.file(&name)?, || format!("cannot write {name}"));
    let exists = path.exists();
    if exists {
        let old = path.is_file().then(|| read_settings(&path).ok()).flatten();
        let old = old.with_context(|| {
            format!("{name} holds something other than settings; choose another name")
        })?;
        if replace {
            let text = edited(&fs::read_to_string(&path)?, &old, settings)?;
            replace_file(&path, &text).with_context(cannot_write)?;
        }
    } else {
        let mut file = perftap_session::create_new(&path).with_context(cannot_write)?;
        file.write_all(toml::to_string(settings)?.as_bytes()).with_context(cannot_write)?;
    }
    Ok(json!({ "name": name, "is_saved": replace || !exists }))
}

/// A full disk leaves the file as it was.
fn replace_file(path: &Path, text: &str) -> Result<()> {
    let (old, mut new) =
        (path.metadata()?, tempfile::NamedTempFile::new_in(path.with_file_name("."))?);
    new.write_all(text.as_bytes())?;
    // Only root can keep another user's ownership.
    fchown(new.as_file(), Some(old.uid()), Some(old.gid())).ok();
    new.as_file().set_permissions(old.permissions())?;
    new.persist(path)?;
    Ok(())
}

/// The text of `old` with the values of `new`. Its comments and its order stay.
fn edited(text: &str, old: &SettingsFile, new: &SettingsFile) -> Result<String> {
    let parse = |it| anyhow::Ok(toml::to_string(it)?.parse::<DocumentMut>()?);
    let (mut document, old, new) = (text.parse::<DocumentMut>()?, parse(old)?, parse(new)?);
    let text_of = |it: Option<&toml_edit::RawString>| {
        it.and_then(|it| it.as_str()).unwrap_or_default().to_owned()
    };
    let mut trailing = text_of(Some(document.trailing()));
    for (key, _) in old.iter().filter(|it| !new.contains_key(it.0)) {
        let Some((key, item)) = document.remove_entry(key) else { continue };
        trailing.push_str(&text_of(key.leaf_decor().prefix()));
        let comment = text_of(item.as_value().and_then(|it| it.decor().suffix()));
        trailing.extend(comment.contains('#').then(|| format!("{}\n", comment.trim())));
    }
    document.set_trailing(trailing);
    for (key, item) in new.iter() {
        if old.get(key).is_some_and(|it| it.to_string() == item.to_string()) {
            continue;
        }
        match (document.get_mut(key).and_then(|it| it.as_value_mut()), item.as_value()) {
            (Some(value), Some(new)) => {
                *value.decor_mut() = std::mem::replace(value, new.clone()).decor().clone()
            }
            _ => document[key] = item.clone(),
        }
    }
    Ok(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_comments_and_what_has_not_changed() {
        let text = "# For the nightly run.\nduration = \"5s\" # enough\n# Ours.\ntargets = [ 12, 'db' ]\nrate = 99  # cheap\n";
        let new = "mode = 'sample'\ntargets = ['12', 'db']\nrate = 499";
        let [old, new] = [text, new].map(|it| toml::from_str(it).unwrap());
        assert_eq!(
            edited(text, &old, &new).unwrap(),
            "# Ours.\ntargets = [ 12, 'db' ]\nrate = 499  # cheap\nmode = \"sample\"\n# For the nightly run.\n# enough\n"
        );
    }
}
