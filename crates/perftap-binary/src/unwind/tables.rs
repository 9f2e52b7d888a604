//! Finds and caches the unwind rule for an address in one image.

use std::sync::Arc;

use gimli::{CfaRule, RegisterRule, UnwindContext, UnwindTableRow};
use rustc_hash::FxHashMap;

use super::rule::{GoFrame, Origin, RegRule, Row, Rule};
use super::{FpState, UnwindError};
use crate::arch::{self, AbiRegisters, AfterClone};
use crate::image::Fde;
use crate::{Image, go};

/// Bounds the cache, which keeps a long recording's memory flat.
const MAX_RULES: usize = 100_000;

/// Finding the least recently used rules takes a pass over all, so many are evicted at a time.
const EVICTION_BATCH: usize = MAX_RULES / 4;

/// One image's unwind rules, each computed on first use.
pub struct Tables {
    image: Arc<Image>,
    /// Each with the value of `lookups` at its last use.
    rules: FxHashMap<(u64, bool), (Rule, u64)>,
    lookups: u64,
}

impl Tables {
    /// Reads nothing yet.
    pub fn new(image: Arc<Image>) -> Tables {
        Tables { image, rules: FxHashMap::default(), lookups: 0 }
    }

    /// The image that these are for.
    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// The rule at an address, which for a caller is one less than its return address.
    #[inline]
    pub(super) fn rule(&mut self, address: u64, is_caller: bool) -> &Rule {
        if self.rules.len() >= MAX_RULES {
            self.evict();
        }
        let entry = self.rules.entry((address, is_caller));
        let (rule, last_used) =
            entry.or_insert_with(|| (find_rule(&self.image, address, is_caller), 0));
        self.lookups += 1;
        *last_used = self.lookups;
        rule
    }

    #[cold]
    fn evict(&mut self) {
        let mut uses: Vec<u64> = self.rules.values().map(|(_, last_used)| *last_used).collect();
        let oldest_kept = *uses.select_nth_unstable(EVICTION_BATCH).1;
        // A new map, since the tombstones that `retain` leaves would make this one grow.
        let kept = FxHashMap::with_capacity_and_hasher(MAX_RULES, Default::default());
        let all = std::mem::replace(&mut self.rules, kept);
        self.rules.extend(all.into_iter().filter(|(_, (_, last_used))| *last_used >= oldest_kept));
    }
}

pub(super) fn find_rule(image: &Image, address: u64, is_caller: bool) -> Rule {
    let pc = address.wrapping_add(is_caller.into());
    // These trampolines are returned to at their first byte, so `address` is in another function.
    if let Some(row) = arch::sigreturn_rule(image, pc) {
        return Rule::Row(row);
    }
    if is_caller && arch::is_context_start(image, pc) {
        return Rule::ContextStart;
    }
    let function = image.go().and_then(|table| table.function_at(address));
    if let Some(function) = function
        && let Some(rule) = go_rule(image, &function, address, is_caller)
    {
        let may_be_clone = function.switches_stacks() && !is_caller;
        return if may_be_clone { allow_for_new_thread(image, pc, rule) } else { rule };
    }
    match image.cfi().find(image, address) {
        Ok(Some(found)) if image.is_program() && found.extent().start == image.entry() => {
            Rule::Root
        }
        Ok(Some(found)) => {
            dwarf_rule(image, &found, address).unwrap_or(Rule::Stop(UnwindError::BadCfi))
        }
        Ok(None) if arch::is_in_entry_stub(image, address) => Rule::Root,
        Ok(None) if is_caller && arch::is_thread_start(image, pc) => Rule::Root,
        Ok(None) if image.is_v8_builtin(address) && (is_caller || has_frame(image, pc)) => {
            Rule::Framed
        }
        Ok(None) => {
            let rule = arch::rule_from_code(image, pc, is_caller).map_or(Rule::Missing, Rule::Row);
            if is_caller { rule } else { allow_for_new_thread(image, pc, rule) }
        }
        Err(_) => Rule::Stop(UnwindError::BadCfi),
    }
}

/// Whether more than a return address is on the stack at an address, unlike at a function's entry.
pub(crate) fn has_frame_at(image: &Image, address: u64) -> bool {
    let Some(sp) = image.arch().map(|it| AbiRegisters::of(it).sp) else { return false };
    let at_entry = (sp, image.word_size() as i64);
    matches!(find_rule(image, address, false), Rule::Row(row)
        if !matches!(row.cfa, RegRule::Register(base, offset) if (base, offset) == at_entry))
}

/// A new thread has no caller; `rule` applies only to its parent.
fn allow_for_new_thread(image: &Image, pc: u64, rule: Rule) -> Rule {
    match arch::after_clone(image, pc) {
        Some(AfterClone::Child) => Rule::Root,
        Some(AfterClone::ParentOrChild) => Rule::AfterClone(Box::new(rule)),
        None => rule,
    }
}

fn has_frame(image: &Image, address: u64) -> bool {
    let read = |address, out: &mut [u8]| {
        image
            .bytes_at(address, out.len() as u64)
            .inspect(|it| out.copy_from_slice(it))
            .map_or(0, <[u8]>::len)
    };
    image.arch().is_some_and(|it| arch::fp_state(it, address, 0, read) == FpState::Set)
}

fn dwarf_rule(image: &Image, fde: &Fde, address: u64) -> Option<Rule> {
    let mut context = UnwindContext::new();
    rule_of_row(image, fde, fde.row(&mut context, address).ok()?)
}

pub(super) fn rule_of_row(image: &Image, fde: &Fde, row: &UnwindTableRow<usize>) -> Option<Rule> {
    let code = |expression| fde.expression(expression).ok().map(Box::new);
    let return_column = fde.entry.cie().return_address_register();
    match row.register(return_column)? {
        RegisterRule::Undefined => return Some(Rule::Root),
        RegisterRule::SameValue => return None,
        _ => {}
    }
    let pc = AbiRegisters::of(image.arch()?).pc;
    let mut saved = Vec::new();
    for (register, rule) in row.registers() {
        let reg_rule = match rule {
            RegisterRule::SameValue => continue,
            RegisterRule::Offset(offset) => RegRule::AtCfa(*offset),
            RegisterRule::ValOffset(offset) => RegRule::Cfa(*offset),
            RegisterRule::Register(other) => RegRule::Register(other.0, 0),
            RegisterRule::Expression(expression) => RegRule::AtExpression(code(expression)?),
            RegisterRule::ValExpression(expression) => RegRule::Expression(code(expression)?),
            _ => RegRule::Unknown,
        };
        if *register == return_column {
            saved.push((pc, reg_rule));
        } else if register.0 < pc {
            saved.push((register.0, reg_rule));
        }
    }
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => RegRule::Register(register.0, *offset),
        CfaRule::Expression(expression) => RegRule::Expression(code(expression)?),
    };
    let origin = if fde.entry.is_signal_trampoline() { Origin::Signal } else { Origin::Table };
    Some(Rule::Row(Row { cfa, saved: saved.into(), origin }))
}

fn go_rule(image: &Image, function: &go::Function, address: u64, is_caller: bool) -> Option<Rule> {
    let size = function.stack_size(address)?;
    let name = function.name().strip_prefix(b"runtime.").unwrap_or_default();
    let switched = function.switches_stacks()
        && arch::replaces_stack_pointer(image, function.extent.start, address);
    // After `mcall` and `morestack` the scheduler's stack is reset, and the goroutine that they
    // left may be running on another thread.
    let starts_stack = switched && matches!(name, b"mcall" | b"morestack");
    if starts_stack || function.is_top_frame() && name != b"sigtramp" {
        return Some(Rule::Root);
    }
    // It has left one stack for another, on which it has no caller.
    if switched && matches!(function.name(), b"gogo" | b"runtime.gogo") {
        return Some(Rule::Stop(UnwindError::OutsideStackCopy));
    }
    // The code after a stack switch may already have restored the stack pointer.
    if switched
        && !is_caller
        && let Some(row) = arch::rule_from_code(image, address, false)
        && row.origin == Origin::Code
        && matches!(row.cfa, RegRule::Register(base, _)
            if base == AbiRegisters::of(image.arch()?).sp)
    {
        return Some(Rule::Row(row));
    }
    let injected = matches!(name, b"asyncPreempt" | b"sigpanic" | b"sigpanic0");
    let frame = GoFrame { size, switched, injected };
    let pc = address.wrapping_add(is_caller.into());
    Some(match name {
        b"asmcgocall" if switched => {
            let offset = arch::asmcgocall_frame_offset(image, function.extent.start, pc);
            offset.map_or(Rule::Go(frame), |offset| Rule::CgoCall(frame, offset))
        }
        b"cgocallback" if switched => Rule::CgoCallback(frame),
        _ => Rule::Go(frame),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_evicts_the_rules_that_were_used_least_recently() {
        let image = Image::from_bytes(std::fs::read("/bin/true").unwrap()).unwrap();
        let mut tables = Tables::new(Arc::new(image));
        let (hot, count) = (1 << 40, MAX_RULES as u64);
        // The hot rule is the first to be cached, and is used again before the cache fills.
        for address in (hot..hot + count - 1).chain([hot, hot + count - 1, hot + count]) {
            tables.rule(address, true);
        }
        let is_evicted = |&index: &u64| !tables.rules.contains_key(&(hot + index, true));
        assert!((0..=count).filter(is_evicted).eq(1..=EVICTION_BATCH as u64));
    }
}
