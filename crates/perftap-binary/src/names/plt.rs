//! Names PLT stubs as `function@plt`.

use std::cell::OnceCell;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Call;
use super::symbols::Symbols;
use crate::image::Relocation;
use crate::{Image, arch};

pub(super) struct Plt {
    /// Each PLT section's address range, and the size of its stubs.
    tables: Vec<(Range<u64>, u64)>,
    slots: OnceCell<FxHashMap<u64, Relocation>>,
}

impl Plt {
    pub fn new(image: &Image) -> Plt {
        let sections = [".plt", ".plt.sec", ".plt.got", ".iplt"].map(|name| image.section(name));
        let tables = sections.into_iter().flatten().map(|section| {
            let addresses = section.address..section.address.saturating_add(section.size);
            (addresses, arch::plt_stub_size(image, section.address, section.entry_size))
        });
        Plt { tables: tables.collect(), slots: OnceCell::new() }
    }

    pub fn contains(&self, address: u64) -> bool {
        self.tables.iter().any(|(table, _)| table.contains(&address))
    }

    pub fn lookup(&self, image: &Image, symbols: &Symbols, address: u64) -> Option<Call> {
        let (table, size) = self.tables.iter().find(|(table, _)| table.contains(&address))?;
        let start = address - (address - table.start) % size;
        let name = self.target(image, symbols, start).map(|target| target + "@plt");
        Some(Call { name, extent: Some(start..start.saturating_add(*size)), ..Call::default() })
    }

    fn target(&self, image: &Image, symbols: &Symbols, stub: u64) -> Option<String> {
        let slots = self.slots.get_or_init(|| {
            let tables = [image.section(".got.plt"), image.section(".got")];
            let is_slot = |address: u64| {
                tables
                    .iter()
                    .flatten()
                    .any(|table| address.wrapping_sub(table.address) < table.size)
            };
            let slots = image.relocations().filter(|relocation| is_slot(relocation.address));
            slots.map(|relocation| (relocation.address, relocation)).collect()
        });
        let relocation = slots.get(&arch::got_slot_of_plt_stub(image, stub)?)?;
        if relocation.symbol == 0 {
            // An IFUNC: the addend is the resolver, whose symbol has the function's name.
            return symbols.starting_at(relocation.addend?);
        }
        let table = image.dynamic_symbols()?;
        Some(symbols.display_name(table.name(&table.get(relocation.symbol)?)))
    }
}
