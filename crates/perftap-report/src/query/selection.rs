//! The weighted stacks that a metric and a filter pick from a profile.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use perftap_format::{Nanos, ThreadId};

use super::interpreter_frames::InterpreterFrames;
use super::scope::Scope;
use super::{Charge, ClockTime, Filter, Metric, Quality, Summand, Tree};
use crate::display::units;
use crate::model::{Code, Link, Profile, PseudoFrame, ROOT, Site};

/// The `node_map` value of a leaf stack that the filter drops.
const DROPPED: u32 = u32::MAX;

/// The maximum number of pieces that gaps are split into, however few samples there are.
const MAX_PIECES: f64 = 1e6;

/// A sample, or a piece of a gap, on a thread's timeline.
#[derive(Clone, Copy)]
pub(crate) struct TimelinePoint {
    pub(crate) time: Nanos,
    pub(crate) node: u32,
    pub(crate) weight: u64,
}

/// What every view and export is made from.
pub struct Selection<'p> {
    /// The profile that it is a part of.
    pub profile: &'p Profile,
    /// What its costs measure.
    pub metric: Metric,
    /// All its cost: the base of every percentage.
    pub total: u64,
    /// The number of samples and waits in it.
    pub samples: u64,
    /// Its data quality.
    pub quality: Quality,
    pub(crate) scope: Scope,
    /// Its stacks, labelled with sites.
    pub(crate) stacks: Tree<'p>,
    /// The cost and the number of samples of each thread.
    pub(crate) by_thread: Vec<(u64, u64)>,
    /// The cost of its samples, without the gaps.
    sampled: u64,
    /// Maps each of the profile's leaf stacks to its node in `stacks`.
    pub(super) node_map: Vec<u32>,
    /// What has selected it.
    pub filter: Filter,
}

impl<'p> Selection<'p> {
    /// Applies a metric and a filter. Fails if the filter names something that is not in the
    /// profile.
    pub fn new(profile: &'p Profile, metric: Metric, filter: &Filter) -> Result<Self> {
        let scope = Scope::new(profile, filter)?;
        profile.check_sums(filter, &scope)?;
        Self::of_scope(profile, metric, filter, scope)
    }

    /// A selection for [`IntervalUse::Chart`](crate::IntervalUse::Chart). Its metric reads no interval.
    pub fn for_chart(profile: &'p Profile, filter: &Filter) -> Result<Self> {
        Self::of_scope(profile, Metric::Samples, filter, Scope::new(profile, filter)?)
    }

    fn of_scope(
        profile: &'p Profile,
        metric: Metric,
        filter: &Filter,
        scope: Scope,
    ) -> Result<Self> {
        let folded =
            (!filter.interpreter_frames).then(|| InterpreterFrames::of(&profile.code)).flatten();
        let kept = filter.kept_nodes(profile, folded.as_ref())?;
        let leaf_stacks = &profile.stacks.leaf_stacks;
        let is_kept: Vec<_> = leaf_stacks.iter().map(|&node| kept[node as usize]).collect();
        let (keeps_all, mut sums) = (!is_kept.contains(&false), vec![0; leaf_stacks.len()]);
        let mut by_thread = vec![(0, 0); profile.threads.len()];
        let mut sampled = 0;
        let mut add = |summand| {
            let (thread, weight, count, is_sampled) = match summand {
                Summand::OfStack { leaf_stack, weight } => {
                    return sums[leaf_stack as usize] += weight;
                }
                Summand::OfThread { thread, weight, count } => (thread, weight, count, true),
                Summand::Charge(it) => {
                    sums[it.node as usize] += it.weight;
                    if !keeps_all && !is_kept[it.node as usize] {
                        return;
                    }
                    (it.thread, it.weight, it.count, it.sampled)
                }
            };
            let (cost, samples) = &mut by_thread[thread.0 as usize];
            (*cost, *samples) = (*cost + weight, *samples + count);
            sampled += weight * u64::from(is_sampled);
        };
        match keeps_all {
            true => metric.summands(profile, &scope, add),
            false => metric.charges(profile, &scope, |it| add(Summand::Charge(it))),
        }
        let mut own = vec![0; kept.len()];
        leaf_stacks.iter().zip(sums).for_each(|(&node, sum)| own[node as usize] += sum);
        let quality = Quality::measure(profile, metric, &scope, &own, folded.as_ref());
        let node_map = leaf_stacks
            .iter()
            .map(|&node| if kept[node as usize] { node } else { DROPPED })
            .collect();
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
            sampled,
            node_map,
            filter: filter.clone(),
        };
        if let Some(folded) = folded {
            let (links, node_map) = folded.fold(&selection.stacks.links);
            selection.rearrange(links, &node_map);
        }
        if filter.no_inline {
            selection.drop_inlined_frames();
        }
        if let Some(my_code) = filter.my_code {
            let (links, node_map) = my_code.hide_system(&profile.code, &selection.stacks.links);
            selection.rearrange(links, &node_map);
        }
        selection.check_size()?;
        profile.check_file()?;
        Ok(selection)
    }

    /// The same for all of the recording's time.
    pub fn with_all_time(&self) -> Result<Self> {
        Self::new(
            self.profile,
            self.metric,
            &Filter { from: None, to: None, ..self.filter.clone() },
        )
    }

    /// The cost of each process.
    pub fn process_costs(&self) -> Vec<u64> {
        let mut costs = vec![0; self.profile.processes.len()];
        for (thread, (cost, _)) in self.profile.threads.iter().zip(&self.by_thread) {
            costs[thread.process.index()] += cost;
        }
        costs
    }

    /// The same part of the profile, in another metric.
    pub fn with_metric(&self, metric: Metric) -> Result<Self> {
        Self::new(self.profile, metric, &self.filter)
    }

    /// The same time, processes and threads in some metric, with every stack as it was recorded.
    pub(crate) fn with_all_stacks(&self, metric: Metric) -> Result<Self> {
        let Filter { from, to, processes, labels, threads, interpreter_frames, .. } =
            self.filter.clone();
        Self::new(
            self.profile,
            metric,
            &Filter {
                from,
                to,
                processes,
                labels,
                threads,
                interpreter_frames,
                ..Filter::default()
            },
        )
    }

    /// Whether no filter changes it.
    pub(crate) fn is_unfiltered(&self) -> bool {
        self.scope.has_all_time() && self.scope.has_all_threads() && self.has_recorded_stacks()
    }

    /// Whether no filter drops or rearranges its stacks.
    pub(crate) fn has_recorded_stacks(&self) -> bool {
        !self.filter.has_stack_filter() && matches!(self.stacks.links, Cow::Borrowed(_))
    }

    /// Whether the range is restricted by a timestamp, as opposed to a mark or a span.
    pub(crate) fn is_cut_by_time(&self) -> bool {
        let is_time = |text: &Option<String>| {
            let is_id = |text: &str| {
                self.profile.marks.iter().any(|it| it.id.is_some() && it.id == text.parse().ok())
            };
            let is_offset = |it: &str| units::parse_duration(it.trim_start_matches('-')).is_some();
            text.as_ref()
                .is_some_and(|it| is_offset(it) && !is_id(it) || ClockTime::parse(it).is_some())
        };
        is_time(&self.filter.from) && self.scope.from > 0
            || is_time(&self.filter.to) && self.scope.to < self.profile.duration
    }

    /// Whether the range begins at a time of day or before the end. Of a history, only a part has then
    /// been read, so the time since its start means nothing.
    pub(crate) fn is_cut_by_clock(&self) -> bool {
        let is_clock = |it: &str| it.starts_with('-') || ClockTime::parse(it).is_some();
        self.filter.from.as_deref().is_some_and(is_clock)
    }

    /// The node for one of the profile's leaf stacks; `None` if the filter drops it.
    #[inline]
    pub(crate) fn node_of(&self, leaf_stack: u32) -> Option<u32> {
        Some(self.node_map[leaf_stack as usize]).filter(|&node| node != DROPPED)
    }

    /// Pools the call paths below a percentage into an `[other]` frame under their caller.
    pub fn prune(&mut self, min_percent: f64) {
        let (code, old) = (self.code(), &self.stacks);
        let (paths, path_of) = old.merged(|site| code.site(site).function);
        let min_cost = self.cost_at_percent(min_percent);
        let small =
            |node: u32| node != ROOT && paths.total[path_of[node as usize] as usize] < min_cost;
        let mut links = vec![Link::default()];
        let mut node_map = vec![ROOT; old.links.len()];
        for node in old.nodes() {
            let Link { parent, label } = old.links[node as usize];
            node_map[node as usize] = node_map[parent as usize];
            if !small(parent) {
                let label = if small(node) { PseudoFrame::Other.site() } else { label };
                links.push(Link { parent: node_map[parent as usize], label });
                node_map[node as usize] = links.len() as u32 - 1;
            }
        }
        self.rearrange(links, &node_map);
    }

    fn drop_inlined_frames(&mut self) {
        let mut links = vec![Link::default()];
        let mut node_map = vec![ROOT; self.stacks.links.len()];
        for node in self.stacks.nodes() {
            let Link { parent, label } = self.stacks.links[node as usize];
            node_map[node as usize] = node_map[parent as usize];
            if self.code().site(label).inline_depth == 0 {
                links.push(Link { parent: node_map[parent as usize], label });
                node_map[node as usize] = links.len() as u32 - 1;
            }
        }
        self.rearrange(links, &node_map);
    }

    /// Replaces the stack tree. `node_map` gives the new node for each old one.
    fn rearrange(&mut self, links: Vec<Link>, node_map: &[u32]) {
        let mut own = vec![0; links.len()];
        for (&new_node, cost) in node_map.iter().zip(&self.stacks.own) {
            own[new_node as usize] += cost;
        }
        self.stacks = Tree::new(Cow::Owned(links), own);
        for new_node in self.node_map.iter_mut().filter(|new_node| **new_node != DROPPED) {
            *new_node = node_map[*new_node as usize];
        }
    }

    /// The start and the end of the time that it covers.
    pub fn period(&self) -> (Nanos, Nanos) {
        (self.scope.from, self.scope.to.min(self.profile.duration))
    }

    pub(crate) fn code(&self) -> &'p Code {
        &self.profile.code
    }

    /// The smallest cost that is at least `percent` of the total.
    pub(crate) fn cost_at_percent(&self, percent: f64) -> u64 {
        (self.total as f64 * percent / 100.0).ceil() as u64
    }

    /// Visits every sample and gap that has weight, roughly in time order, the gaps last.
    pub(crate) fn for_each_charge(&self, visit: impl FnMut(Charge)) {
        self.for_each_charge_in(&self.scope, visit);
    }

    /// The same for a part of its scope.
    pub(crate) fn for_each_charge_in(&self, scope: &Scope, mut visit: impl FnMut(Charge)) {
        self.metric.charges(self.profile, scope, |charge| {
            let node = self.node_map[charge.node as usize];
            if node != DROPPED && charge.weight > 0 {
                visit(Charge { node, ..charge });
            }
        });
    }

    /// Like [`for_each_charge`](Self::for_each_charge), but spreads each gap over its period in
    /// sample-sized pieces. Timelines then draw it at the right time, and tools that ignore sample
    /// weights still give it the right share.
    pub(crate) fn for_each_point(&self, mut visit: impl FnMut(Charge)) {
        let size = self.mean_weight().max(self.total as f64 / MAX_PIECES);
        self.for_each_charge(|charge| {
            if charge.sampled {
                return visit(charge);
            }
            let pieces = if self.samples == 0 {
                1
            } else {
                (charge.weight as f64 / size).round().max(1.0) as u128
            };
            let before = |whole: u64, piece| (u128::from(whole) * piece / pieces) as u64;
            for piece in 0..pieces {
                let weight = before(charge.weight, piece + 1) - before(charge.weight, piece);
                visit(Charge {
                    time: charge.time + before(charge.length, piece),
                    weight,
                    length: 0,
                    ..charge
                });
            }
        });
    }

    /// The mean cost that one of its samples stands for; 0 if it has none.
    pub(crate) fn mean_weight(&self) -> f64 {
        self.sampled as f64 / self.samples.max(1) as f64
    }

    /// Visits each of these threads with its samples and gaps, in time order. Only those of a few
    /// threads are in memory at a time.
    pub(crate) fn for_each_timeline<E>(
        &self,
        mut threads: &[ThreadId],
        mut visit: impl FnMut(ThreadId, &[TimelinePoint]) -> Result<(), E>,
    ) -> Result<(), E> {
        const MIN_POINTS: u64 = 1 << 20;
        const MAX_PASSES: u64 = 16;
        let budget = MIN_POINTS.max(self.samples / MAX_PASSES);
        while !threads.is_empty() {
            let mut timelines = vec![None; self.by_thread.len()];
            let (mut points, mut count) = (0, 0);
            while let Some(thread) = threads.get(count).filter(|_| points < budget) {
                timelines[thread.index()] = Some(Vec::new());
                (points, count) = (points + self.by_thread[thread.index()].1, count + 1);
            }
            self.for_each_point(|Charge { time, thread, node, weight, .. }| {
                if let Some(timeline) = &mut timelines[thread.index()] {
                    timeline.push(TimelinePoint { time, node, weight });
                }
            });
            for &thread in threads.split_off(..count).unwrap_or_default() {
                let mut timeline = timelines[thread.index()].take().unwrap_or_default();
                timeline.sort_by_key(|it| it.time);
                visit(thread, &timeline)?;
            }
        }
        Ok(())
    }

    /// Fails if its stacks are too long to be written out one by one. A recursion of depth N has N
    /// stacks with N²/2 frames.
    pub fn check_written_frames(&self) -> Result<()> {
        const MAX_FRAMES: u64 = 100_000_000;
        const MAX_MEAN_DEPTH: u64 = 1000;
        let (mut depths, mut frames, mut stacks) = (vec![0; self.stacks.links.len()], 0, 0);
        for node in self.stacks.nodes() {
            let depth = depths[self.stacks.parent(node) as usize] + 1;
            depths[node as usize] = depth;
            if self.stacks.cost(node).own > 0 {
                (frames, stacks) = (frames + depth, stacks + 1);
            }
        }
        ensure!(
            frames <= MAX_FRAMES.max(MAX_MEAN_DEPTH * stacks),
            "its stacks are up to {} frames deep, and this would spell out {} frames; the limit is \
             {} for such deep stacks. Choose fewer stacks with --focus, or use \
             `--view calltree` or `--format svg`",
            units::count(depths.into_iter().max().unwrap_or(0)),
            units::count(frames),
            units::count(MAX_FRAMES)
        );
        Ok(())
    }

    /// Whether a site is an allocator wrapper whose cost belongs to its caller. That holds for its
    /// allocations, but not for its CPU time.
    pub(crate) fn is_wrapper(&self, site: &Site) -> bool {
        site.is_wrapper && self.metric.is_of_heap()
    }

    /// The site of a node of its stacks.
    pub(crate) fn site(&self, node: u32) -> &'p Site {
        self.code().site(self.stacks.label(node))
    }
}
