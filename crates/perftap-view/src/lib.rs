//! The browser interface: its page, its server, and the queries that the page makes.
//!
//! The page (`page/`, embedded) computes no costs. It sends a [`Query`], which is answered from a
//! [`Folder`] with the views of `perftap-report`. A [`Server`] serves both, and [`html`] writes the
//! same page into one file, with the responses embedded.

mod assets;
mod folder;
mod queries;
mod server;
mod standalone;

pub use folder::Folder;
pub use queries::{CodeFinder, Query};
pub use server::Server;
pub use standalone::html;

/// A random 128-bit token, in hexadecimal.
fn random_token() -> std::io::Result<String> {
    use std::io::Read;

    let mut bytes = [0; 16];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
