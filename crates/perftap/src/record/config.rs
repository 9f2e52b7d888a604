//! Saved settings: a TOML file with a key for each option.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use perftap_push::PushFormat;
use perftap_session::{CollectorKind, Mode, RecordOptions};
use serde::{Deserialize, Deserializer, Serialize};

use super::history::HistoryOptions;
use super::plan::{CollectionOptions, LaunchOptions, Plan, TargetOptions};
use crate::push::PushArgs;
use crate::quantity::{Size, StringOrNumber, Time};
use crate::terminal::{say, shell_word};

const MAX_FILE_SIZE: u64 = 1 << 20;

/// A plan, from the command line and from a file.
#[derive(clap::Args)]
pub struct PlanArgs {
    /// Read settings from this TOML file; options on the command line win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also write the settings to this TOML file
    #[arg(long, value_name = "FILE")]
    pub save_config: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
}

impl PlanArgs {
    /// Merges the command line with the `--config` file, and writes the result to `--save-config`
    /// if that is given.
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = self.plan.clone();
        if let Some(path) = &self.config {
            let saved = read(path)
                .with_context(|| format!("cannot use the settings in {}", path.display()))?;
            plan = saved.merge_into(plan);
        }
        if let Some(path) = &self.save_config {
            let (push, left_out) = plan.push.clone().without_secrets().context("--push")?;
            write(path, Plan { push, ..plan.clone() })
                .with_context(|| format!("cannot save the settings to {}", path.display()))?;
            say(format!("Saved the settings to {}.", shell_word(path)));
            if !left_out.is_empty() {
                say(format!(
                    "They lack {}, which may be secret. --push-token-file and --push-header NAME=@FILE are saved.",
                    left_out.join(" and ")
                ));
            }
        }
        Ok(plan)
    }
}

/// The file's keys. Files written by earlier releases must keep their meaning.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case", default)]
pub struct SettingsFile {
    mode: Option<Mode>,
    event: Option<String>,
    rate: Option<u64>,
    interval: Option<u64>,
    include: Option<Vec<String>>,
    exclude: Option<Vec<String>>,
    count: Option<Vec<String>>,
    paused: Option<bool>,
    runtime_attach: Option<bool>,
    with_cpu: Option<bool>,
    collector: Option<CollectorKind>,
    counters: Option<Vec<String>>,
    counter_interval: Option<Time>,
    log_events: Option<Vec<String>>,
    #[serde(deserialize_with = "pids_and_names")]
    targets: Option<Vec<String>>,
    all: Option<bool>,
    containers: Option<Vec<String>>,
    units: Option<Vec<String>>,
    cgroups: Option<Vec<PathBuf>>,
    wait: Option<Vec<String>>,
    command: Option<Vec<String>>,
    #[serde(rename = "as")]
    user: Option<String>,
    runtime_setup: Option<bool>,
    no_runtime_setup: Option<bool>,
    output: Option<PathBuf>,
    labels: Option<Vec<String>>,
    command_lines: Option<bool>,
    all_switches: Option<bool>,
    all_io: Option<bool>,
    keep: Option<Time>,
    keep_size: Option<Size>,
    triggers: Option<Vec<String>>,
    push: Option<String>,
    push_format: Option<PushFormat>,
    push_interval: Option<Time>,
    push_headers: Option<Vec<String>>,
    push_token_file: Option<PathBuf>,
    push_user: Option<String>,
    push_ca: Option<PathBuf>,
    duration: Option<Time>,
    max_size: Option<Size>,
    symbol_paths: Option<Vec<PathBuf>>,
    session: Option<String>,
    allow_users: Option<Vec<String>>,
}

fn pids_and_names<'a, D: Deserializer<'a>>(list: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(Some(
        Vec::<StringOrNumber>::deserialize(list)?.iter().map(StringOrNumber::to_string).collect(),
    ))
}

impl SettingsFile {
    fn of(plan: Plan) -> Result<Self> {
        fn given<T>(list: Vec<T>) -> Option<Vec<T>> {
            Some(list).filter(|list| !list.is_empty())
        }
        let word = |word: std::ffi::OsString| {
            word.into_string().map_err(|word| anyhow!("{word:?} is not UTF-8"))
        };
        Ok(Self {
            mode: Some(plan.collection.mode.unwrap_or_default()),
            event: plan
                .collection
                .event
                .or((plan.collection.mode != Some(Mode::Memory)).then(|| "cpu".into())),
            rate: plan.collection.rate,
            interval: plan.collection.interval,
            include: given(plan.collection.include),
            exclude: given(plan.collection.exclude),
            count: given(plan.collection.count),
            paused: plan.collection.paused.then_some(true),
            runtime_attach: plan.collection.runtime_attach.then_some(true),
            with_cpu: plan.collection.with_cpu.then_some(true),
            collector: plan.collector,
            counters: given(plan.counters),
            counter_interval: plan.counter_interval,
            log_events: given(plan.log_events),
            targets: given(plan.processes),
            all: plan.targets.all.then_some(true),
            containers: given(plan.targets.containers),
            labels: given(plan.labels),
            command_lines: plan.collection.command_lines.then_some(true),
            all_switches: plan.collection.all_switches.then_some(true),
            all_io: plan.collection.all_io.then_some(true),
            keep: plan.history.keep,
            keep_size: plan.history.keep_size,
            triggers: given(plan.history.triggers),
            push: plan.push.url,
            push_format: plan.push.push_format,
            push_interval: plan.push.push_interval,
            push_headers: given(plan.push.push_headers),
            push_token_file: plan.push.push_token_file,
            push_user: plan.push.push_user,
            push_ca: plan.push.push_ca,
            units: given(plan.targets.units),
            cgroups: given(plan.targets.cgroups),
            wait: given(plan.targets.awaited),
            command: given(plan.launch.command.into_iter().map(word).collect::<Result<_>>()?),
            user: plan.launch.user,
            runtime_setup: plan.launch.runtime_setup.then_some(true),
            no_runtime_setup: plan.launch.no_runtime_setup.then_some(true),
            output: plan.output,
            duration: plan.duration,
            max_size: plan.max_size,
            symbol_paths: given(plan.symbol_paths),
            session: plan.session,
            allow_users: given(plan.allowed_users),
        })
    }

    /// Fails if no session could record with these settings.
    pub fn check(&self) -> Result<()> {
        let plan = self.clone().merge_into(Plan::default());
        perftap_session::check_options(&RecordOptions {
            all: plan.targets.all,
            ..plan.collection.record_options()
        })
    }

    /// Whether it launches a program.
    pub fn has_command(&self) -> bool {
        self.command.is_some()
    }

    /// Fills in the options that `plan` leaves unset from the file.
    fn merge_into(mut self, mut plan: Plan) -> Plan {
        fn or<T>(given: Vec<T>, saved: Option<Vec<T>>) -> Vec<T> {
            if given.is_empty() { saved.unwrap_or_default() } else { given }
        }
        // Targets, and an event's interval, are replaced as a whole rather than mixed.
        if !plan.has_targets() {
            plan.processes = self.targets.unwrap_or_default();
            plan.targets = TargetOptions {
                all: self.all == Some(true),
                containers: self.containers.unwrap_or_default(),
                units: self.units.unwrap_or_default(),
                cgroups: self.cgroups.unwrap_or_default(),
                awaited: self.wait.unwrap_or_default(),
            };
            plan.launch.command = self.command.into_iter().flatten().map(Into::into).collect();
        }
        let has_other_event =
            plan.collection.event.is_some() && plan.collection.event != self.event;
        if has_other_event || plan.collection.rate.or(plan.collection.interval).is_some() {
            (self.rate, self.interval) = (plan.collection.rate, plan.collection.interval);
        }
        // The credentials for one server must not go to another.
        if plan.push.url.is_some() && self.push.is_some() && plan.push.url != self.push {
            (self.push_headers, self.push_token_file, self.push_user) = Default::default();
            (self.push_format, self.push_ca) = Default::default();
        }
        let saved_user = self.user.filter(|_| !plan.launch.command.is_empty());
        let [runtime_setup, no_runtime_setup] =
            match [plan.launch.runtime_setup, plan.launch.no_runtime_setup] {
                [false, false] => {
                    [self.runtime_setup, self.no_runtime_setup].map(|it| it == Some(true))
                }
                given => given,
            };
        Plan {
            collection: CollectionOptions {
                mode: plan.collection.mode.or(self.mode),
                event: plan.collection.event.or(self.event),
                rate: self.rate,
                interval: self.interval,
                include: or(plan.collection.include, self.include),
                exclude: or(plan.collection.exclude, self.exclude),
                count: or(plan.collection.count, self.count),
                paused: plan.collection.paused || self.paused == Some(true),
                runtime_attach: plan.collection.runtime_attach || self.runtime_attach == Some(true),
                with_cpu: plan.collection.with_cpu || self.with_cpu == Some(true),
                command_lines: plan.collection.command_lines || self.command_lines == Some(true),
                all_switches: plan.collection.all_switches || self.all_switches == Some(true),
                all_io: plan.collection.all_io || self.all_io == Some(true),
            },
            history: HistoryOptions {
                keep: plan.history.keep.or(self.keep),
                keep_size: plan.history.keep_size.or(self.keep_size),
                triggers: or(plan.history.triggers, self.triggers),
                trigger_window: plan.history.trigger_window,
            },
            push: PushArgs {
                url: plan.push.url.or(self.push),
                push_format: plan.push.push_format.or(self.push_format),
                push_interval: plan.push.push_interval.or(self.push_interval),
                // A later header replaces an earlier one of its name.
                push_headers: [self.push_headers.unwrap_or_default(), plan.push.push_headers]
                    .concat(),
                push_token_file: plan.push.push_token_file.or(self.push_token_file),
                push_user: plan.push.push_user.or(self.push_user),
                push_ca: plan.push.push_ca.or(self.push_ca),
            },
            labels: or(plan.labels, self.labels),
            launch: LaunchOptions {
                user: plan.launch.user.or(saved_user),
                runtime_setup,
                no_runtime_setup,
                ..plan.launch
            },
            collector: plan.collector.or(self.collector),
            counters: or(plan.counters, self.counters),
            counter_interval: plan.counter_interval.or(self.counter_interval),
            log_events: or(plan.log_events, self.log_events),
            output: plan.output.or(self.output),
            duration: plan.duration.or(self.duration),
            max_size: plan.max_size.or(self.max_size),
            symbol_paths: or(plan.symbol_paths, self.symbol_paths),
            session: plan.session.or(self.session),
            allowed_users: or(plan.allowed_users, self.allow_users),
            ..plan
        }
    }
}

/// Reads a settings file.
pub fn read(path: &Path) -> Result<SettingsFile> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_SIZE,
        "it is larger than 1 MiB, so it is no settings file"
    );
    let text = str::from_utf8(&bytes).context("it is not UTF-8 text; save it as UTF-8")?;
    let saved: SettingsFile = toml::from_str(text).map_err(|error| parse_error(&error, text))?;
    ensure!(
        saved.rate.and(saved.interval).is_none(),
        "it sets both `rate` and `interval`; remove one"
    );
    ensure!(
        [saved.runtime_setup, saved.no_runtime_setup] != [Some(true); 2],
        "it sets both `runtime-setup` and `no-runtime-setup`; remove one"
    );
    Ok(saved)
}

/// The parser quotes the line and the value, which in the settings of a push may hold a secret.
fn parse_error(error: &toml::de::Error, text: &str) -> anyhow::Error {
    if !text.to_lowercase().contains("push") {
        return anyhow!("{error}");
    }
    let before = text.get(..error.span().map_or(0, |it| it.start)).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let unquoted = Vec::from_iter(error.message().split('"'));
    let message = match unquoted[..] {
        [start, _, .., end] => format!("{start}\"…\"{end}"),
        _ => error.message().into(),
    };
    anyhow!("line {line}: {message}")
}

fn write(path: &Path, plan: Plan) -> Result<()> {
    let text = toml::to_string(&SettingsFile::of(plan)?)?;
    crate::read::files::write(Some(path), |out| out.write_all(text.as_bytes()))
}
