//! Compact unwind rules, simple enough for the eBPF unwinder and the agent's heap unwinder.

use std::ops::Range;

use gimli::UnwindContext;

use super::rule::{GoFrame, Origin, RegRule, Rule};
use super::tables::{find_rule, rule_of_row};
use crate::Image;
use crate::arch::{self, AbiRegisters};

include!(concat!(env!("OUT_DIR"), "/compact_rule.rs"));

/// A rule that needs only the stack pointer and the frame pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompactRule {
    /// Only the full unwinder can continue from here.
    TooComplex,
    /// There is no caller.
    Root,
    /// The return address lies just below the caller's stack pointer.
    Frame {
        /// Whether the CFA is based on the frame pointer rather than the stack pointer.
        is_from_fp: bool,
        /// The CFA (the caller's stack pointer) is the base register plus this.
        size: u32,
        /// The caller's frame pointer.
        fp: CallersFp,
    },
}

impl CompactRule {
    /// The word that `include/compact_rule.h` describes.
    pub fn encode(self) -> u64 {
        match self {
            Self::TooComplex => RULE_COMPLEX,
            Self::Root => RULE_ROOT,
            Self::Frame { is_from_fp, size, fp } => {
                let fp = match fp {
                    CallersFp::Kept => 0,
                    CallersFp::Saved(offset) => {
                        RULE_FP_SAVED | u64::from(offset as u16) << RULE_FP_OFFSET_SHIFT
                    }
                    CallersFp::Lost => RULE_FP_LOST,
                };
                u64::from(size) | fp | if is_from_fp { RULE_FROM_FP } else { 0 }
            }
        }
    }
}

/// Where the caller's frame pointer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallersFp {
    /// Still in its register.
    Kept,
    /// Saved at this offset from the CFA.
    Saved(i16),
    /// A compact rule cannot express its location.
    Lost,
}

/// The rule for the code at each of these file offsets. It is valid both for an interrupted
/// instruction and for the byte before a return address.
pub fn compact_rules(image: &Image, offsets: Range<u64>) -> Vec<CompactRule> {
    let mut known = (0..0, CompactRule::TooComplex);
    let size = offsets.end.saturating_sub(offsets.start);
    let plain = image
        .address_of_offset(offsets.start)
        .filter(|&it| !arch::may_hold_trampoline(image, it, size));
    let plain = plain.map_or(0..0, |start| start..start.saturating_add(size));
    let rule = |offset| {
        let address = image.address_of_offset(offset)?;
        if !known.0.contains(&address) {
            known = run_at(image, address)?;
        }
        Some(known.1).filter(|_| plain.contains(&address) || !is_trampoline(image, address))
    };
    offsets.map(rule).map(|rule| rule.unwrap_or(CompactRule::TooComplex)).collect()
}

/// Like [`compact_rules`], for one virtual address.
pub fn compact_rule_at(image: &Image, address: u64) -> CompactRule {
    let run = run_at(image, address).filter(|_| !is_trampoline(image, address));
    run.map_or(CompactRule::TooComplex, |run| run.1)
}

fn is_trampoline(image: &Image, address: u64) -> bool {
    let next = address.wrapping_add(1);
    [address, next].into_iter().any(|pc| arch::sigreturn_rule(image, pc).is_some())
        || arch::is_context_start(image, next)
}

/// The rule at an address, and an address range that shares it.
fn run_at(image: &Image, address: u64) -> Option<(Range<u64>, CompactRule)> {
    let only_here = address..address.checked_add(1)?;
    if let Some(function) = image.go().and_then(|table| table.function_at(address)) {
        if function.switches_stacks() {
            return Some((function.extent, CompactRule::TooComplex));
        }
        return Some((only_here, compact(image, &find_rule(image, address, true))?));
    }
    let Some(found) = image.cfi().find(image, address).ok()? else {
        return arch::is_in_entry_stub(image, address).then_some((only_here, CompactRule::Root));
    };
    if image.is_program() && found.extent().start == image.entry() {
        return Some((found.extent(), CompactRule::Root));
    }
    let mut context = UnwindContext::new();
    let Ok(row) = found.row(&mut context, address) else {
        return Some((found.extent(), CompactRule::TooComplex));
    };
    let rule = rule_of_row(image, &found, row).and_then(|rule| compact(image, &rule));
    Some((
        address..row.end_address().min(found.extent().end),
        rule.unwrap_or(CompactRule::TooComplex),
    ))
}

fn compact(image: &Image, rule: &Rule) -> Option<CompactRule> {
    let arch = image.arch()?;
    let arch::ReturnAddress::OnStack = arch.return_address();
    let (abi_regs, word) = (AbiRegisters::of(arch), arch.word_size());
    let row = match rule {
        Rule::Root => return Some(CompactRule::Root),
        &Rule::Go(GoFrame { size, switched: false, injected: false }) => {
            let size = size.checked_add(word as u32)?;
            return Some(CompactRule::Frame { is_from_fp: false, size, fp: CallersFp::Lost });
        }
        Rule::Row(row) if row.origin == Origin::Table => row,
        _ => return None,
    };
    let saved = |wanted| row.saved.iter().find(|(it, _)| *it == wanted).map(|(_, how)| how);
    let (&RegRule::Register(base, size), Some(&RegRule::AtCfa(return_address)), None) =
        (&row.cfa, saved(abi_regs.pc), saved(abi_regs.sp))
    else {
        return None;
    };
    let fp = match saved(abi_regs.fp) {
        None => CallersFp::Kept,
        Some(&RegRule::AtCfa(offset)) => CallersFp::Saved(offset.try_into().ok()?),
        Some(_) => CallersFp::Lost,
    };
    ([abi_regs.sp, abi_regs.fp].contains(&base) && return_address == -(word as i64)).then_some(
        CompactRule::Frame { is_from_fp: base == abi_regs.fp, size: size.try_into().ok()?, fp },
    )
}
