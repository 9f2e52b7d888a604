//! A thread that looks up names.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use perftap_binary::names::{Call, KernelNames, Names, Search};
use perftap_format::{FrameId, ModuleId, ResourceId};
use rustc_hash::FxHashMap;

use super::Subject;
use crate::CodeFile;

/// How soon an idle worker lets go of files that nobody maps any more.
const SWEEP_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Question {
    pub(super) module: ModuleId,
    pub(super) subject: Subject,
    pub(super) frames: Vec<(FrameId, u64)>,
    pub(super) variables: Vec<(ResourceId, u64)>,
}

pub(super) struct Answer {
    pub(super) question: Arc<Question>,
    /// For each of its frames; none at all if the file could not be read.
    pub(super) names: Vec<Vec<Call>>,
    pub(super) variables: Vec<(ResourceId, String)>,
}

pub(super) enum Depth {
    Quick,
    Thorough(Search),
}

/// Answers every question, in order. The thread ends when this is dropped.
pub(super) struct Worker {
    questions: Sender<Arc<Question>>,
    answers: Receiver<Answer>,
}

impl Worker {
    pub(super) fn start(depth: Depth) -> io::Result<Self> {
        let ((questions, inbox), (outbox, answers)) = (channel(), channel());
        let library = Library { depth, files: FxHashMap::default(), kernel: None };
        std::thread::Builder::new()
            .name("names".into())
            .spawn(move || library.serve(&inbox, &outbox))?;
        Ok(Self { questions, answers })
    }

    pub(super) fn ask(&self, question: Arc<Question>) {
        // The thread runs for as long as this sender lives.
        self.questions.send(question).ok();
    }

    pub(super) fn answer(&self, patience: Duration) -> Option<Answer> {
        if patience.is_zero() {
            self.answers.try_recv().ok()
        } else {
            self.answers.recv_timeout(patience).ok()
        }
    }
}

struct Library {
    depth: Depth,
    files: FxHashMap<u64, (Weak<CodeFile>, Names)>,
    kernel: Option<Option<KernelNames>>,
}

impl Library {
    fn serve(mut self, inbox: &Receiver<Arc<Question>>, outbox: &Sender<Answer>) {
        loop {
            match inbox.recv_timeout(SWEEP_PERIOD) {
                Ok(question) => {
                    // A parser that trips over one odd file must not cost the other files their names.
                    let names = catch_unwind(AssertUnwindSafe(|| self.look_up(&question)));
                    let names = names.ok().flatten().unwrap_or_default();
                    let variables = catch_unwind(AssertUnwindSafe(|| self.variables(&question)));
                    let variables = variables.ok().flatten().unwrap_or_default();
                    outbox.send(Answer { question, names, variables }).ok();
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.files.retain(|_, (file, _)| file.strong_count() > 0);
        }
    }

    fn look_up(&mut self, question: &Question) -> Option<Vec<Vec<Call>>> {
        let addresses = question.frames.iter().map(|&(_, address)| address);
        Some(match &question.subject {
            Subject::File(file) => {
                let names = self.file(file)?;
                addresses.map(|address| names.lookup(address)).collect()
            }
            Subject::Kernel(path) => {
                let names = self.kernel(path)?;
                addresses.map(|offset| kernel_call(names, offset).into_iter().collect()).collect()
            }
        })
    }

    fn variables(&mut self, question: &Question) -> Option<Vec<(ResourceId, String)>> {
        let Subject::File(file) = &question.subject else { return None };
        let names = self.file(file)?;
        let name = |&(resource, address)| Some((resource, names.variable(address)?));
        Some(question.variables.iter().filter_map(name).collect())
    }

    fn file(&mut self, file: &Arc<CodeFile>) -> Option<&mut Names> {
        let image = file.image.clone()?;
        let load = || match &self.depth {
            Depth::Quick => Names::quick(image),
            Depth::Thorough(search) => Names::thorough(image, &file.location, search),
        };
        Some(&mut self.files.entry(file.key()).or_insert_with(|| (Arc::downgrade(file), load())).1)
    }

    fn kernel(&mut self, path: &Path) -> Option<&KernelNames> {
        self.kernel.get_or_insert_with(|| KernelNames::parse(&std::fs::read(path).ok()?)).as_ref()
    }
}

fn kernel_call(names: &KernelNames, offset: u64) -> Option<Call> {
    let start = names.start();
    let (range, name) = names.lookup(start.wrapping_add(offset))?;
    let extent = Some(range.start.wrapping_sub(start)..range.end.wrapping_sub(start));
    Some(Call { name: Some(name.to_owned()), extent, defined: None, at: None })
}
