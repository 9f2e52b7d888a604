//! The container or the systemd unit that a process belongs to.

use std::fmt;

use perftap_format::label;

use super::Process;

/// A container, or else a systemd unit.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service<'p> {
    /// The label that names it.
    pub(crate) key: &'static str,
    name: &'p str,
    pod: Option<&'p str>,
}

impl Process {
    /// What it belongs to, if its labels tell.
    pub fn service(&self) -> Option<Service<'_>> {
        let pod = self.value_of(label::POD);
        let labelled = |key| Some(Service { key, name: self.value_of(key)?, pod });
        labelled(label::CONTAINER).or_else(|| labelled(label::UNIT))
    }
}

impl<'p> Service<'p> {
    /// The labels that select its processes.
    pub fn labels(self) -> Vec<(&'p str, &'p str)> {
        let pod = self.pod.map(|it| (label::POD, it));
        pod.into_iter().chain([(self.key, self.name)]).collect()
    }
}

impl fmt::Display for Service<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.pod.iter().try_for_each(|pod| write!(out, "{pod}/"))?;
        out.write_str(self.name)
    }
}
