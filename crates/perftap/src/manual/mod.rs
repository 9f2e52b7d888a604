//! What is made from the tree of commands: shell completions and manual pages.

mod completions;
mod man;
#[cfg(test)]
mod tests;

pub use completions::Completions;
pub use man::Man;
