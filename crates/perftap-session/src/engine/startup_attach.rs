//! Attaches to programs that wait at startup until the session has injected the agent.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;
use perftap_agent::gate::{ExecGate, Held};
use perftap_agent::join::{JoinListener, JoinRequest};
use perftap_agent::trace::Selection;
use perftap_proc::targets;

use super::Session;
use crate::observer::{AttachKind, InjectionPoint};

#[derive(Default)]
pub(super) struct StartupAttach {
    /// For programs that ask to join.
    join_socket: Option<JoinListener>,
    /// For each awaited name, the files that have it.
    gates: Vec<(String, ExecGate)>,
    /// The initial working directory, which a background session leaves.
    folder: PathBuf,
    /// The function selection that the joining process tree has been marked with.
    pub(super) selection: Option<Selection>,
}

impl StartupAttach {
    pub(super) fn new() -> Self {
        Self { folder: env::current_dir().unwrap_or_default(), ..Self::default() }
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.join_socket.iter().flat_map(JoinListener::descriptors)
    }

    /// Blocks the next exec of a program. Without root, or if its file cannot be found, the name is
    /// only polled for.
    fn hold_next_exec(&mut self, name: &str, file: Option<PathBuf>) {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain([self.folder.clone()]);
        let running =
            targets::matching(name).into_iter().map(|pid| format!("/proc/{pid}/exe").into());
        let has_same_name = |exe: &PathBuf| fs::read_link(exe).is_ok_and(|it| it.ends_with(name));
        let found = || {
            folders
                .map(|it| self.folder.join(it).join(name))
                .chain(running.filter(has_same_name))
                .collect()
        };
        let files: Vec<PathBuf> = file.map_or_else(found, |file| vec![file]);
        self.gates.extend(ExecGate::new(&files).map(|gate| (name.to_owned(), gate)));
    }
}

impl Session {
    /// Programs may join a trace session that runs in the background.
    pub(super) fn update_join_socket(&mut self) -> Result<()> {
        let (join_socket, is_open) = (
            self.startup_attach.join_socket.take(),
            self.settings.background && self.collectors.options.is_trace(),
        );
        self.startup_attach.join_socket =
            is_open.then(|| join_socket.map_or_else(JoinListener::open, Ok)).transpose()?;
        Ok(())
    }

    /// Waits for a program, given by its name or by the absolute path of its file.
    pub(super) fn await_start(&mut self, program: String) {
        let file = Some(PathBuf::from(&program)).filter(|it| it.is_absolute());
        let name =
            file.as_ref().and_then(|it| it.file_name()?.to_str()).unwrap_or(&program).to_owned();
        if self.collectors.options.needs_agent() {
            self.startup_attach.hold_next_exec(&name, file);
        }
        self.watches.await_start(name);
    }

    pub(super) fn attach_waiting_programs(&mut self) {
        for request in
            self.startup_attach.join_socket.as_mut().map(JoinListener::requests).unwrap_or_default()
        {
            self.handle_join_request(&request);
        }
        self.startup_attach.gates.retain(|(name, _)| self.watches.is_awaited(name));
        let held_exec = |(name, gate): &(String, ExecGate)| Some((name.clone(), gate.next_held()?));
        if let Some((name, held)) = self.startup_attach.gates.iter().find_map(held_exec) {
            self.attach_at_held_exec(&name, held);
        }
    }

    fn handle_join_request(&mut self, &JoinRequest { pid, ref text, .. }: &JoinRequest) {
        // It may be the child of a target, whose fork event has not been read yet.
        self.advance(None);
        if self.context.targets.contains_key(&pid)
            || self.watches.is_excluded(pid)
            || is_perftap(pid)
        {
            return;
        }
        self.startup_attach.selection =
            serde_json::from_slice(text).ok().filter(|it| *it != Selection::default());
        let mut joined = Vec::new();
        let result = self.attach_tree(pid, &mut joined);
        self.startup_attach.selection = None;
        match result {
            Ok(()) => self.mark_explicit(pid),
            Err(error) => self.report_attach_failure(error),
        }
        self.start_collecting(&joined);
    }

    fn attach_at_held_exec(&mut self, name: &str, held: Held) {
        let pid = held.pid;
        self.advance(None);
        self.watches.stop_awaiting(name);
        if self.context.targets.contains_key(&pid) {
            return;
        }
        match self.attach_at_exec(pid, name.as_ref(), InjectionPoint::Held(held), AttachKind::Held)
        {
            Ok(()) => {
                self.context.targets.entry(pid).and_modify(|target| target.is_explicit = true);
                self.start_collecting(&[pid]);
            }
            Err(error) => self.report_attach_failure(error),
        }
    }
}

/// The commands that drive the session are run from the same shell as its targets.
fn is_perftap(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    file(&format!("/proc/{pid}/exe")) == file("/proc/self/exe")
}
