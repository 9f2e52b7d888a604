//! Profiles as a store takes them: one for each interval, resource and sample type.

mod costs;
mod interner;
mod model;
mod otlp;
mod pyroscope;
mod resource;
mod stacks;

use std::io::{self, Write};
use std::ops::Range;

use perftap_format::{Nanos, ThreadId};

use self::costs::{Cost, Intervals};
use self::interner::Interner;
use self::model::{IntervalProfile, Sample, SampleType};
pub use self::model::{ProfileBatch, Request};
use self::otlp::RequestEncoder;
use self::stacks::{StackBuilder, StackInfo};
use crate::display::escape::printable;
use crate::model::PseudoFrame;
use crate::{Header, Metric, Profile, Selection, Unit};

/// In bytes.
const MAX_NOTICES_LENGTH: usize = 4096;

/// How to cut a profile into intervals, and what to say of it.
pub struct BatchOptions<'a> {
    /// The time that the intervals cover. Cost outside it goes to the first or the last, and a block from
    /// before it counts only as in use.
    pub period: Range<Nanos>,
    /// The length of each.
    pub interval: Nanos,
    /// Resource attributes for the processes that have no label of that key.
    pub attributes: &'a [(String, String)],
}

impl ProfileBatch {
    /// The metrics that are sent unless the user chooses one.
    pub fn metrics(profile: &Profile) -> Vec<Metric> {
        let holds = profile.holds;
        let all = [
            (holds.samples, Metric::sampled(profile)),
            (holds.waits, Metric::Blocked),
            (holds.heap, Metric::Bytes),
            (holds.calls, Metric::Elapsed),
        ];
        all.into_iter().filter_map(|(is_held, metric)| is_held.then_some(metric)).collect()
    }

    /// `selections` are of `profile`, each in another metric.
    pub fn new(profile: &Profile, selections: &[Selection], options: &BatchOptions) -> Self {
        let mut builder = Builder::new(profile, options);
        builder.add_all(selections, 0..Nanos::MAX);
        Self { code: builder.stacks.finish(), ..builder.batch }
    }

    /// Writes the OTLP request of all that [`new`](Self::new) would hold, a few intervals at a time.
    pub fn write_otlp(
        profile: &Profile,
        selections: &[Selection],
        options: &BatchOptions,
        out: &mut impl Write,
    ) -> io::Result<()> {
        const SAMPLES_PER_PART: u64 = 1 << 19;
        let (mut builder, mut request) =
            (Builder::new(profile, options), RequestEncoder::default());
        // What is in use follows from all earlier allocations.
        let parts = match selections.iter().any(|it| it.metric.is_of_heap()) {
            true => 1,
            false => selections.iter().map(|it| it.samples).sum::<u64>() / SAMPLES_PER_PART,
        };
        for period in builder.intervals.parts(parts) {
            builder.add_all(selections, period);
            let Builder { batch, stacks, .. } = &mut builder;
            request.write_profiles(batch, stacks.strings(), 0..batch.sample_count(), out)?;
            (batch.types, batch.profiles) = Default::default();
        }
        request.finish(&builder.stacks.finish(), out).map(drop)
    }
}

struct Builder<'p> {
    batch: ProfileBatch,
    stacks: StackBuilder<'p>,
    /// The resource of each process.
    of_process: Vec<u32>,
    intervals: Intervals,
}

impl<'p> Builder<'p> {
    fn new(profile: &'p Profile, options: &BatchOptions) -> Self {
        let mut resources = Interner::default();
        let defaults = resource::defaults(profile, options.attributes);
        let attributes = |it| resources.add(resource::attributes(it, &defaults));
        let of_process: Vec<_> = profile.processes.iter().map(attributes).collect();
        Self {
            stacks: StackBuilder::new(&profile.code),
            batch: ProfileBatch { resources: resources.into_items(), ..ProfileBatch::default() },
            of_process,
            intervals: Intervals::new(options.period.clone(), options.interval),
        }
    }

    fn add_all(&mut self, selections: &[Selection], period: Range<Nanos>) {
        selections.iter().for_each(|it| self.add(it, period.clone()));
        self.batch.sort();
    }

    fn add(&mut self, selection: &Selection, period: Range<Nanos>) {
        let profile = selection.profile;
        let mut owners = Interner::default();
        let owner = |it: &crate::model::Thread| {
            owners.add((self.of_process[it.process.index()], self.stacks.string(&it.name)))
        };
        let of_thread: Vec<_> = profile.threads.iter().map(owner).collect();
        let (owners, owner_of) = (owners.into_items(), |id: ThreadId| of_thread[id.index()]);
        let totals = costs::totals(selection, period.clone(), &self.intervals, &self.of_process);
        let mut infos = vec![None; selection.stacks.links.len()];
        let tables = costs::of(selection, period, &self.intervals, owner_of);
        for (sample_type, mut costs) in sample_types(selection).into_iter().zip(tables) {
            let (kind, key) =
                (self.batch.types.len(), |it: &Cost| (it.interval, owners[it.owner as usize].0));
            self.batch.types.push(sample_type);
            costs.sort_unstable_by_key(|it| (key(it), it.owner, it.node));
            for costs in costs.chunk_by(|a, b| key(a) == key(b)) {
                let (mut quality, mut samples) =
                    (Quality::default(), Vec::with_capacity(costs.len()));
                for &Cost { owner, node, value, .. } in costs {
                    let info = *infos[node as usize]
                        .get_or_insert_with(|| self.stacks.add(selection, node));
                    quality.add(info, value);
                    samples.push(Sample {
                        stack: info.stack,
                        thread_name: owners[owner as usize].1,
                        value,
                    });
                }
                let (interval, resource) = key(&costs[0]);
                let period = self.intervals.period(interval);
                let mut quality = quality.figures();
                quality.extend(totals.get(&(interval, resource)).filter(|it| it.1 > 0));
                self.batch.profiles.push(IntervalProfile {
                    interval,
                    resource,
                    kind,
                    unix_time: profile.wall_clocks.unix_time(period.start).unwrap_or(0),
                    duration: period.end - period.start,
                    quality,
                    samples,
                });
            }
        }
    }
}

/// The figures of a report's head, for one profile.
#[derive(Default)]
struct Quality([u64; Self::KEYS.len()]);

impl Quality {
    const KEYS: [&str; 9] = [
        "total",
        "lost",
        "throttled",
        "kernel_unsampled",
        "multiplexed",
        "unsampled",
        "truncated",
        "unnamed",
        "by_frame_pointer",
    ];

    fn add(&mut self, info: StackInfo, value: u64) {
        use PseudoFrame::*;
        let gaps = [Lost, Throttled, KernelUnsampled, Multiplexed, Unsampled]
            .map(|it| it.site() == info.leaf);
        let applies = [true].into_iter().chain(gaps).chain([
            info.is_truncated,
            info.is_unnamed,
            info.by_frame_pointer,
        ]);
        self.0.iter_mut().zip(applies).filter(|it| it.1).for_each(|(sum, _)| *sum += value);
    }

    fn figures(&self) -> Vec<(&'static str, u64)> {
        Self::KEYS.into_iter().zip(self.0).filter(|it| it.1 > 0).collect()
    }
}

/// The types of a selection's values, in the order of [`costs::of`].
fn sample_types(selection: &Selection) -> Vec<SampleType> {
    let (header, metric) = (Header::of(selection), selection.metric);
    // The notices on a selection's time range do not hold for each interval.
    let notices =
        if metric.is_of_heap() { &header.quality.notices } else { &selection.profile.notices };
    let notices = printable(&notices.join(" ")).into_owned();
    let notices = notices[..notices.floor_char_boundary(MAX_NOTICES_LENGTH)].to_owned();
    let typed = |(name, unit): (&str, &'static str), period| SampleType {
        name: printable(name).into(),
        unit,
        period,
        is_of_heap: metric.is_of_heap(),
        notices: notices.clone(),
    };
    if metric.is_of_heap() {
        let types = super::heap_types::TYPES.into_iter().take(4);
        return types.map(|it| typed(it, header.interval.max(1))).collect();
    }
    let name = match (metric, &header.event) {
        (Metric::Blocked, _) => "off_cpu",
        (_, Some(event)) if metric.is_of_event() => event,
        _ => metric.name(),
    };
    let unit = match metric.unit() {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    };
    let period = if metric.is_sampled() { (selection.mean_weight() as u64).max(1) } else { 0 };
    vec![typed((name, unit), period)]
}
