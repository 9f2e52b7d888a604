//! The policy file: reading it, and changing it a rule at a time.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{Rule, Verdict};

const FOLDER: &str = "/etc/perftap";

/// Where the policy is. No variable can move it, since that would let a denied account off.
pub const PATH: &str = "/etc/perftap/policy";

const LARGEST: u64 = 1 << 20;

const HEADING: &str = "\
# Who may profile what through the perftap service. Without a rule an account gets nothing, and a deny wins.
#   allow USER|@GROUP|everybody none|sample|full [reach USER,...]
#   deny USER|@GROUP|everybody [reach]
";

/// The policy as it is now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The well-formed rules, each with its line.
    pub rules: Vec<(usize, Rule)>,
    /// Why it grants nothing, with the remedy.
    pub fault: Option<String>,
    /// It may exist, but this account cannot read it.
    pub(super) is_hidden: bool,
}

impl Policy {
    /// Reads the file. Without one, there are no rules.
    pub fn read() -> Self {
        match read_text() {
            Ok(None) => Self::default(),
            Ok(Some((text, fault))) => {
                let policy = Self::parse(&text);
                Self { fault: fault.or(policy.fault), ..policy }
            }
            Err(error) => Self {
                rules: Vec::new(),
                is_hidden: error.kind() == io::ErrorKind::PermissionDenied,
                fault: Some(format!("cannot read {PATH}: {error}")),
            },
        }
    }

    /// Reads the text of a policy.
    pub fn parse(text: &str) -> Self {
        let mut policy = Self::default();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            match Rule::parse(line) {
                Ok(rule) => policy.rules.extend(rule.map(|rule| (number, rule))),
                Err(error) => {
                    policy
                        .fault
                        .get_or_insert(format!("line {number} of {PATH} is malformed: {error}"));
                }
            }
        }
        policy
    }
}

/// The text, and why it cannot be trusted.
fn read_text() -> io::Result<Option<(String, Option<String>)>> {
    let file = match File::open(PATH) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let (metadata, mut text) = (file.metadata()?, String::new());
    if metadata.len() > LARGEST {
        return Err(io::Error::other("it is larger than 1 MiB; use groups"));
    }
    file.take(LARGEST).read_to_string(&mut text)?;
    let is_roots = |it: &Metadata| it.uid() == 0 && it.mode() & 0o022 == 0;
    let fault = (!is_roots(&metadata) || !is_roots(&fs::metadata(FOLDER)?)).then(|| {
        format!("others than root can change {PATH}; run `chown -R root {FOLDER}; chmod -R go-w {FOLDER}`")
    });
    Ok(Some((text, fault)))
}

/// Writes a rule in place of those for its subject, and keeps all other lines. Returns the new policy.
pub fn change(rule: &Rule) -> Result<Policy> {
    ensure!(rustix::process::geteuid().is_root(), "only root may change the policy; use `sudo`");
    if let Some(name) = rule.unknown_names().first() {
        bail!(
            "there is no account {name}; give a USER or a @GROUP that `getent` knows, or its number"
        );
    }
    if !Path::new(FOLDER).exists() {
        fs::create_dir(FOLDER)
            .and_then(|()| fs::set_permissions(FOLDER, Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot create {FOLDER}"))?;
    }
    // Anybody could hold a lock on the policy itself, which all may read.
    let lock =
        File::options().append(true).create(true).mode(0o600).open(format!("{FOLDER}/.lock"));
    let _lock = lock
        .and_then(|it| it.lock().map(|()| it))
        .with_context(|| format!("cannot lock {PATH}"))?;
    let old = Policy::read();
    if let Some(fault) = old.fault {
        bail!("nothing was changed, since {fault}");
    }
    let is_replaced = |it: &Rule| {
        it.subject == rule.subject && (rule.verdict != Verdict::DenyReach || it == rule)
    };
    let is_kept = |line| !old.rules.iter().any(|it| it.0 == line && is_replaced(&it.1));
    let text = read_text()?.map_or(HEADING.to_owned(), |it| it.0);
    let kept = (1..).zip(text.lines()).filter(|it| is_kept(it.0)).map(|it| format!("{}\n", it.1));
    let text = format!("{}{rule}\n", kept.collect::<String>());
    replace(&text).with_context(|| format!("cannot write {PATH}"))?;
    Ok(Policy::parse(&text))
}

/// The service never sees half a file.
fn replace(text: &str) -> io::Result<()> {
    let new = format!("{PATH}.new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&new)?;
    file.write_all(text.as_bytes())?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.sync_all()?;
    fs::rename(new, PATH)
}
