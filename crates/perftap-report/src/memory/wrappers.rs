//! The frames that only pass a request for memory on, whose callers count as allocating.

use std::iter;
use std::ops::Range;

use perftap_format::{FrameId, SourceLine, StackId, StackNode};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Profile;
use crate::model::{Code, FunctionKey, ROOT, Site};

/// The smallest and the largest block.
pub(super) type Sizes = (u64, u64);

/// Marks the sites of the frames whose machine code the recorder has found to be a wrapper's.
///
/// Another function that the same call leads to has the same contract, and is marked too. That is mostly
/// an arena which asks for a new block.
pub(crate) fn mark_wrappers(
    found: &[(StackId, u8)],
    stacks: &[StackNode],
    frame_sites: &[Range<u32>],
    code: &mut Code,
) {
    // The first two ids are those of the roots.
    let node = |stack: StackId| stacks.get(stack.index().checked_sub(2)?);
    let innermost = |&(stack, count): &(StackId, u8)| {
        iter::successors(node(stack), |it| node(it.parent)).take(count.into())
    };
    let sites = |frame: FrameId| frame_sites[frame.index()].clone();
    let function = |frame: FrameId| code.site(sites(frame).start).function;
    let mut frames: FxHashSet<_> = found.iter().flat_map(innermost).map(|it| it.frame).collect();
    let judged: FxHashSet<_> = frames.iter().map(|&it| function(it)).collect();
    let is_alternative = |it: &&StackNode| {
        node(it.parent).is_some_and(|it| frames.contains(&it.frame))
            && !judged.contains(&function(it.frame))
    };
    let alternatives: Vec<_> = stacks.iter().filter(is_alternative).map(|it| it.frame).collect();
    frames.extend(alternatives);
    for site in frames.into_iter().flat_map(sites) {
        code.sites[site as usize].is_wrapper = true;
    }
}

/// Marks the sites in wrappers whose machine code the recorder has not judged: those that are inlined,
/// and all in a recording from before it did so.
///
/// There the blocks tell: a wrapper allocates on one line, and each caller decides the size.
pub(crate) fn infer_wrappers(profile: &mut Profile, has_judged_code: bool) {
    let (code, stacks) = (&mut profile.code, &profile.stacks);
    let line = |site: &Site| (site.function, site.at);
    let is_open = |site: &Site| site.inline_depth > 0 || !has_judged_code;
    let mut wrappers: FxHashSet<_> =
        code.sites.iter().filter(|it| it.is_wrapper).map(line).collect();
    let sizes = stacks.tips.iter().zip(&profile.heap.sizes);
    let mut blocks: Vec<_> = sizes.filter_map(|(node, sizes)| Some((*node, (*sizes)?))).collect();
    // Each round looks one wrapper further out.
    for _ in 0..MAX_INFERRED {
        let mut uses = FxHashMap::<FunctionKey, Use>::default();
        let link = |node: u32| stacks.links[node as usize];
        let is_passed = |site: &Site| {
            site.is_wrapper
                || code.is_system(site.function)
                || is_open(site) && wrappers.contains(&line(site))
        };
        for (node, sizes) in &mut blocks {
            while *node != ROOT && is_passed(code.site(link(*node).label)) {
                *node = link(*node).parent;
            }
            let (site, parent) = (code.site(link(*node).label), link(*node).parent);
            if parent != ROOT && is_open(site) {
                let found = uses.entry(site.function).or_default();
                found.lines.insert(site.at);
                widen(found.callers.entry(link(parent).label).or_default(), Some(*sizes));
            }
        }
        uses.retain(|_, it| it.is_wrapper());
        if uses.is_empty() {
            break;
        }
        wrappers.extend(uses.iter().flat_map(|it| it.1.lines.iter().map(|at| (*it.0, *at))));
    }
    for site in &mut code.sites {
        site.is_wrapper |= is_open(site) && wrappers.contains(&line(site));
    }
}

/// How many wrappers deep the blocks are followed.
const MAX_INFERRED: usize = 8;

#[derive(Default)]
struct Use {
    lines: FxHashSet<Option<SourceLine>>,
    /// By their sites.
    callers: FxHashMap<u32, Option<Sizes>>,
}

impl Use {
    fn is_wrapper(&self) -> bool {
        let sizes = || self.callers.values().flatten();
        self.lines.len() == 1 && sizes().map(|it| it.1).min() < sizes().map(|it| it.0).max()
    }
}

pub(super) fn widen(sizes: &mut Option<Sizes>, more: Option<Sizes>) {
    *sizes = sizes.iter().copied().chain(more).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
}
