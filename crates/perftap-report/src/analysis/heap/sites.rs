//! Attributes blocks to allocation sites and size classes.

use perftap_format::SourceLine;

use crate::Selection;
use crate::display::units;
use crate::model::{Allocation, FunctionKey, LifetimeClass, ROOT};

/// A source line of the program that allocates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct AllocationSite {
    pub(crate) function: FunctionKey,
    pub(crate) at: Option<SourceLine>,
    /// The label of the type, for managed objects.
    pub(crate) class: Option<FunctionKey>,
}

impl Selection<'_> {
    /// Visits the allocations that pass the filter, each with its stack's node.
    pub(crate) fn for_each_allocation(
        &self,
        mut visit: impl FnMut(&Allocation, LifetimeClass, u32),
    ) {
        self.profile.heap.for_each_allocation(&self.scope, |allocation, lifetime| {
            if let Some(node) = self.node_of(allocation.leaf_stack) {
                visit(allocation, lifetime, node);
            }
        });
    }

    /// The label of a managed object's type.
    pub(crate) fn class_of(&self, allocation: &Allocation) -> Option<FunctionKey> {
        let (code, stacks) = (self.code(), &self.profile.stacks);
        let label = stacks.links[stacks.leaf_stacks[allocation.leaf_stack as usize] as usize].label;
        Some(code.site(label).function).filter(|&key| code.class(key).is_some())
    }

    /// Given an allocation's node, returns the node of the allocating function, skipping a type
    /// label.
    pub(crate) fn allocator(&self, node: u32) -> u32 {
        let (is_type, parent) =
            (self.code().class(self.site(node).function), self.stacks.parent(node));
        if is_type.is_some() && parent != ROOT { parent } else { node }
    }

    /// For each node, the innermost frame that is not in a system library or an allocator wrapper.
    /// Falls back to the node's own frame.
    pub(crate) fn allocation_sites(&self) -> Vec<AllocationSite> {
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
        let site_of = |(node, owner): (u32, Option<u32>)| {
            let site = owner.map_or_else(|| self.site(self.allocator(node)), |it| code.site(it));
            let class = Some(self.site(node).function).filter(|&key| code.class(key).is_some());
            AllocationSite { function: site.function, at: site.at, class }
        };
        (0..).zip(owners).map(site_of).collect()
    }
}

/// A power-of-two size class, or the class of all mappings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SizeClass(pub(crate) u32);

impl SizeClass {
    const MIN_BITS: u32 = 4;
    const MAPPING: Self = Self(65);

    pub(crate) fn of(allocation: &Allocation) -> Self {
        let bits = u64::BITS - allocation.size.saturating_sub(1).leading_zeros();
        if allocation.is_mapping { Self::MAPPING } else { Self(bits.max(Self::MIN_BITS)) }
    }

    /// The maximum block size; `None` for the class of mappings.
    pub(crate) fn limit(self) -> Option<u64> {
        1u64.checked_shl(self.0)
    }

    pub(crate) fn name(self) -> String {
        self.limit().map_or("mappings".into(), |it| format!("up to {}", units::bytes(it)))
    }
}
