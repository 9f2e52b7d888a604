//! The unwind tables in the kernel. When their map is full, the least recently used are evicted.

use anyhow::{Result, ensure};
use perftap_sys::clock;
use rustc_hash::FxHashSet;

use super::maps::{Global, HashMap};
use super::object::Object;
use crate::ebpf::abi::{Controls, MAX_TABLES, Table, TableKey};

/// Finding the oldest takes a system call for each table, so many are evicted at a time.
const EVICTION_BATCH: usize = MAX_TABLES / 8;

pub(super) struct UnwindTables {
    map: HashMap<TableKey, Table>,
    loaded: FxHashSet<TableKey>,
    /// Those that the session has yet to be told of.
    evicted: Vec<(u64, u64)>,
    /// Whether an element has been freed since `table_generation` last changed.
    has_freed: bool,
}

impl UnwindTables {
    pub(super) fn new(object: &mut Object) -> Result<Self> {
        let map = HashMap::new(object, "tables")?;
        Ok(Self { map, loaded: FxHashSet::default(), evicted: Vec::new(), has_freed: false })
    }

    pub(super) fn load(
        &mut self,
        key: TableKey,
        table: Table,
        controls: &mut Global<Controls>,
    ) -> Result<()> {
        if self.loaded.len() >= MAX_TABLES {
            // Bounds the memory that a client of the service can use by never polling.
            ensure!(self.evicted.len() < MAX_TABLES, "too many evictions are unreported");
            self.evict();
        }
        // The insertion may reuse a freed element that a program is still reading. `walk_stack`
        // discards its frames if the generation has changed meanwhile.
        if self.has_freed {
            controls.update(|it| it.table_generation = it.table_generation.wrapping_add(1))?;
            self.has_freed = false;
        }
        self.map.insert(&key, &Table { last_used: clock::now(), ..table })?;
        // Replacing a table frees the old element.
        self.has_freed = !self.loaded.insert(key);
        Ok(())
    }

    pub(super) fn unload_file(&mut self, file_id: u64) {
        for key in self.loaded.extract_if(|key| key.file_id == file_id) {
            self.has_freed |= self.map.remove(&key);
        }
    }

    /// The file id and chunk of each table that was evicted since the last call.
    pub(super) fn take_evicted(&mut self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.evicted)
    }

    fn evict(&mut self) {
        let last_used = |key| self.map.get(key).map_or(0, |table| table.last_used);
        let mut by_use: Vec<_> = self.loaded.iter().map(|key| (last_used(key), *key)).collect();
        let (oldest, ..) = by_use.select_nth_unstable_by_key(EVICTION_BATCH, |it| it.0);
        for (_, key) in oldest {
            self.has_freed |= self.map.remove(key);
            self.loaded.remove(key);
            self.evicted.push((key.file_id, key.chunk));
        }
    }
}
