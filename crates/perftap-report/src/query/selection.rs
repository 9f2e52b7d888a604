//! The weighted stacks that a metric and a filter pick from a profile.

use std::borrow::Cow;

use anyhow::Result;
use perftap_format::{Nanos, ThreadId};
use rustc_hash::FxHashMap;

use super::metric::Charge;
use super::scope::Scope;
use super::{Filter, Metric, Quality, Tree};
use crate::model::{Code, Entry, Link, Profile, ROOT, Site};

/// The place of a node whose cost is left out.
const DROPPED: u32 = u32::MAX;

/// What every view and export is made from.
pub struct Selection<'p> {
    /// The profile that it is a part of.
    pub profile: &'p Profile,
    /// What its costs measure.
    pub metric: Metric,
    /// All its cost: the base of every percentage.
    pub total: u64,
    /// The number of samples in it.
    pub samples: u64,
    /// How far it can be trusted.
    pub quality: Quality,
    pub(crate) scope: Scope,
    /// Its stacks, labelled with sites.
    pub(crate) stacks: Tree<'p>,
    /// The cost and the number of samples of each thread.
    pub(crate) by_thread: Vec<(u64, u64)>,
    /// The node of `stacks` that takes the cost of each node of the profile's.
    places: Vec<u32>,
}

impl<'p> Selection<'p> {
    /// Applies a metric and a filter. Fails if the filter names what the profile lacks.
    pub fn new(profile: &'p Profile, metric: Metric, filter: &Filter) -> Result<Self> {
        let scope = Scope::new(profile, filter)?;
        let kept = filter.kept_nodes(profile)?;
        let mut own = vec![0; kept.len()];
        let mut by_thread = vec![(0, 0); profile.threads.len()];
        metric.charges(profile, &scope, |charge| {
            own[charge.node as usize] += charge.weight;
            if kept[charge.node as usize] {
                let (cost, samples) = &mut by_thread[charge.thread.index()];
                *cost += charge.weight;
                *samples += u64::from(charge.sampled);
            }
        });
        let quality = Quality::measure(profile, metric, &scope, &own);
        let place = |(node, &kept): (u32, &bool)| if kept { node } else { DROPPED };
        let places = (0..).zip(&kept).map(place).collect();
        own.iter_mut().zip(kept).filter(|(_, kept)| !kept).for_each(|(cost, _)| *cost = 0);
        let mut selection = Self {
            profile,
            metric,
            total: by_thread.iter().map(|thread| thread.0).sum(),
            samples: by_thread.iter().map(|thread| thread.1).sum(),
            quality,
            scope,
            stacks: Tree::new(Cow::Borrowed(&profile.stacks.links), own),
            by_thread,
            places,
        };
        if let Some(my_code) = filter.my_code {
            let (links, places) = my_code.hide_system(&profile.code, &profile.stacks.links);
            selection.rearrange(links, &places);
        }
        Ok(selection)
    }

    /// Pools the call paths below a percentage into an `[other]` frame under their caller.
    pub fn prune(&mut self, min_percent: f64) {
        let (code, old) = (self.code(), &self.stacks);
        let (paths, path_of) = old.merged(|site| code.site(site).function);
        let least = self.share(min_percent);
        let small =
            |node: u32| node != ROOT && paths.total[path_of[node as usize] as usize] < least;
        let mut links = vec![Link::default()];
        let mut places = vec![ROOT; old.links.len()];
        for node in old.nodes() {
            let Link { parent, label } = old.links[node as usize];
            places[node as usize] = places[parent as usize];
            if !small(parent) {
                let label = if small(node) { Entry::Other.site() } else { label };
                links.push(Link { parent: places[parent as usize], label });
                places[node as usize] = links.len() as u32 - 1;
            }
        }
        self.rearrange(links, &places);
    }

    /// Moves all cost to other stacks. `places` gives the new node for each old one.
    fn rearrange(&mut self, links: Vec<Link>, places: &[u32]) {
        let mut own = vec![0; links.len()];
        for (&place, cost) in places.iter().zip(&self.stacks.own) {
            own[place as usize] += cost;
        }
        self.stacks = Tree::new(Cow::Owned(links), own);
        for place in self.places.iter_mut().filter(|place| **place != DROPPED) {
            *place = places[*place as usize];
        }
    }

    /// The start and the end of the time that it covers.
    pub fn period(&self) -> (Nanos, Nanos) {
        (self.scope.from, self.scope.to.min(self.profile.duration))
    }

    pub(crate) fn code(&self) -> &'p Code {
        &self.profile.code
    }

    /// The least cost that reaches a percentage of the total.
    pub(crate) fn share(&self, percent: f64) -> u64 {
        (self.total as f64 * percent / 100.0).ceil() as u64
    }

    /// Visits every sample and gap that has weight, roughly in order of time, the gaps last.
    pub(crate) fn for_each_charge(&self, mut visit: impl FnMut(Charge)) {
        self.metric.charges(self.profile, &self.scope, |charge| {
            let node = self.places[charge.node as usize];
            if node != DROPPED && charge.weight > 0 {
                visit(Charge { node, ..charge });
            }
        });
    }

    /// The samples and gaps of each thread, in order of time.
    pub(crate) fn timelines(&self) -> Vec<Vec<Charge>> {
        let mut timelines = vec![Vec::new(); self.by_thread.len()];
        self.for_each_charge(|charge| timelines[charge.thread.index()].push(charge));
        timelines.iter_mut().for_each(|charges| charges.sort_by_key(|charge| charge.time));
        timelines
    }

    /// The site of a node of its stacks.
    pub(crate) fn site(&self, node: u32) -> &'p Site {
        self.code().site(self.stacks.label(node))
    }

    /// The cost of each group of threads on each stack, as `(group, node, cost)` in that order.
    pub(crate) fn grouped(&self, group_of: impl Fn(ThreadId) -> u32) -> Vec<(u32, u32, u64)> {
        let groups: Vec<_> = (0..self.by_thread.len() as u32).map(ThreadId).map(group_of).collect();
        let mut busy =
            groups.iter().zip(&self.by_thread).filter(|(_, it)| it.0 > 0).map(|it| *it.0);
        let Some(first) = busy.next() else { return Vec::new() };
        if busy.all(|group| group == first) {
            let own = (0..).zip(&self.stacks.own).filter(|(_, cost)| **cost > 0);
            return own.map(|(node, &cost)| (first, node, cost)).collect();
        }
        let mut costs = FxHashMap::<_, u64>::default();
        self.for_each_charge(|charge| {
            *costs.entry((groups[charge.thread.index()], charge.node)).or_default() +=
                charge.weight;
        });
        let mut costs: Vec<_> = costs.into_iter().map(|(key, cost)| (key.0, key.1, cost)).collect();
        costs.sort_unstable();
        costs
    }

    /// A call tree of functions under a node for each program name, labelled with the id of the
    /// first process of that name.
    pub(crate) fn tree_by_program(&self) -> Tree<'static> {
        let mut first = FxHashMap::default();
        let processes = (0..).zip(&self.profile.processes);
        let programs: Vec<u32> =
            processes.map(|(id, it)| *first.entry(&it.name).or_insert(id)).collect();
        let costs = self.grouped(|id| programs[self.profile.threads[id.index()].process.index()]);
        self.stacks.regrouped(&costs, |site| self.code().site(site).function)
    }
}
