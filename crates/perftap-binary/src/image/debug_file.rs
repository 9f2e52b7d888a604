//! The symbols and CFI that stripping has moved to a separate debug file.

use std::sync::OnceLock;

use super::Image;
use super::linking::SymbolTable;
use super::search::{Location, Search, SearchScope};

/// Each is looked up on first use.
#[derive(Default)]
pub(super) struct DebugFiles {
    places: Option<(Location, Search)>,
    local: OnceLock<Option<Box<Image>>>,
    downloaded: OnceLock<Option<Box<Image>>>,
    mini_debug_info: OnceLock<Option<Box<Image>>>,
}

impl Image {
    /// Enables the search for the debug file of an image at `location`.
    pub fn with_search(mut self, location: &Location, search: &Search) -> Self {
        self.debug_files.places = Some((location.clone(), search.clone()));
        self
    }

    /// Fetches the symbols of a stripped image from debuginfod, unless they are available locally.
    /// This may be slow.
    pub fn download_symbols(&self) {
        if self.static_symbols().is_none() && self.debug_file().is_none() {
            self.debug_files.downloaded.get_or_init(|| self.find_debug_file(SearchScope::Servers));
        }
    }

    pub(crate) fn debug_file(&self) -> Option<&Image> {
        let local = self.debug_files.local.get_or_init(|| self.find_debug_file(SearchScope::Local));
        local.as_deref().or_else(|| self.debug_files.downloaded.get()?.as_deref())
    }

    /// The image that has the full symbol table which this one lacks.
    pub(crate) fn symbol_file(&self) -> Option<&Image> {
        let embedded = || {
            let unpack = || self.mini_debug_info().map(Box::new);
            self.debug_files.mini_debug_info.get_or_init(unpack).as_deref()
        };
        self.static_symbols().is_none().then(|| self.debug_file().or_else(embedded))?
    }

    /// The full symbol table, wherever it is kept.
    pub(crate) fn all_symbols(&self) -> Option<SymbolTable> {
        self.symbol_file().unwrap_or(self).static_symbols()
    }

    fn find_debug_file(&self, scope: SearchScope) -> Option<Box<Image>> {
        let (location, search) = self.debug_files.places.as_ref()?;
        Some(Box::new(search.debug_file(self, location, scope)?.image))
    }
}
