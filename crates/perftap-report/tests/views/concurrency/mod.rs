//! Concurrency mode, on simulated programs and on recordings written interval by interval.

mod bottlenecks;
mod intervals;
mod properties;
mod views;
mod wait_reasons;
