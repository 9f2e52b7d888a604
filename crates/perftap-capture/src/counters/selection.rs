//! Parses counter names: `NAME[:INSTANCE]` or `\Object(instance)\Counter`.

use anyhow::{Context, Result, bail, ensure};
use perftap_proc::fuzzy_match::{fold, suggestion};

use super::catalogue::{ALL, Metric, Source};
use super::system::{Devices, Files};

pub struct Selection {
    /// As the user typed it, with `*` replaced by a device's name.
    pub name: String,
    pub metric: &'static Metric,
    pub instance: Instance,
}

#[derive(PartialEq, Eq)]
pub enum Instance {
    /// The sum over the devices, or over the targets.
    Total,
    EachTarget,
    Named(String),
}

impl Instance {
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }
}

impl Selection {
    pub fn parse(typed: &str) -> Result<Vec<Self>> {
        let typed = typed.trim();
        let (metric, instance) = if typed.contains('\\') { path(typed)? } else { short(typed)? };
        let select = |name: &str, instance| Self { name: name.into(), metric, instance };
        let instance = match (metric.source, instance) {
            (Source::System(None, _), Some(_)) => bail!("the counter `{typed}` takes no instance"),
            (_, Some(instance)) if fold(instance) == "total" => Instance::Total,
            (Source::Process(_), None | Some("*")) => Instance::EachTarget,
            (Source::Process(_), Some(name)) => Instance::Named(name.into()),
            (Source::System(..), None) => Instance::Total,
            (Source::System(Some(devices), _), Some(wanted)) => {
                let each = devices_named(devices, wanted)
                    .with_context(|| format!("cannot read `{typed}`"))?;
                let one = |name: String| select(&typed.replace('*', &name), Instance::Named(name));
                return Ok(each.into_iter().map(one).collect());
            }
        };
        if let Source::System(_, read) = metric.source {
            let is_there = read(&Files::default(), None).is_some();
            ensure!(is_there, "this machine's /proc has nothing for the counter `{typed}`");
        }
        Ok(vec![select(typed, instance)])
    }
}

fn devices_named(devices: Devices, wanted: &str) -> Result<Vec<String>> {
    let all = Files::default().names(devices);
    let usual: Vec<String> = all.iter().filter(|name| devices.counts(name)).cloned().collect();
    if wanted == "*" {
        return Ok(usual);
    }
    let one = all.into_iter().find(|name| name.eq_ignore_ascii_case(wanted));
    Ok(vec![
        one.with_context(|| format!("there is no `{wanted}`; give one of {}", usual.join(", ")))?,
    ])
}

fn short(typed: &str) -> Result<(&'static Metric, Option<&str>)> {
    let (name, instance) = typed.split_once(':').map_or((typed, None), |(name, i)| (name, Some(i)));
    // A shell drops the backslashes of a path that is not in quotes.
    let metric = ALL.iter().find(|metric| fold(metric.name) == fold(name)).with_context(|| {
        let names: Vec<&str> = ALL.iter().map(|metric| metric.name).collect();
        format!(
            "there is no counter `{typed}`{}; give a Windows path in single quotes, or one of {}",
            suggestion(name, &names),
            names.join(", "),
        )
    })?;
    Ok((metric, instance))
}

fn path(typed: &str) -> Result<(&'static Metric, Option<&str>)> {
    let parts: Vec<&str> = typed.split('\\').filter(|part| !part.is_empty()).collect();
    let ([object, counter] | ["." | "localhost", object, counter]) = parts[..] else {
        bail!(r"`{typed}` is not a counter of this machine; the form is \Object(instance)\Counter");
    };
    let split = object.strip_suffix(')').and_then(|object| object.split_once('('));
    let (object, instance) = split.map_or((object, None), |(object, i)| (object, Some(i)));
    let object = match fold(object).as_str() {
        "logicaldisk" => "physicaldisk".into(),
        "processorinformation" => "processor".into(),
        "networkadapter" => "networkinterface".into(),
        other => other.to_owned(),
    };
    let is_match = |metric: &&Metric| {
        fold(metric.windows.0) == object && fold(metric.windows.1) == fold(counter)
    };
    let metric = ALL.iter().find(is_match).with_context(|| {
        let paths = ALL
            .iter()
            .map(|metric| metric.windows_path(instance.filter(|_| metric.has_instances())));
        format!("there is no counter `{typed}`{}", suggestion(typed, paths))
    })?;
    Ok((metric, instance))
}
