//! The command lines of the Visual Studio Profiling Tools.

pub mod syntax;
