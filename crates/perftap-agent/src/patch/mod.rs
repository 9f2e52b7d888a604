//! Finds out how the functions of a file can be entered, which is what decides where it is safe to patch.

mod body;
mod survey;

pub(crate) use body::Obstacle;
pub(crate) use survey::{Callee, Survey};
