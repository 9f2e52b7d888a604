//! How .NET reports its managed heap.

use crate::display::units;

/// The name of the runtime's event stream, as a report's collector.
pub(crate) const COLLECTOR: &str = "eventpipe";

/// The runtime's allocation sampling interval. Samples taken at a stride each have their own
/// interval, close to this.
pub(crate) const SAMPLING_INTERVAL: u32 = 100 << 10;

/// Says that the figures of objects are estimates.
pub(crate) fn sampling_notice(interval: u32) -> String {
    format!(
        "The figures of .NET objects are estimates: the runtime only samples them, about every {}, \
         whatever `--interval` says. Collections are all counted, and their pauses include the \
         time to report what survives.",
        units::bytes(interval.into())
    )
}
