//! The JVM. It writes a perf map only on request, and no map names the methods that it interprets.

mod attach;
mod vm_structs;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use attach::{AttachTriggerFile, Request};
use perftap_proc as proc;
use perftap_stacks::{GeneratedCode, Mapping};
use perftap_sys::clock;
use vm_structs::VmStructs;

use super::format_name::{self, INTERPRETER, JAVA, JVM};
use super::{AttachPolicy, Kind, ProcessFs};

/// The pause between maps doubles from the first value to the second, since a JVM compiles most at
/// startup.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// Its compilers are blocked while it writes a map, so the pause is at least this many times as
/// long as that took.
const PAUSE_PER_COST: u32 = 20;

/// The environment variables from which it takes options.
pub(super) const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Jvm {
    library: Mapping,
    policy: AttachPolicy,
    /// `None` until it has started.
    info: Option<VmInfo>,
    state: AttachState,
    /// When `state` last changed.
    since: u64,
    pause: Duration,
    /// The error that ended the requests.
    pub(super) problem: Option<String>,
    /// Whether it has written a map at our request.
    pub(super) has_answered: bool,
}

struct VmInfo {
    vm_structs: Option<VmStructs>,
    keeps_frame_pointers: bool,
    /// Why SIGQUIT might not start its attach listener.
    attach_blocker: Option<&'static str>,
}

enum AttachState {
    Idle(Duration),
    Signalled { _trigger: AttachTriggerFile },
    Waiting(Request),
}

impl Jvm {
    pub(super) fn new(library: Mapping, policy: AttachPolicy) -> Self {
        let (state, since, pause) = (AttachState::Idle(Duration::ZERO), clock::now(), PAUSES[0]);
        Self {
            library,
            policy,
            info: None,
            state,
            since,
            pause,
            problem: None,
            has_answered: false,
        }
    }

    /// Once it has started, reads its options, and returns its interpreter's code range if that can
    /// be found.
    pub(super) fn inspect(
        &mut self,
        process_fs: &ProcessFs,
        memory: Option<&Arc<File>>,
    ) -> Option<GeneratedCode> {
        if self.info.is_some() || !has_thread(process_fs, "VM Thread") {
            return None;
        }
        let vm_structs = memory.and_then(|it| VmStructs::read(it.clone(), &self.library));
        let options = process_fs.options(&VARIABLES)?;
        let has_option_files =
            [" @", "-XX:Flags=", "-XX:VMOptionsFile="].iter().any(|it| options.contains(it));
        let flag = |name: &str| {
            let given =
                || options.rfind(&format!("-XX:+{name}")) > options.rfind(&format!("-XX:-{name}"));
            let known = vm_structs.as_ref().and_then(|it| it.flag(name));
            known.or_else(|| Some(given()).filter(|&is_on| is_on || !has_option_files))
        };
        let keeps_frame_pointers = flag("PreserveFramePointer") == Some(true);
        let attach_blocker = match flag("DisableAttachMechanism") {
            Some(true) => Some("it runs with -XX:+DisableAttachMechanism"),
            None => Some("its options are in a file, which may disable attaching"),
            Some(false) => None,
        };
        let range = vm_structs.as_ref().and_then(VmStructs::interpreter);
        self.info = Some(VmInfo { vm_structs, keeps_frame_pointers, attach_blocker });
        range.map(|it| format_name::code(it.start, it.end - it.start, INTERPRETER, Some(Kind::Jvm)))
    }

    /// `None` until it has started.
    pub(super) fn keeps_frame_pointers(&self) -> Option<bool> {
        self.info.as_ref().map(|info| info.keeps_frame_pointers)
    }

    /// The name and the module of an interpreted method.
    pub(super) fn method(&self, method: u64) -> (String, &'static str) {
        let name = self.info.as_ref().and_then(|info| info.vm_structs.as_ref()?.method(method));
        name.map_or_else(|| (INTERPRETER.into(), JVM), |name| (name, JAVA))
    }

    /// Whether a request is in progress.
    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.state, AttachState::Idle(_))
    }

    /// Makes the next map due at once.
    pub(super) fn expire_pause(&mut self) {
        if let AttachState::Idle(pause) = &mut self.state {
            *pause = Duration::ZERO;
        }
    }

    /// Advances the request for a map, or starts one if it `is_wanted` and due. If a map has
    /// arrived, returns when it was requested.
    pub(super) fn request_map(&mut self, process_fs: &ProcessFs, is_wanted: bool) -> Option<u64> {
        let asked_at = self.since;
        let has_arrived = self.advance(process_fs, is_wanted).unwrap_or_else(|error| {
            self.problem = process_fs.is_alive().then(|| format!("{error:#}"));
            (self.policy, self.state) = (AttachPolicy::Read, AttachState::Idle(Duration::ZERO));
            false
        });
        has_arrived.then_some(asked_at)
    }

    fn advance(&mut self, process_fs: &ProcessFs, is_wanted: bool) -> Result<bool> {
        let Some(info) = self.info.as_ref().filter(|_| self.policy != AttachPolicy::Read) else {
            return Ok(false);
        };
        let now = clock::now();
        let waited = Duration::from_nanos(now - self.since);
        ensure!(!self.is_busy() || waited < REPLY_TIMEOUT, "it did not answer");
        let next = match &mut self.state {
            AttachState::Idle(pause) if !is_wanted || waited < *pause => None,
            AttachState::Idle(_) => match (Request::send(process_fs), info.attach_blocker) {
                (Some(request), _) => Some(AttachState::Waiting(request)),
                (None, Some(reason)) => bail!(reason),
                (None, None) if self.policy == AttachPolicy::Signal => {
                    Some(AttachState::Signalled { _trigger: AttachTriggerFile::new(process_fs)? })
                }
                // It is still starting.
                (None, None) => None,
            },
            AttachState::Signalled { .. } => Request::send(process_fs).map(AttachState::Waiting),
            AttachState::Waiting(request) => request.is_done()?.then(|| {
                let pause = self.pause.max(waited * PAUSE_PER_COST);
                self.pause = (2 * self.pause).min(PAUSES[1]);
                AttachState::Idle(pause)
            }),
        };
        let Some(next) = next else { return Ok(false) };
        (self.state, self.since) = (next, now);
        self.has_answered |= !self.is_busy();
        Ok(!self.is_busy())
    }
}

fn has_thread(process_fs: &ProcessFs, name: &str) -> bool {
    let is_match =
        |&tid: &u32| proc::thread_name(process_fs.pid, tid).is_some_and(|it| it == name.as_bytes());
    proc::tasks(process_fs.pid).iter().any(is_match)
}
