//! Shell completions and manual pages, generated from clap's command tree.

mod completions;
mod man;
#[cfg(test)]
mod tests;

pub use completions::Completions;
pub use man::Man;
