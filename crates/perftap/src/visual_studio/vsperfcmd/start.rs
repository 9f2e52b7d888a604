//! `/start`, and the options that set up a session.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use perftap_capture::events::SamplingRate;
use perftap_session::control::{Peer, Request};
use perftap_session::{Mode, RecordOptions};

use super::{DEFAULT_CYCLES, seconds, session_name};
use crate::record::{self, Plan};
use crate::terminal::say;
use crate::visual_studio::syntax::{CommandLine, Switch};

/// `None` for a mode of the original that perftap lacks.
const MODES: &[(&str, Option<Mode>)] = &[
    ("sample", Some(Mode::Sample)),
    ("trace", Some(Mode::Trace)),
    ("coverage", None),
    ("concurrency", Some(Mode::Concurrency)),
];

/// The kernel keywords of `/events`, with the groups that `--log-events` has for them.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("Process", Some("process")),
    ("Thread", Some("thread")),
    ("Image", Some("image")),
    ("Disk", Some("disk")),
    ("File", Some("file")),
    ("Hardfault", Some("pagefault")),
    ("Pagefault", Some("pagefault")),
    ("Network", Some("network")),
    ("Registry", None),
];

pub(super) fn start(
    line: &CommandLine,
    options: RecordOptions,
    then: impl FnOnce(&Peer) -> Result<()>,
) -> Result<()> {
    let texts = |name| {
        line.all(name)
            .map(|it| Ok(it.required()?.to_string_lossy().into_owned()))
            .collect::<Result<Vec<_>>>()
    };
    // `/start` returns only once the session is ready, so there is nothing more to wait for.
    line.get("waitstart").map(seconds).transpose()?;
    let automark = line
        .get("automark")
        .map(|it| format!("{}ms", it.number::<u64>()?).parse().map_err(anyhow::Error::msg));
    let without_domain = |user: &String| user.rsplit('\\').next().unwrap_or_default().to_owned();
    let plan = Plan {
        output: line.get("output").map(output).transpose()?,
        session: session_name(),
        allowed_users: texts("user")?.iter().map(without_domain).collect(),
        counters: texts("wincounter")?,
        counter_interval: automark.transpose().context("/automark")?,
        ..Plan::default()
    };
    let mut settings = plan.settings(&[], true)?;
    let mode = line.get("start").map(mode).transpose()?;
    let rate = if mode == Some(Mode::Trace) {
        SamplingRate::Default
    } else {
        SamplingRate::Cycles(DEFAULT_CYCLES)
    };
    settings.options = RecordOptions { mode, rate, ..RecordOptions::default() }.with(options);
    settings.paused = line.has("globaloff");
    record::start(settings, then)
}

fn mode(switch: &Switch) -> Result<Mode> {
    switch.required()?;
    let mut parts = switch.parts();
    let name = parts.remove(0);
    let mode = switch
        .choice(&name, MODES)?
        .with_context(|| format!("this version has no {name} mode; use /start:sample"))?;
    // Contention and thread execution are the same records here, so each choice gives both.
    for part in parts.iter().filter(|_| mode == Mode::Concurrency) {
        switch.choice(part, &[("resourceonly", ()), ("threadonly", ())])?;
    }
    Ok(mode)
}

/// As in the original, a name without an extension gets `.vsp`.
fn output(switch: &Switch) -> Result<PathBuf> {
    let path = PathBuf::from(switch.required()?);
    let is_special = path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir());
    Ok(if path.extension().is_none() && !is_special { path.with_extension("vsp") } else { path })
}

/// `/events:on,PROVIDER[,FLAGS[,LEVEL]]`. `None` if it names nothing that Linux has.
pub(super) fn log_request(switch: &Switch) -> Result<Option<Request>> {
    let value = switch.required()?.to_string_lossy();
    let mut parts = value.split([',', ' ', '+', '|']).filter(|part| !part.is_empty());
    let on = switch.choice(parts.next().unwrap_or_default(), &[("on", true), ("off", false)])?;
    let (mut specs, mut understood) = (Vec::new(), false);
    let is_flags_or_level = |part: &&str| part.starts_with("0x") || part.parse::<u32>().is_ok();
    for part in
        parts.filter(|part| !is_flags_or_level(part) && !part.eq_ignore_ascii_case("kernel"))
    {
        let is_guid = part.matches('-').count() == 4 || part.starts_with("Microsoft-");
        let spec = match part {
            _ if part.contains(':') => Some(part),
            _ if is_guid => None,
            _ => switch.choice(part, KEYWORDS)?,
        };
        match spec {
            Some(spec) => specs.push(spec.to_owned()),
            None => {
                say(format!("/events does nothing for {part} on Linux: there is no such provider."))
            }
        }
        understood = true;
    }
    if !understood {
        bail!("/events needs something to log, as in /events:on,Process,File");
    }
    Ok((!specs.is_empty()).then_some(Request::Log { specs, on }))
}
