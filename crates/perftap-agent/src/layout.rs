//! The constants that the agent is compiled with.

// Some are used by the agent alone.
#![allow(dead_code)]

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: u64 = $value;)*
    };
}
include!("../agent/layout.rs");
include!("../agent/heap/layout.rs");
