//! The managed runtimes. Each way of learning their names is an [`Observer`].

mod dotnet;
mod jit;

use perftap_collect::runtimes::Litter;
use perftap_dotnet::Subject;

use crate::observer::Observer;
use crate::{How, Mode};

/// Those that have something to add in a mode. `litter` takes the files that are written for its sake.
pub(crate) fn open(how: &How, litter: &Litter) -> Vec<Box<dyn Observer>> {
    let (subject, has_samples) = match how.mode.unwrap_or_default() {
        Mode::Trace => return Vec::new(),
        Mode::Memory => (Subject::Heap, false),
        Mode::Sample | Mode::Concurrency => (Subject::Names, true),
    };
    vec![
        Box::new(jit::Jit::new(has_samples, litter.clone())),
        Box::new(dotnet::DotNet::new(subject)),
    ]
}
