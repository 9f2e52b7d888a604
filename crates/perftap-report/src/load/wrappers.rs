//! Detects allocator wrappers: frames that only forward a request, so that their callers count as
//! the allocation site.

use std::iter;
use std::ops::Range;

use perftap_format::{FrameId, SourceLine, StackId, StackNode};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Code, FunctionKey, Profile, ROOT, Site, Sizes, widen};
use crate::names::starts_with_any;

/// Marks the sites of frames that the recorder identified as wrappers from their machine code.
///
/// Any other function reached from the same call has the same contract, and is marked too. Usually
/// that is an arena requesting a new block.
pub(super) fn mark_wrappers(
    found: &[(StackId, u8)],
    stacks: &[StackNode],
    frame_sites: &[Range<u32>],
    code: &mut Code,
) {
    // The first two stack IDs are the roots.
    let node = |stack: StackId| stacks.get(stack.index().checked_sub(2)?);
    let innermost = |&(stack, count): &(StackId, u8)| {
        iter::successors(node(stack), |it| node(it.parent)).take(count.into())
    };
    let sites = |frame: FrameId| frame_sites[frame.index()].clone();
    let function = |sites: &Range<u32>| code.site(sites.start).function;
    // Equal frames share their sites.
    let mut frames: FxHashSet<_> =
        found.iter().flat_map(innermost).map(|it| sites(it.frame)).collect();
    let analyzed: FxHashSet<_> = frames.iter().map(function).collect();
    let is_alternative = |it: &&StackNode| {
        node(it.parent).is_some_and(|it| frames.contains(&sites(it.frame)))
            && !analyzed.contains(&function(&sites(it.frame)))
    };
    let alternatives: Vec<_> =
        stacks.iter().filter(is_alternative).map(|it| sites(it.frame)).collect();
    frames.extend(alternatives);
    for site in frames.into_iter().flatten() {
        code.sites[site as usize].is_wrapper = true;
    }
}

/// Marks the sites of wrappers whose machine code the recorder did not analyze: inlined ones, and
/// all of them in recordings that predate the analysis.
///
/// These are inferred from block sizes: a wrapper allocates on a single line, and the size depends
/// on the caller.
pub(super) fn infer_wrappers(profile: &mut Profile, has_wrapper_analysis: bool) {
    let (code, stacks) = (&mut profile.code, &profile.stacks);
    let line = |site: &Site| (site.function, site.at);
    let is_open = |site: &Site| site.inline_depth > 0 || !has_wrapper_analysis;
    let mut wrappers: FxHashSet<_> =
        code.sites.iter().filter(|it| it.is_wrapper).map(line).collect();
    let sizes = stacks.leaf_stacks.iter().zip(&profile.heap.sizes);
    let mut blocks: Vec<_> = sizes.filter_map(|(node, sizes)| Some((*node, (*sizes)?))).collect();
    // Each iteration finds one more level of wrappers.
    for _ in 0..MAX_INFERRED {
        let mut candidates = FxHashMap::<FunctionKey, WrapperCandidate>::default();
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
                let found = candidates.entry(site.function).or_default();
                found.lines.insert(site.at);
                widen(found.callers.entry(link(parent).label).or_default(), Some(*sizes));
            }
        }
        candidates.retain(|_, it| it.is_wrapper());
        if candidates.is_empty() {
            break;
        }
        wrappers.extend(candidates.iter().flat_map(|it| it.1.lines.iter().map(|at| (*it.0, *at))));
    }
    for site in &mut code.sites {
        site.is_wrapper |= is_open(site) && wrappers.contains(&line(site));
    }
}

/// The maximum depth of nested wrappers that is inferred.
const MAX_INFERRED: usize = 8;

#[derive(Default)]
struct WrapperCandidate {
    lines: FxHashSet<Option<SourceLine>>,
    /// The range of block sizes for each calling site.
    callers: FxHashMap<u32, Option<Sizes>>,
}

impl WrapperCandidate {
    fn is_wrapper(&self) -> bool {
        let sizes = || self.callers.values().flatten();
        self.lines.len() == 1 && sizes().map(|it| it.1).min() < sizes().map(|it| it.0).max()
    }
}

/// Name prefixes of functions that only forward a request to the allocator.
const FORWARDERS: [&str; 17] = [
    "operator new",
    "__rust_alloc",
    "__rust_realloc",
    "__rdl_",
    "__rg_",
    "__rustc::__r",
    "alloc::alloc::",
    "std::alloc::__default_lib_allocator::",
    "std::sys::alloc::",
    "std::__new_allocator<",
    "std::allocator<",
    "std::allocator_traits<",
    "__gnu_cxx::new_allocator<",
    "runtime.mallocgc",
    "runtime.newobject",
    "runtime.newarray",
    "runtime.makeslice",
];

/// Attributes the cost of `operator new` and similar functions to their callers, as for `malloc`.
pub(super) fn strip_allocator_frames(profile: &mut Profile) {
    let (code, stacks) = (&profile.code, &mut profile.stacks);
    let forwards = |name: &str| {
        starts_with_any(name.trim_start_matches('<'), &FORWARDERS) || name.contains("GlobalAlloc")
    };
    let forwards: Vec<bool> = code.functions.iter().map(|it| forwards(&it.name)).collect();
    for index in profile.heap.leaf_stacks.indices() {
        let leaf_stack = &mut stacks.leaf_stacks[index];
        while let link = stacks.links[*leaf_stack as usize]
            && link.parent != ROOT
            && forwards[code.site(link.label).function as usize]
        {
            *leaf_stack = link.parent;
        }
    }
}
