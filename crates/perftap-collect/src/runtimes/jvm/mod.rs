//! The JVM: it writes a map only when it is asked to, and no map names the methods that it interprets.

mod attach;
mod structures;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use attach::{Knock, Request};
use perftap_stacks::{GeneratedCode, Mapping};
use perftap_sys::clock;
use structures::Structures;

use super::spelling::{self, INTERPRETER, JAVA, JVM};
use super::{Consent, Habitat, Kind};
use crate::proc;

/// The pause between maps doubles from the first to the last, since a young JVM compiles the most.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];

/// Its compilers wait while it writes a map, so the pause is at least so many times as long as that took.
const PAUSE_PER_COST: u32 = 20;

/// Those from which it takes options.
pub(super) const VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Jvm {
    library: Mapping,
    consent: Consent,
    /// Once it has started.
    facts: Option<Facts>,
    asking: Asking,
    /// When `asking` last changed.
    since: u64,
    pause: Duration,
    /// Why it is asked no more.
    pub(super) problem: Option<String>,
    /// Whether it has written a map at our request.
    pub(super) has_answered: bool,
}

struct Facts {
    structures: Option<Structures>,
    keeps_frame_pointers: bool,
    /// Why a signal would do something else than make it listen.
    is_deaf: Option<&'static str>,
}

enum Asking {
    Resting(Duration),
    Knocking { _knock: Knock },
    Waiting(Request),
}

impl Jvm {
    pub(super) fn new(library: Mapping, consent: Consent) -> Self {
        let (asking, since, pause) = (Asking::Resting(Duration::ZERO), clock::now(), PAUSES[0]);
        Self {
            library,
            consent,
            facts: None,
            asking,
            since,
            pause,
            problem: None,
            has_answered: false,
        }
    }

    /// Once it has started, learns its options, and returns its interpreter if that can be found.
    pub(super) fn study(
        &mut self,
        habitat: &Habitat,
        memory: Option<&Arc<File>>,
    ) -> Option<GeneratedCode> {
        if self.facts.is_some() || !has_thread(habitat, "VM Thread") {
            return None;
        }
        let structures = memory.and_then(|it| Structures::read(it.clone(), &self.library));
        let options = habitat.options(&VARIABLES)?;
        let has_option_files =
            [" @", "-XX:Flags=", "-XX:VMOptionsFile="].iter().any(|it| options.contains(it));
        let flag = |name: &str| {
            let given =
                || options.rfind(&format!("-XX:+{name}")) > options.rfind(&format!("-XX:-{name}"));
            let known = structures.as_ref().and_then(|it| it.flag(name));
            known.or_else(|| Some(given()).filter(|&is_on| is_on || !has_option_files))
        };
        let keeps_frame_pointers = flag("PreserveFramePointer") == Some(true);
        let is_deaf = match flag("DisableAttachMechanism") {
            Some(true) => Some("it runs with -XX:+DisableAttachMechanism"),
            None => Some("its options are in a file, which may forbid that"),
            Some(false) => None,
        };
        let range = structures.as_ref().and_then(Structures::interpreter);
        self.facts = Some(Facts { structures, keeps_frame_pointers, is_deaf });
        range.map(|it| spelling::code(it.start, it.end - it.start, INTERPRETER, Some(Kind::Jvm)))
    }

    /// `None` until it has started.
    pub(super) fn keeps_frame_pointers(&self) -> Option<bool> {
        self.facts.as_ref().map(|facts| facts.keeps_frame_pointers)
    }

    /// The name and the module of an interpreted method.
    pub(super) fn method(&self, method: u64) -> (String, &'static str) {
        let name = self.facts.as_ref().and_then(|facts| facts.structures.as_ref()?.method(method));
        name.map_or_else(|| (INTERPRETER.into(), JVM), |name| (name, JAVA))
    }

    /// Whether a map is on its way.
    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.asking, Asking::Resting(_))
    }

    /// Makes the next map due at once.
    pub(super) fn hurry(&mut self) {
        if let Asking::Resting(pause) = &mut self.asking {
            *pause = Duration::ZERO;
        }
    }

    /// Goes on asking for a map, or begins to if one `is_wanted` and due. If one has come, returns when it was asked for.
    pub(super) fn ask(&mut self, habitat: &Habitat, is_wanted: bool) -> Option<u64> {
        let asked_at = self.since;
        let has_come = self.advance(habitat, is_wanted).unwrap_or_else(|error| {
            self.problem = habitat.is_alive().then(|| format!("{error:#}"));
            (self.consent, self.asking) = (Consent::Read, Asking::Resting(Duration::ZERO));
            false
        });
        has_come.then_some(asked_at)
    }

    fn advance(&mut self, habitat: &Habitat, is_wanted: bool) -> Result<bool> {
        let Some(facts) = self.facts.as_ref().filter(|_| self.consent != Consent::Read) else {
            return Ok(false);
        };
        let now = clock::now();
        let waited = Duration::from_nanos(now - self.since);
        ensure!(!self.is_busy() || waited < PATIENCE, "it did not answer");
        let next = match &mut self.asking {
            Asking::Resting(pause) if !is_wanted || waited < *pause => None,
            Asking::Resting(_) => match (Request::send(habitat), facts.is_deaf) {
                (Some(request), _) => Some(Asking::Waiting(request)),
                (None, Some(reason)) => bail!(reason),
                (None, None) if self.consent == Consent::Signal => {
                    Some(Asking::Knocking { _knock: Knock::new(habitat)? })
                }
                // It is still starting.
                (None, None) => None,
            },
            Asking::Knocking { .. } => Request::send(habitat).map(Asking::Waiting),
            Asking::Waiting(request) => request.is_done()?.then(|| {
                let pause = self.pause.max(waited * PAUSE_PER_COST);
                self.pause = (2 * self.pause).min(PAUSES[1]);
                Asking::Resting(pause)
            }),
        };
        let Some(next) = next else { return Ok(false) };
        (self.asking, self.since) = (next, now);
        self.has_answered |= !self.is_busy();
        Ok(!self.is_busy())
    }
}

fn has_thread(habitat: &Habitat, name: &str) -> bool {
    let is_it =
        |&tid: &u32| proc::thread_name(habitat.pid, tid).is_some_and(|it| it == name.as_bytes());
    proc::tasks(habitat.pid).iter().any(is_it)
}
