//! The program's own frames on a stack, and where two such call paths part.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Code, FrameKind, FunctionKey, Profile, Site, StackClassifier};

/// Finds each stack's path once.
pub(crate) struct OwnPaths<'p> {
    profile: &'p Profile,
    classifier: StackClassifier<'p>,
    is_helper: Vec<bool>,
    known: FxHashMap<u32, OwnPath<'p>>,
}

/// The sites of the program's own functions, the outermost first. It is empty for a runtime's own thread.
#[derive(Clone)]
pub(crate) struct OwnPath<'p> {
    profile: &'p Profile,
    leaf_stack: u32,
    sites: Rc<[&'p Site]>,
}

impl<'p> OwnPaths<'p> {
    pub(crate) fn new(profile: &'p Profile) -> Self {
        let classifier = StackClassifier::new(profile);
        let is_helper = profile.code.inlined_helpers();
        Self { profile, classifier, is_helper, known: FxHashMap::default() }
    }

    pub(crate) fn code(&self) -> &'p Code {
        &self.profile.code
    }

    /// A stack's innermost function, whoever's it is.
    pub(crate) fn leaf(&self, leaf_stack: u32) -> Option<FunctionKey> {
        self.profile.sites_of(leaf_stack).next().map(|it| it.function)
    }

    /// Whether a stack ends in the kernel.
    pub(crate) fn is_in_kernel(&self, leaf_stack: u32) -> bool {
        self.leaf(leaf_stack).is_some_and(|it| self.code().kind(it) == FrameKind::Kernel)
    }

    pub(crate) fn of(&mut self, leaf_stack: u32) -> OwnPath<'p> {
        let (profile, classifier) = (self.profile, &mut self.classifier);
        let find = || {
            let mut sites = classifier.own_sites(leaf_stack);
            let end = sites.iter().rposition(|it| !self.is_helper[it.function as usize]);
            sites.truncate(end.map_or(usize::MAX, |it| it + 1));
            OwnPath { profile, leaf_stack, sites: sites.into() }
        };
        self.known.entry(leaf_stack).or_insert_with(find).clone()
    }

    /// The innermost of the program's own functions, or else the library's that stands in for it.
    pub(crate) fn function(&mut self, leaf_stack: u32) -> Option<FunctionKey> {
        self.of(leaf_stack).innermost().or_else(|| self.classifier.attributed_function(leaf_stack))
    }
}

impl<'p> OwnPath<'p> {
    pub(crate) fn len(&self) -> usize {
        self.sites.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sites.is_empty()
    }

    pub(crate) fn sites(&self) -> &[&'p Site] {
        &self.sites
    }

    pub(crate) fn functions(&self) -> impl DoubleEndedIterator<Item = FunctionKey> {
        self.sites.iter().map(|it| it.function)
    }

    pub(crate) fn innermost(&self) -> Option<FunctionKey> {
        self.functions().next_back()
    }

    pub(crate) fn has(&self, function: FunctionKey) -> bool {
        self.functions().any(|it| it == function)
    }

    /// The innermost call on this path that goes on to release a lock at `release`, with its depth.
    ///
    /// A path that ends in a tail call lacks that function, and ends at the place of its call.
    pub(crate) fn holder(&self, release: &Self) -> Option<(usize, FunctionKey)> {
        let is_same_call = |(a, b): &(&&Site, &&Site)| {
            // Generated code has another address each time that it is compiled.
            let is_native = self.profile.code.kind(a.function) == FrameKind::Native;
            a.function == b.function
                && if is_native || a.at.is_none() { a.address == b.address } else { a.at == b.at }
        };
        let same = self.sites.iter().zip(release.sites()).take_while(is_same_call).count();
        match (self.sites.get(same), release.sites.get(same)) {
            (Some(own), Some(other)) if own.function == other.function => {
                Some((same, own.function))
            }
            // One line can hold both a call and the release after it.
            (Some(_), None)
                if same > 0
                    && self.sites[same - 1].address != release.sites[same - 1].address
                    && self.is_direct_call(same) =>
            {
                Some((same - 1, self.sites[same - 1].function))
            }
            (Some(only), None) | (None, Some(only)) if same > 0 => Some((same, only.function)),
            _ => same.checked_sub(1).map(|depth| (depth, self.sites[depth].function)),
        }
    }

    /// Whether no library's frame lies between the function at `depth` and the one before it.
    fn is_direct_call(&self, depth: usize) -> bool {
        let frames = self.profile.sites_of(self.leaf_stack);
        let mut callers = frames.skip_while(|&it| !std::ptr::eq(it, self.sites[depth])).skip(1);
        callers.next().is_some_and(|it| std::ptr::eq(it, self.sites[depth - 1]))
    }
}
