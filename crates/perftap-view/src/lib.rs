//! The browser interface: its page, its server, and the answers that the page draws.
//!
//! The page (`page/`, embedded) computes no costs. It sends a [`Query`], which a [`Folder`] answers
//! with the views of `perftap-report`. A [`Server`] carries both, and [`html`] writes the same page
//! into one file, with the answers ready.

mod answers;
mod assets;
mod folder;
mod server;
mod standalone;

pub use answers::{CodeFinder, Query};
pub use folder::Folder;
pub use server::Server;
pub use standalone::html;

/// 128 bits that nobody can guess, in hexadecimal.
fn secret() -> std::io::Result<String> {
    use std::io::Read;

    let mut bytes = [0; 16];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
