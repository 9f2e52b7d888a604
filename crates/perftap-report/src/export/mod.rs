//! A selection in the formats of other tools.

pub(crate) mod flame;
mod folded;

pub use flame::svg;
pub use folded::folded;
