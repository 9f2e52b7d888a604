//! Traces calls: a probe at each entry and each return, and a replay of their events.

mod drain;
mod family;
mod plan;
mod replay;
mod selection;
mod sites;
mod tracer;
mod workshop;

pub use plan::list_functions;
pub use selection::Selection;
pub use tracer::{Tracer, Yield};
