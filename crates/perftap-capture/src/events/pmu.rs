//! The processor's performance monitoring units, as sysfs describes them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use perftap_proc::fuzzy_match::{fold, suggestion};
use perftap_proc::parse_cpu_list;

use super::Source;

/// The counters of one type of core.
pub struct Pmu {
    pub name: String,
    pub kind: u32,
    pub cpus: Option<Vec<u32>>,
    /// The names of the events that it publishes.
    pub events: Vec<String>,
    folder: PathBuf,
}

impl Pmu {
    /// The core PMUs. Uncore PMUs cannot be attributed to a thread.
    pub fn core_pmus(devices: &Path) -> Vec<Self> {
        let read = |name: String| {
            let folder = devices.join(&name);
            let cpus = fs::read_to_string(folder.join("cpus")).ok().map(|l| parse_cpu_list(&l));
            let is_core = cpus.as_ref().map_or(name == "cpu", |online| !online.is_empty());
            let kind = fs::read_to_string(folder.join("type")).ok().filter(|_| is_core)?;
            let mut events = file_names(&folder.join("events"));
            // Files such as `slots.scale` describe an event.
            events.retain(|name| !name.contains('.'));
            Some(Self { name, kind: kind.trim().parse().ok()?, cpus, events, folder })
        };
        file_names(devices).into_iter().filter_map(read).collect()
    }

    pub fn source(&self, config: [u64; 3]) -> Source {
        Source { kind: self.kind, config, cpus: self.cpus.clone() }
    }

    /// The PMU's exact name for an event that it publishes.
    pub fn event(&self, name: &str) -> Option<&str> {
        self.events.iter().map(String::as_str).find(|known| fold(known) == fold(name))
    }

    /// Encodes a list such as `event=0x3c,umask=1,edge`, which may also name published events.
    pub fn encode(&self, terms: &str) -> Result<Source> {
        let mut config = [0; 3];
        for term in terms.split(',').map(str::trim) {
            let Some(event) = self.event(term) else {
                self.apply(term, &mut config)?;
                continue;
            };
            let definition = fs::read_to_string(self.folder.join("events").join(event))?;
            for term in definition.trim().split(',') {
                self.apply(term.trim(), &mut config)?;
            }
        }
        Ok(self.source(config))
    }

    fn apply(&self, term: &str, config: &mut [u64; 3]) -> Result<()> {
        const WORDS: [&str; 3] = ["config", "config1", "config2"];
        let (key, text) = term.split_once('=').unwrap_or((term, "1"));
        let value =
            text.strip_prefix("0x").map_or(text.parse(), |hex| u64::from_str_radix(hex, 16));
        let mut value = value.ok().with_context(|| format!("`{key}` needs a number"))?;
        let keys = file_names(&self.folder.join("format"));
        let format = if keys.iter().any(|known| known == key) {
            fs::read_to_string(self.folder.join("format").join(key))?
        } else if WORDS.contains(&key) {
            format!("{key}:0-63")
        } else {
            let hint = suggestion(key, keys.iter().chain(&self.events));
            bail!("{} has no event or term `{key}`{hint}", self.name);
        };
        let (word, bits) = format.split_once(':').unwrap_or_default();
        let word = WORDS.iter().position(|&known| known == word);
        let word = &mut config[word.with_context(|| format!("`{key}` is not supported"))?];
        // Ranges of bits are written like ranges of CPUs.
        for bit in parse_cpu_list(bits).into_iter().filter(|&bit| bit < u64::BITS) {
            *word = *word & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        ensure!(value == 0, "{text} is too large for `{key}`");
        Ok(())
    }
}

/// The names in a directory, sorted.
pub fn file_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
    names.sort();
    names
}
