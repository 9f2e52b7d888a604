//! Views, comparisons and exports of perftap recordings.
//!
//! A [`Profile`] is a loaded recording. A [`Metric`] and a [`Filter`] turn it into a [`Selection`]:
//! weighted stacks. Every view and export is a function of a selection, and every view returns a
//! [`Report`] of [`Table`]s, which [`render`] writes out. This crate makes no direct use of the
//! operating system.
//!
//! Each module uses only those in the rows above it.
//!
//! | module | job |
//! |---|---|
//! | `arch`, `display`, `names` | disassembly; formatting; helpers for names |
//! | `proto` | the protocol buffers of pprof, Perfetto, OTLP and Pyroscope |
//! | `runtimes` | how to recognize the code of each language runtime |
//! | `model` | a recording in memory |
//! | `load` | from records to the model |
//! | `query` | metrics and filters: from the model to a selection |
//! | `analysis` | computations over a selection that several outputs share |
//! | `report` | a header and tables |
//! | `views`, `render`, `export` | a selection as a report; a report as text; other formats |
//! | `diff` | two selections as a report |
//! | `visual_studio` | the reports of VSPerfReport |

pub mod analysis;
mod arch;
pub mod diff;
pub mod display;
pub mod export;
mod load;
pub mod model;
mod names;
pub mod proto;
mod query;
pub mod render;
mod report;
mod runtimes;
pub mod views;
pub mod visual_studio;

pub use display::units::Unit;
pub use load::IntervalUse;
pub use model::Profile;
pub use query::{ClockTime, Filter, LazyProfile, Metric, MyCode, ProfileGuard, Quality, Selection};
pub use report::{
    Cell, Column, Header, Hyperlink, IgnoredFilters, Layout, OtherEvent, Page, Part, Report, Table,
};
pub use views::{CodeRequest, View};
