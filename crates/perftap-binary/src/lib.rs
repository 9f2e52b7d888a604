//! Unwinding and names for ELF programs, as perftap needs them.
//!
//! An [`Image`] is one ELF file. [`unwind`] finds the callers on a copied stack, and [`names`] tells
//! which functions and lines their addresses belong to. Every file is treated as untrusted.

pub mod arch;
mod bytes;
mod go;
mod image;
pub mod names;
mod recursion;
pub mod unwind;

pub use image::Image;
