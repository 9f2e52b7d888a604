//! The status of each of this user's sessions, without waiting for one that does not answer.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use perftap_session::control::{Peer, Reply, Request, Status};
use perftap_sys::threads::lock;
use perftap_view::Folder;
use serde_json::{Value, json};

/// How long a list waits for a fresh status. After that it has the one before.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// A session that takes longer than this is shown as not answering.
const MAX_SILENCE: Duration = Duration::from_secs(2);

/// Has at most one request on its way to each session.
#[derive(Default)]
pub struct SessionStatuses {
    by_name: Mutex<BTreeMap<String, CachedStatus>>,
    answered: Condvar,
}

#[derive(Default)]
struct CachedStatus {
    status: Option<Box<Status>>,
    /// Since when a request has had no answer.
    asked_at: Option<Instant>,
}

impl SessionStatuses {
    /// Each status, with `file`, the name of its recording if that is in the folder. A session that
    /// does not answer has `is_silent`, and only a name if it never has.
    pub fn list(self: &Arc<Self>, folder: &Folder) -> Vec<Value> {
        let peers = Peer::listed();
        let mut entries = lock(&self.by_name);
        entries.retain(|name, _| peers.iter().any(|it| it.name() == name));
        for peer in peers {
            let (entry, statuses) =
                (entries.entry(peer.name().into()).or_default(), Arc::clone(self));
            if entry.asked_at.is_none() {
                let asking = thread::Builder::new().spawn(move || statuses.ask(&peer));
                entry.asked_at = asking.ok().map(|_| Instant::now());
            }
        }
        let is_due = |it: &CachedStatus| it.asked_at.is_some_and(|it| it.elapsed() < MAX_WAIT);
        let waited =
            self.answered.wait_timeout_while(entries, MAX_WAIT, |it| it.values().any(is_due));
        let (entries, _) = waited.unwrap_or_else(PoisonError::into_inner);
        entries.iter().filter_map(|(name, entry)| entry.describe(name, folder)).collect()
    }

    fn ask(&self, peer: &Peer) {
        let status = match peer.send_without_timeout(&Request::Status) {
            Ok(Reply::Status(status)) => Some(status),
            _ => None,
        };
        let mut entries = lock(&self.by_name);
        entries.insert(peer.name().into(), CachedStatus { status, asked_at: None });
        self.answered.notify_all();
    }
}

impl CachedStatus {
    fn describe(&self, name: &str, folder: &Folder) -> Option<Value> {
        let is_silent = self.asked_at.is_some_and(|it| it.elapsed() > MAX_SILENCE);
        let Some(status) = &self.status else {
            return is_silent.then(|| json!({ "session": name, "is_silent": true }));
        };
        let output = Path::new(&status.output);
        let is_served = |path: &Path| path.canonicalize().is_ok_and(|it| it == folder.path());
        let name = output
            .file_name()
            .and_then(|it| it.to_str())
            .filter(|_| output.parent().is_some_and(is_served));
        let mut answer = json!(status);
        answer["file"] = json!(match output.is_dir() {
            true => name
                .or(is_served(output).then_some(""))
                .map(|it| format!("{}{it}", Folder::HISTORY)),
            false => name.map(String::from),
        });
        answer["is_silent"] = is_silent.into();
        Some(answer)
    }
}
