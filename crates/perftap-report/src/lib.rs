//! Views, comparisons and exports of perftap recordings.
//!
//! A [`Profile`] is a loaded recording. A [`Metric`] and a [`Filter`] turn it into a [`Selection`]:
//! weighted stacks. Every view and export is a function of a selection, and every view returns a
//! [`Report`] of [`Table`]s, which [`render`] writes out. This crate makes no direct use of the
//! operating system.

mod arch;
mod catalog;
pub mod concurrency;
pub mod diff;
pub mod export;
mod memory;
pub mod model;
mod query;
pub mod render;
mod report;
mod table;
pub mod trace;
pub mod views;
pub mod visual_studio;

pub use catalog::{CodeRequest, View};
pub use memory::HeapTimeSeries;
pub use model::Profile;
pub use query::{Filter, Metric, MyCode, Quality, Selection, Unit};
pub use report::{Head, Report};
pub use table::{Cell, Column, Layout, Table};
