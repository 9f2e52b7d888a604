//! An index of the scopes and the out-of-line copies in one compilation unit.

use gimli::{AttributeValue, UnitOffset, constants as dw};
use rustc_hash::FxHashMap;

use crate::bytes::Bytes;

/// Relations between DIEs that take a pass over the whole unit to find.
#[derive(Default)]
pub(super) struct DieIndex {
    /// Maps each namespace, type or function to its enclosing scope.
    pub parents: FxHashMap<UnitOffset, UnitOffset>,
    /// The out-of-line copies of inlined functions.
    pub copies: FxHashMap<UnitOffset, Vec<UnitOffset>>,
}

impl DieIndex {
    pub fn new(unit: &gimli::Unit<Bytes>) -> Self {
        let mut die_index = Self::default();
        let mut scopes: Vec<(isize, UnitOffset)> = Vec::new();
        let mut entries = unit.entries();
        while let Ok(Some(entry)) = entries.next_dfs() {
            while scopes.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
            match entry.tag() {
                dw::DW_TAG_subprogram => {
                    let origin = entry.attr_value(dw::DW_AT_abstract_origin);
                    if let Some(AttributeValue::UnitRef(origin)) = origin {
                        die_index.copies.entry(origin).or_default().push(entry.offset());
                    }
                }
                dw::DW_TAG_namespace
                | dw::DW_TAG_class_type
                | dw::DW_TAG_structure_type
                | dw::DW_TAG_union_type => {}
                _ => continue,
            }
            die_index.parents.extend(scopes.last().map(|(_, parent)| (entry.offset(), *parent)));
            scopes.push((entry.depth(), entry.offset()));
        }
        die_index
    }
}
