//! The views of memory mode: what each source line allocates, and how long it lives.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Detail;
use crate::analysis::heap::{AllocationSite, AllocationStats, SizeClass};
use crate::display::units;
use crate::model::{LifetimeClass, PseudoFrame};
use crate::report::{Hyperlink, Page, Part, Rows};
use crate::runtimes::HeapSource;
use crate::{Cell, Layout, Metric, Report, Selection, Table};

/// The maximum number of sites in brief output: in a view, and in the summary.
pub(super) const TOP_SITES: usize = 40;
pub(super) const SUMMARY_SITES: usize = 5;

type Row = (AllocationSite, AllocationStats);

struct HeapStats {
    sites: Vec<Row>,
    classes: BTreeMap<SizeClass, AllocationStats>,
    whole: AllocationStats,
}

impl HeapStats {
    fn new(selection: &Selection) -> Self {
        let (mut nodes, mut classes) =
            (FxHashMap::<u32, AllocationStats>::default(), BTreeMap::new());
        selection.for_each_allocation(|allocation, lifetime, node| {
            nodes.entry(node).or_default().add(allocation, lifetime);
            classes
                .entry(SizeClass::of(allocation))
                .or_insert_with(AllocationStats::default)
                .add(allocation, lifetime);
        });
        let (allocation_sites, mut whole) =
            (selection.allocation_sites(), AllocationStats::default());
        let mut sites = FxHashMap::<AllocationSite, AllocationStats>::default();
        for (node, stats) in nodes {
            sites.entry(allocation_sites[node as usize]).or_default().merge(&stats);
            whole.merge(&stats);
        }
        Self { sites: sites.into_iter().collect(), classes, whole }
    }

    /// The sites with a nonzero `measure`, largest first, with the small ones pooled.
    fn ranked(
        &self,
        measure: impl Fn(&AllocationStats) -> u64,
        detail: Detail,
        max_rows: usize,
    ) -> Vec<Row> {
        let mut rows: Vec<Row> =
            self.sites.iter().filter(|it| measure(&it.1) > 0).copied().collect();
        let line = |site: &AllocationSite| site.at.map(|it| (it.file, it.line));
        rows.sort_by_key(|(site, stats)| {
            (Reverse(measure(stats)), site.function, line(site), site.class)
        });
        let min_cost = (measure(&self.whole) as f64 * detail.min_percent / 100.0).ceil() as u64;
        let kept = rows.partition_point(|it| measure(&it.1) >= min_cost);
        let small = rows.split_off(if detail.brief { kept.min(max_rows) } else { kept });
        let other =
            AllocationSite { function: PseudoFrame::Other.function(), at: None, class: None };
        rows.extend(
            AllocationStats::pooled(small.iter().map(|it| &it.1)).map(|rest| (other, rest)),
        );
        rows
    }

    fn growth<'p>(&self, selection: &Selection<'p>, detail: Detail, max_rows: usize) -> Table<'p> {
        let whole = self.whole.live();
        let rows = Rows::new(self.ranked(AllocationStats::live, detail, max_rows))
            .column("live_percent", "Alive", move |row| Cell::percent(row.1.live(), whole))
            .column("live_bytes", "", |row| Cell::Bytes(row.1.live()))
            .column("live_blocks", "Blocks", |row| Cell::Count(row.1.live_count()))
            .column("allocations", "Of", |row| Cell::Count(row.1.count()));
        with_sites(rows, selection).by(Metric::LiveBytes)
    }
}

/// What the sites are ranked by under a metric.
pub(super) fn measure(metric: Metric) -> fn(&AllocationStats) -> u64 {
    match metric {
        Metric::Allocations => AllocationStats::count,
        Metric::LiveBytes => AllocationStats::live,
        _ => |stats| stats.total().max(stats.count().min(1)),
    }
}

fn with_sites<'p>(rows: Rows<'p, Row>, selection: &Selection<'p>) -> Table<'p> {
    let code = selection.code();
    let rows = match selection.profile.holds.managed_heap {
        true => rows.laid_out(Layout::Code, "type", "Type", |row| code.class(row.0.class?)),
        false => rows,
    };
    rows.source_line(code, true, |row| row.0.at)
        .function(code, |row| row.0.function)
        .row_links(|&(AllocationSite { function, at, class }, _)| {
            let part = class.map(|it| Part::Leaf(&code.function(it).name));
            Some(Hyperlink::to(Page::Function(function, at.map(|it| it.line))).of(part))
        })
        .table()
        .by(shown_metric(selection))
}

/// The metric of the amounts in a table of sites or types.
pub(super) fn shown_metric(selection: &Selection) -> Metric {
    if selection.metric == Metric::Allocations { Metric::Allocations } else { Metric::Bytes }
}

pub(super) fn with_amounts<'p, K: 'p>(
    rows: Rows<'p, (K, AllocationStats)>,
    whole: u64,
) -> Rows<'p, (K, AllocationStats)> {
    rows.column("percent", "Bytes", move |row| Cell::percent(row.1.total(), whole))
        .column("bytes", "", |row| Cell::Bytes(row.1.total()))
        .column("allocations", "Allocations", |row| Cell::Count(row.1.count()))
}

/// For each lifetime class: the keys of its count and bytes columns, and its heading.
type LifetimeColumns<'a> = &'a [(LifetimeClass, [&'static str; 3])];

fn with_lifetimes<'p, K: 'p>(
    rows: Rows<'p, (K, AllocationStats)>,
    lifetimes: LifetimeColumns,
) -> Rows<'p, (K, AllocationStats)> {
    lifetimes.iter().fold(rows, |rows, &(lifetime, [count, bytes, heading])| {
        rows.column(count, heading, move |row| Cell::Count(row.1.counts[lifetime as usize]))
            .hidden(bytes, move |row| Cell::Bytes(row.1.bytes[lifetime as usize]))
    })
}

pub(super) fn with_generations<'p, K: 'p>(
    rows: Rows<'p, (K, AllocationStats)>,
    selection: &Selection,
) -> Rows<'p, (K, AllocationStats)> {
    const COLLECTED: LifetimeColumns =
        &[(LifetimeClass::Unknown, ["collected", "collected_bytes", "Collected"])];
    const GENERATIONS: LifetimeColumns = &[
        (LifetimeClass::Gen0, ["gen0", "gen0_bytes", "Gen 0"]),
        (LifetimeClass::Gen1, ["gen1", "gen1_bytes", "Gen 1"]),
        (LifetimeClass::Gen2, ["gen2", "gen2_bytes", "Gen 2"]),
        (LifetimeClass::Large, ["large", "large_bytes", "Large"]),
    ];
    with_lifetimes(rows, if has_generations(selection) { GENERATIONS } else { COLLECTED })
}

fn has_generations(selection: &Selection) -> bool {
    selection.profile.heap.source == HeapSource::DotNet
}

pub(super) fn generations_legend(selection: &Selection) -> String {
    let first = match has_generations(selection) {
        true => "Each object counts in the generation from which it was collected.",
        false => "The runtime does not tell from which generation an object was collected.",
    };
    format!(
        "{first} One that is alive at the end may be garbage that no collection has come to yet."
    )
}

/// How much each site allocates, and in what sizes.
pub(super) fn allocations<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    let heap_stats = HeapStats::new(selection);
    let whole = heap_stats.whole.total();
    let sites = Rows::new(heap_stats.ranked(measure(selection.metric), detail, TOP_SITES));
    let sites = with_amounts(sites, whole)
        .column("smallest", "Smallest", |row| row.1.sizes.map(|it| Cell::Bytes(it.0)))
        .column("mean", "Mean", |row| Cell::Bytes(row.1.total() / row.1.count().max(1)))
        .column("largest", "Largest", |row| row.1.sizes.map(|it| Cell::Bytes(it.1)));
    let sizes = with_amounts(Rows::new(heap_stats.classes.into_iter().collect()), whole)
        .hidden("largest", |row| row.0.limit().map(Cell::Bytes))
        .column("size", "Size", |row| row.0.name());
    let tables = vec![
        with_sites(sites, selection).titled("rows", "Sites"),
        sizes.table().titled("sizes", "Sizes"),
    ];
    Report::new("allocations", selection, tables)
}

/// How long the blocks of each site live.
pub(super) fn lifetime<'p>(selection: &Selection<'p>, detail: Detail) -> Report<'p> {
    const FREED: LifetimeColumns = &[
        (LifetimeClass::Temporary, ["temporary", "temporary_bytes", "Temporary"]),
        (LifetimeClass::ShortLived, ["short_lived", "short_lived_bytes", "Short-lived"]),
        (LifetimeClass::LongLived, ["long_lived", "long_lived_bytes", "Long-lived"]),
    ];
    let rows = HeapStats::new(selection).ranked(measure(selection.metric), detail, TOP_SITES);
    let mut rows = Rows::new(rows)
        .column("bytes", "Bytes", |row| Cell::Bytes(row.1.total()))
        .column("allocations", "Allocations", |row| Cell::Count(row.1.count()));
    let (is_managed, mut advice) = (selection.profile.holds.managed_heap, Vec::new());
    if !is_managed || selection.profile.heap.has_blocks() {
        rows = with_lifetimes(rows, FREED);
        let legend = "A temporary block is freed before its thread allocates again, and a \
                      short-lived one within 100 ms.";
        advice.push(legend.into());
    }
    if is_managed {
        rows = with_generations(rows, selection);
        advice.push(generations_legend(selection));
    }
    let rows =
        with_lifetimes(rows, &[(LifetimeClass::Alive, ["alive", "alive_bytes", "Alive at end"])]);
    Report { advice, ..Report::new("lifetime", selection, vec![with_sites(rows, selection)]) }
}

/// What each site allocated in the selected time range and had not freed at its end.
pub(super) fn growth<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    let table = HeapStats::new(selection).growth(selection, detail, TOP_SITES);
    let next = "For the callers of these sites, add `--metric live-bytes` to `--view inverted`.";
    let advice = Vec::from_iter((table.rows > 0).then(|| next.into()));
    let live = selection.with_metric(Metric::LiveBytes)?;
    Ok(Report { advice, ..Report::new("growth", &live, vec![table]) })
}

/// The summary's heap tables: the totals, and the sites with the most live bytes.
pub(super) fn overview<'p>(selection: &Selection<'p>, detail: Detail) -> [Table<'p>; 2] {
    let heap_stats = HeapStats::new(selection);
    let (_, time, peak) = selection.profile.heap.peak(&selection.scope);
    let of_blocks =
        if selection.profile.holds.managed_heap { Layout::Hidden } else { Layout::Plain };
    let totals = Rows::new(vec![heap_stats.whole])
        .column("bytes", "Allocated", |it| Cell::Bytes(it.total()))
        .column("allocations", "Allocations", |it| Cell::Count(it.count()))
        .laid_out(of_blocks, "temporary", "Temporary", |it| {
            Cell::Count(it.counts[LifetimeClass::Temporary as usize])
        })
        .column("peak_bytes", "Peak", move |_| Cell::Bytes(peak))
        .column("peak_ns", "At (s)", move |_| Cell::Time(time))
        .column("live_bytes", "Alive at end", |it| Cell::Bytes(it.live()));
    let title = format!("Alive at the end: {}", units::bytes(heap_stats.whole.live()));
    let growth = heap_stats.growth(selection, detail, SUMMARY_SITES);
    [totals.table().titled("heap", "Heap"), growth.titled("alive", title)]
}

/// Names the site of a managed heap whose objects the collector does not free, as it does the others.
pub(super) fn leak_advice(selection: &Selection) -> Option<String> {
    const MIN_SAMPLES: u64 = 5;
    let HeapStats { sites, whole, .. } = HeapStats::new(selection);
    let min_bytes = MIN_SAMPLES * u64::from(selection.profile.heap.managed_interval?);
    let is_kept = |it: &AllocationStats| it.live() >= min_bytes.max(it.total() / 10 * 9);
    let (kept, others): (Vec<&Row>, Vec<_>) = sites.iter().partition(|it| is_kept(&it.1));
    let (site, stats) = kept.into_iter().max_by_key(|it| (it.1.live(), it.0.function))?;
    let freed = whole.total() - whole.live();
    (freed > others.iter().map(|it| it.1.total()).sum::<u64>() / 2).then(|| {
        let code = selection.code();
        let class = site.class.and_then(|it| code.class(it));
        format!(
            "`{}` may leak: {} of the {}{} that it allocated is still alive, while most other \
             objects were collected.",
            code.function(site.function).display_name(),
            units::share(stats.live(), stats.total()),
            units::bytes(stats.total()),
            class.map_or(String::new(), |it| format!(" of `{it}`")),
        )
    })
}

/// The sites that allocate the most. Used for managed heaps, where all self cost is on the type
/// labels.
pub(super) fn top_sites<'p>(
    selection: &Selection<'p>,
    detail: Detail,
    max_rows: usize,
) -> Table<'p> {
    let heap_stats = HeapStats::new(selection);
    let sites =
        heap_stats.ranked(measure(selection.metric), Detail { brief: true, ..detail }, max_rows);
    with_sites(with_amounts(Rows::new(sites), heap_stats.whole.total()), selection)
}
