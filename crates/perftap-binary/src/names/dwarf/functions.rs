//! Finds a function's name and declaration line from its DIEs.

use std::sync::Arc;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset, constants as dw};

use super::units::{Unit, Units};
use crate::bytes::{Bytes, MAX_NAME_LEN};
use crate::names::Call;
use crate::names::symbols::Symbols;

/// References and scopes may form a cycle in a damaged file.
const MAX_LINKS: usize = 16;

impl Units {
    /// Describes the function or inlined call at a DIE.
    pub fn describe(&mut self, unit: &Arc<Unit>, offset: UnitOffset, symbols: &Symbols) -> Call {
        let chain = self.declarations(unit, offset);
        let attribute =
            |name| chain.iter().find_map(|(unit, entry)| Some((unit, entry.attr_value(name)?)));
        let defined = attribute(dw::DW_AT_decl_file).and_then(|(unit, file)| {
            let AttributeValue::FileIndex(file) = file else { return None };
            unit.line(file, attribute(dw::DW_AT_decl_line)?.1.udata_value()?)
        });
        Call {
            name: self.name(&chain, has_scopes(unit), symbols, MAX_LINKS),
            defined,
            ..Call::default()
        }
    }

    /// A DIE, followed by its `DW_AT_abstract_origin` and `DW_AT_specification` chain.
    fn declarations(&mut self, unit: &Arc<Unit>, offset: UnitOffset) -> Vec<Declaration> {
        let mut chain = Vec::new();
        let mut next = Some((unit.clone(), offset));
        while let Some((unit, offset)) = next.take()
            && let Ok(entry) = unit.get().entry(offset)
            && chain.len() < MAX_LINKS
        {
            let origin = entry.attr_value(dw::DW_AT_abstract_origin);
            let link = origin.or_else(|| entry.attr_value(dw::DW_AT_specification));
            next = link.and_then(|link| self.follow(&unit, link));
            chain.push((unit, entry));
        }
        chain
    }

    fn name(
        &mut self,
        chain: &[Declaration],
        has_scopes: bool,
        symbols: &Symbols,
        depth: usize,
    ) -> Option<String> {
        let string = |name| {
            chain
                .iter()
                .find_map(|(unit, entry)| unit.get().attr_string(entry.attr_value(name)?).ok())
        };
        let symbol = string(dw::DW_AT_linkage_name).or_else(|| string(dw::DW_AT_MIPS_linkage_name));
        if symbol.is_some() || !has_scopes {
            return Some(symbols.display_name(&symbol.or_else(|| string(dw::DW_AT_name))?));
        }
        // GCC records no linkage name for C++ functions with internal linkage. An out-of-line copy
        // has a symbol; without one, the name is qualified by the enclosing scopes.
        let mut copies = chain.iter().flat_map(|(unit, entry)| {
            let copies =
                unit.die_index().copies.get(&entry.offset()).into_iter().flatten().copied();
            let own = (entry.tag() == dw::DW_TAG_subprogram).then(|| entry.offset());
            own.into_iter().chain(copies).filter_map(|copy| unit.ranges(copy).next())
        });
        if let Some(name) = copies.find_map(|code| symbols.starting_at(code.start)) {
            return Some(name);
        }
        let (unit, entry) = chain.last()?;
        let name = match string(dw::DW_AT_name) {
            Some(name) => gimli::Reader::to_string_lossy(&name).ok()?.into_owned(),
            None if entry.tag() == dw::DW_TAG_namespace => "(anonymous namespace)".to_owned(),
            None => "{unnamed type}".to_owned(),
        };
        let parent = unit.die_index().parents.get(&entry.offset()).filter(|_| depth > 0);
        let scope = parent.and_then(|parent| {
            let chain = self.declarations(unit, *parent);
            self.name(&chain, true, symbols, depth - 1)
        });
        match scope.filter(|scope| scope.len() + name.len() < MAX_NAME_LEN) {
            Some(scope) => Some(format!("{scope}::{name}")),
            None => Some(name),
        }
    }
}

type Declaration = (Arc<Unit>, DebuggingInformationEntry<Bytes>);

fn has_scopes(unit: &Unit) -> bool {
    let unit = unit.get();
    let root = unit.entry(unit.header.root_offset()).ok();
    let language = root.and_then(|root| root.attr_value(dw::DW_AT_language));
    !matches!(
        language,
        Some(AttributeValue::Language(
            dw::DW_LANG_C | dw::DW_LANG_C89 | dw::DW_LANG_C99 | dw::DW_LANG_C11 | dw::DW_LANG_Go
        ))
    )
}
