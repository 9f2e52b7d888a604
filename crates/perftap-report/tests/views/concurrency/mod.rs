//! Concurrency mode, on simulated programs and on recordings written interval by interval.

mod bottlenecks;
mod intervals;
mod properties;
mod purposes;
mod views;
