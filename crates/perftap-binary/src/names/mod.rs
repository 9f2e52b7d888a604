//! Symbolization: maps addresses to functions, inlined calls, files and lines.

mod aliases;
mod demangle;
mod dwarf;
mod inventory;
mod kernel;
mod plt;
mod symbols;

use std::ops::Range;
use std::sync::Arc;

use crate::image::search::SearchScope;
pub use crate::image::search::{Location, Search, find_image};
use crate::{Image, go, recursion};
use dwarf::DebugInfo;
pub use inventory::{FrameContext, FrameState, GotEntry, Routine, demangle_symbol};
pub use kernel::KernelNames;
use plt::Plt;
use symbols::Symbols;

/// A function that is running at an address, either in its own frame or inlined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// The demangled name. Stripped code has none.
    pub name: Option<String>,
    /// The function's addresses, or those of this part of it. Only the outermost call has them.
    pub extent: Option<Range<u64>>,
    /// Where the function is defined.
    pub defined: Option<Line>,
    /// The line of the function that is running.
    pub at: Option<Line>,
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The file's path when it was compiled.
    pub path: String,
    /// The file's checksum, if the compiler recorded it.
    pub md5: Option<[u8; 16]>,
    /// The line's number, from 1.
    pub line: u32,
}

/// The symbolizer for one image.
pub struct Names {
    image: Arc<Image>,
    symbols: Symbols,
    plt: Plt,
    debug_info: Option<DebugInfo>,
    /// False if these names will be replaced by DWARF's later. They must then name no source file,
    /// since DWARF may give it a different path.
    is_final: bool,
}

impl Names {
    /// Uses only cheap sources: symbol tables (including a local debug file's), Go's `pclntab`, the
    /// PLT and CFI.
    pub fn symbols_only(image: Arc<Image>) -> Names {
        Names {
            symbols: Symbols::new(
                &[&*image].into_iter().chain(image.symbol_file()).collect::<Vec<_>>(),
            ),
            plt: Plt::new(&image),
            debug_info: None,
            is_final: false,
            image,
        }
    }

    /// Also uses DWARF, and searches for debug files. This may be slow.
    pub fn with_debug_info(image: Arc<Image>, location: &Location, search: &Search) -> Names {
        let separate = (!image.has_dwarf())
            .then(|| search.debug_file(&image, location, SearchScope::Servers))
            .flatten();
        let debug_image = separate.as_ref().map(|found| &found.image);
        let embedded = debug_image.is_none().then(|| image.mini_debug_info()).flatten();
        let sources = [Some(&*image), debug_image, embedded.as_ref()];
        let symbols = Symbols::new(&sources.into_iter().flatten().collect::<Vec<_>>());
        let debug_path = separate.as_ref().map_or(&location.path, |found| &found.path);
        let debug_info =
            DebugInfo::new(debug_image.unwrap_or(&image), debug_path, location, search);
        Names { symbols, plt: Plt::new(&image), debug_info, is_final: true, image }
    }

    /// The global variable at a virtual address: `pool`, or `pool+0x28` inside it.
    pub fn variable(&self, address: u64) -> Option<String> {
        self.symbols.variable_at(address)
    }

    /// The function at a virtual address, then each one inlined there. Empty if nothing is known.
    pub fn lookup(&mut self, address: u64) -> Vec<Call> {
        let image = &*self.image;
        if let Some(function) = image.go().and_then(|table| table.function_at(address))
            && function.stack_size(address).is_some()
        {
            return go_calls(&function, address);
        }
        if let Some(call) = self.plt.lookup(image, &self.symbols, address) {
            return vec![call];
        }
        // addr2line adds one to the address.
        let debug_info = self.debug_info.as_mut().filter(|_| address < u64::MAX);
        let mut calls = debug_info.map_or_else(Vec::new, |info| {
            recursion::limited(|| info.calls(address, &self.symbols))
        });
        let (name, extent) = self.symbols.function_at(image, address);
        if calls.is_empty() && extent.is_some() {
            calls.push(Call::default());
        }
        if let Some(outermost) = calls.first_mut() {
            outermost.name = name.or(outermost.name.take());
            outermost.defined = outermost.defined.take().or_else(|| {
                let start = extent.as_ref().filter(|_| self.is_final)?.start;
                let path = self.symbols.file_of_static(start)?;
                Some(Line { path, md5: None, line: 0 })
            });
            outermost.extent = extent.or(outermost.extent.take());
        }
        calls.retain(|call| call.name.is_some() || call.extent.is_some());
        calls
    }
}

fn go_calls(function: &go::Function, address: u64) -> Vec<Call> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut extent = Some(function.extent.clone());
    let calls = function.frames(address).into_iter().map(|frame| {
        let at = frame.at.map(|(path, line)| Line { path: text(path), md5: None, line });
        let defined = at.clone().zip(frame.start_line).map(|(at, line)| Line { line, ..at });
        Call { name: Some(text(frame.name)), extent: extent.take(), defined, at }
    });
    calls.collect()
}
