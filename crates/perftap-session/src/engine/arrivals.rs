//! Programs that wait at their start until the session has put the agent into them.

use std::env;
use std::fs;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use perftap_agent::gate::{Gate, Held};
use perftap_agent::join::{Door, Newcomer};
use perftap_agent::trace::Selection;
use perftap_collect::targets;

use super::Session;
use crate::observer::{Arrival, Entry};

#[derive(Default)]
pub(super) struct Arrivals {
    /// For programs that ask to join.
    door: Option<Door>,
    /// For each awaited name, the files that have it.
    gates: Vec<(String, Gate)>,
    /// Where the session was started, which a background session leaves.
    folder: PathBuf,
    /// The functions that the family which is joining has been marked with.
    pub(super) selection: Option<Selection>,
}

impl Arrivals {
    pub(super) fn new() -> Self {
        Self { folder: env::current_dir().unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.door.iter().flat_map(Door::descriptors)
    }

    /// Holds the next exec of a program. Without root, or if its file cannot be found, the name is
    /// only polled for.
    fn guard(&mut self, name: &str, file: Option<PathBuf>) {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain([self.folder.clone()]);
        let running =
            targets::matching(name).into_iter().map(|pid| format!("/proc/{pid}/exe").into());
        let is_namesake = |exe: &PathBuf| fs::read_link(exe).is_ok_and(|it| it.ends_with(name));
        let found = || {
            folders
                .map(|it| self.folder.join(it).join(name))
                .chain(running.filter(is_namesake))
                .collect()
        };
        let files: Vec<PathBuf> = file.map_or_else(found, |file| vec![file]);
        self.gates.extend(Gate::new(&files).map(|gate| (name.to_owned(), gate)));
    }
}

impl Session {
    /// Programs may join a trace session that runs in the background.
    pub(super) fn update_door(&mut self) -> Result<()> {
        let (door, is_open) =
            (self.arrivals.door.take(), self.settings.background && self.sources.how.is_trace());
        self.arrivals.door = is_open.then(|| door.map_or_else(Door::open, Ok)).transpose()?;
        Ok(())
    }

    /// Waits for a program, given by its name or by the absolute path of its file.
    pub(super) fn await_start(&mut self, program: String) {
        let file = Some(PathBuf::from(&program)).filter(|it| it.is_absolute());
        let name =
            file.as_ref().and_then(|it| it.file_name()?.to_str()).unwrap_or(&program).to_owned();
        if self.sources.how.needs_agent() {
            self.arrivals.guard(&name, file);
        }
        self.watches.await_start(name);
    }

    pub(super) fn admit_arrivals(&mut self) {
        for newcomer in self.arrivals.door.as_mut().map(Door::newcomers).unwrap_or_default() {
            self.admit_newcomer(&newcomer);
        }
        self.arrivals.gates.retain(|(name, _)| self.watches.is_awaited(name));
        let arrival = |(name, gate): &(String, Gate)| Some((name.clone(), gate.arrival()?));
        if let Some((name, held)) = self.arrivals.gates.iter().find_map(arrival) {
            self.admit_held(&name, held);
        }
    }

    fn admit_newcomer(&mut self, &Newcomer { pid, ref text, .. }: &Newcomer) {
        // It may be the child of a member, whose fork is still on its way.
        self.advance(None);
        if self.context.members.contains_key(&pid)
            || self.watches.is_declined(pid)
            || is_perftap(pid)
        {
            return;
        }
        self.arrivals.selection =
            serde_json::from_slice(text).ok().filter(|it| *it != Selection::default());
        let mut joined = Vec::new();
        let result = self.join_family(pid, &mut joined);
        self.arrivals.selection = None;
        match result {
            Ok(()) => self.make_named(pid),
            Err(error) => self.refuse_newcomer(error),
        }
        self.welcome(&joined);
    }

    fn admit_held(&mut self, name: &str, held: Held) {
        let pid = held.pid;
        self.advance(None);
        self.watches.stop_awaiting(name);
        if self.context.members.contains_key(&pid) {
            return;
        }
        match self.join_exec(pid, name.as_ref(), Entry::Held(held), Arrival::Held) {
            Ok(()) => {
                self.context.members.entry(pid).and_modify(|member| member.is_named = true);
                self.welcome(&[pid]);
            }
            Err(error) => self.refuse_newcomer(error),
        }
    }
}

/// The commands that drive the session are run from the same shell as its targets.
fn is_perftap(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    file(&format!("/proc/{pid}/exe")) == file("/proc/self/exe")
}
