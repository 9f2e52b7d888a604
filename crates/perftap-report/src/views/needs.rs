//! The kind of data that a view shows.

use anyhow::{Result, bail};

use crate::{Metric, Profile, Selection};

/// What a recording must hold for a view.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    Nothing,
    Waits,
    Calls,
    CallsOrSpans,
    Heap,
    ManagedHeap,
    Exceptions,
}

impl Needs {
    pub(super) fn is_met(self, Profile { holds, spans, .. }: &Profile) -> bool {
        match self {
            Self::Nothing => true,
            Self::Waits => holds.waits,
            Self::Calls => holds.calls,
            Self::CallsOrSpans => holds.calls || !spans.is_empty(),
            Self::Heap => holds.heap,
            Self::ManagedHeap => holds.managed_heap,
            Self::Exceptions => holds.exceptions,
        }
    }

    /// Fails with the remedy if a recording lacks the data.
    pub(super) fn check(self, profile: &Profile, view: &str) -> Result<()> {
        match self {
            _ if self.is_met(profile) => Ok(()),
            // A view of waits has empty tables instead, and gives the remedy as advice.
            Self::Nothing | Self::Waits => Ok(()),
            Self::Calls => bail!("the view {view} needs a recording made with `--mode trace`"),
            Self::CallsOrSpans => bail!(
                "the view {view} needs a recording made with `--mode trace`, or the spans that a \
                 program names through perftap's API"
            ),
            Self::Heap => bail!(
                "the view `{view}` shows the heap, which this recording lacks; record with \
                 `--mode memory`"
            ),
            Self::ManagedHeap => bail!(
                "the view `{view}` shows a managed heap, which this recording lacks; record a .NET \
                 or Java process with `--mode memory`"
            ),
            Self::Exceptions => bail!(
                "this recording has no exceptions; perftap records those of .NET processes, in \
                 every mode but `trace`"
            ),
        }
    }

    /// The metric to use instead of the selection's, if that one counts other data. CPU samples
    /// must not rank or prune calls or allocations.
    pub(super) fn other_metric(self, selection: &Selection) -> Option<Metric> {
        let fits = match self {
            Self::Nothing | Self::Waits | Self::CallsOrSpans => return None,
            Self::Calls => Metric::is_traced,
            Self::Exceptions => |it| it == Metric::Exceptions,
            Self::Heap | Self::ManagedHeap => Metric::is_of_heap,
        };
        let first = Metric::available(selection.profile).into_iter().find(|&it| fits(it));
        first.filter(|_| !fits(selection.metric))
    }
}
