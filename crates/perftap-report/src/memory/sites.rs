//! Who counts as having allocated a block, and the classes of sizes.

use perftap_format::SourceLine;

use super::{Fate, Life};
use crate::model::{FunctionKey, ROOT, starts};
use crate::render::units;
use crate::{Profile, Selection};

/// How the names begin of the functions that only pass a request on to the allocator.
const FORWARDERS: [&str; 13] = [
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
];

/// Gives the cost of `operator new` and its like to their callers, as that of `malloc` is.
pub(crate) fn leave_allocators(profile: &mut Profile) {
    let (code, stacks) = (&profile.code, &mut profile.stacks);
    let forwards = |name: &str| {
        starts(name.trim_start_matches('<'), &FORWARDERS) || name.contains("GlobalAlloc")
    };
    let forwards: Vec<bool> = code.functions.iter().map(|it| forwards(&it.name)).collect();
    for tip in &mut stacks.tips {
        while let link = stacks.links[*tip as usize]
            && link.parent != ROOT
            && forwards[code.site(link.label).function as usize]
        {
            *tip = link.parent;
        }
    }
}

/// A line of the program that allocates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) function: FunctionKey,
    pub(crate) at: Option<SourceLine>,
    /// The label of the type, for managed objects.
    pub(crate) class: Option<FunctionKey>,
}

impl Selection<'_> {
    /// Visits the lives that the filter keeps, each with the node of its stack.
    pub(crate) fn lives(&self, mut visit: impl FnMut(&Life, Fate, u32)) {
        self.profile.heap.lives(&self.scope, |life, fate| {
            if let Some(node) = self.node_of(life.tip) {
                visit(life, fate, node);
            }
        });
    }

    /// The label of a managed object's type.
    pub(crate) fn class_of(&self, life: &Life) -> Option<FunctionKey> {
        let (code, stacks) = (self.code(), &self.profile.stacks);
        let label = stacks.links[stacks.tips[life.tip as usize] as usize].label;
        Some(code.site(label).function).filter(|&key| code.class(key).is_some())
    }

    /// The node of the function that allocates, given that of an allocation.
    pub(crate) fn allocator(&self, node: u32) -> u32 {
        let (is_type, parent) =
            (self.code().class(self.site(node).function), self.stacks.parent(node));
        if is_type.is_some() && parent != ROOT { parent } else { node }
    }

    /// For each node, its innermost frame that is neither a system library's nor a wrapper, or else its own.
    pub(crate) fn places(&self) -> Vec<Place> {
        let (code, links) = (self.code(), &self.stacks.links);
        let is_own: Vec<bool> = (0..code.functions.len() as u32)
            .map(|key| {
                code.function(key).module.is_some()
                    && !code.is_system(key)
                    && code.class(key).is_none()
            })
            .collect();
        let mut owners = vec![None; links.len()];
        for (node, link) in links.iter().enumerate().skip(1) {
            let site = code.site(link.label);
            let own = (is_own[site.function as usize] && !site.is_wrapper).then_some(link.label);
            owners[node] = own.or(owners[link.parent as usize]);
        }
        let place = |(node, owner): (u32, Option<u32>)| {
            let site = owner.map_or_else(|| self.site(self.allocator(node)), |it| code.site(it));
            let class = Some(self.site(node).function).filter(|&key| code.class(key).is_some());
            Place { function: site.function, at: site.at, class }
        };
        (0..).zip(owners).map(place).collect()
    }
}

/// Blocks of up to a power of two, or all mappings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SizeClass(pub(crate) u32);

impl SizeClass {
    const SMALLEST: u32 = 4;
    const MAPPING: Self = Self(65);

    pub(crate) fn of(life: &Life) -> Self {
        let bits = u64::BITS - life.size.saturating_sub(1).leading_zeros();
        if life.is_mapping { Self::MAPPING } else { Self(bits.max(Self::SMALLEST)) }
    }

    /// Its largest size, unless it is that of mappings.
    pub(crate) fn limit(self) -> Option<u64> {
        1u64.checked_shl(self.0)
    }

    pub(crate) fn name(self) -> String {
        self.limit().map_or("mappings".into(), |it| format!("up to {}", units::bytes(it)))
    }
}
