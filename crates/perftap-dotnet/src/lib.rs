//! What a running .NET process tells through its diagnostics socket.
//!
//! A [`Link`] keeps an EventPipe session open in one process. A [`Decoder`] turns the session's bytes
//! into [`News`]: where methods lie, which objects were sampled, and what the collector did.

mod arch;
mod news;
mod process;
mod stream;

pub use arch::{Mender, STAND_INS};
pub use news::{Allocation, Method, News};
pub use process::{Link, Relay, Scout, Subject, send};
pub use stream::{Damaged, Decoder, decode};
