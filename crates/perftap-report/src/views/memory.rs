//! The views of memory mode: what each line of the program allocates, and what becomes of that.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::Detail;
use crate::memory::{Fate, Life, Place, SizeClass};
use crate::model::Entry;
use crate::render::units;
use crate::table::Rows;
use crate::{Cell, Layout, Metric, Report, Selection, Table};

/// The most sites that a person is shown, in a view and in the summary.
pub(super) const TOP_SITES: usize = 40;
pub(super) const SUMMARY_SITES: usize = 5;

/// Sums over some lives.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// By fate.
    pub(crate) counts: [u64; Fate::COUNT],
    pub(crate) bytes: [u64; Fate::COUNT],
    /// The smallest and the largest size.
    sizes: Option<(u64, u64)>,
}

impl Usage {
    pub(crate) fn add(&mut self, life: &Life, fate: Fate) {
        self.counts[fate as usize] += life.count;
        self.bytes[fate as usize] += life.bytes;
        self.widen((life.size, life.size));
    }

    pub(crate) fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub(crate) fn total(&self) -> u64 {
        self.bytes.iter().sum()
    }

    pub(super) fn live_count(&self) -> u64 {
        self.counts[Fate::Alive as usize]
    }

    /// Their sum, if there are any.
    pub(super) fn pooled<'a>(parts: impl Iterator<Item = &'a Self>) -> Option<Self> {
        parts.copied().reduce(|mut sum, part| {
            sum.merge(&part);
            sum
        })
    }

    pub(super) fn live(&self) -> u64 {
        self.bytes[Fate::Alive as usize]
    }

    fn widen(&mut self, (low, high): (u64, u64)) {
        self.sizes = Some(self.sizes.map_or((low, high), |it| (it.0.min(low), it.1.max(high))));
    }

    fn merge(&mut self, other: &Self) {
        for fate in 0..self.counts.len() {
            self.counts[fate] += other.counts[fate];
            self.bytes[fate] += other.bytes[fate];
        }
        other.sizes.inspect(|&sizes| self.widen(sizes));
    }
}

type Row = (Place, Usage);

struct Census {
    sites: Vec<Row>,
    classes: BTreeMap<SizeClass, Usage>,
    whole: Usage,
}

impl Census {
    fn new(selection: &Selection) -> Self {
        let (mut nodes, mut classes) = (FxHashMap::<u32, Usage>::default(), BTreeMap::new());
        selection.lives(|life, fate, node| {
            nodes.entry(node).or_default().add(life, fate);
            classes.entry(SizeClass::of(life)).or_insert_with(Usage::default).add(life, fate);
        });
        let (places, mut whole) = (selection.places(), Usage::default());
        let mut sites = FxHashMap::<Place, Usage>::default();
        for (node, usage) in nodes {
            sites.entry(places[node as usize]).or_default().merge(&usage);
            whole.merge(&usage);
        }
        Self { sites: sites.into_iter().collect(), classes, whole }
    }

    /// The sites that have some of a figure, the most first, and the small ones pooled.
    fn ranked(&self, figure: impl Fn(&Usage) -> u64, detail: Detail, most: usize) -> Vec<Row> {
        let mut rows: Vec<Row> =
            self.sites.iter().filter(|it| figure(&it.1) > 0).copied().collect();
        let line = |place: &Place| place.at.map(|it| (it.file, it.line));
        rows.sort_by_key(|(place, usage)| {
            (Reverse(figure(usage)), place.function, line(place), place.class)
        });
        let least = (figure(&self.whole) as f64 * detail.min_percent / 100.0).ceil() as u64;
        let kept = rows.partition_point(|it| figure(&it.1) >= least);
        let small = rows.split_off(if detail.brief { kept.min(most) } else { kept });
        let other = Place { function: Entry::Other.function(), at: None, class: None };
        rows.extend(Usage::pooled(small.iter().map(|it| &it.1)).map(|rest| (other, rest)));
        rows
    }

    fn growth<'p>(&self, selection: &Selection<'p>, detail: Detail, most: usize) -> Table<'p> {
        let whole = self.whole.live();
        let rows = Rows::new(self.ranked(Usage::live, detail, most))
            .column("live_percent", "Alive", move |row| Cell::percent(row.1.live(), whole))
            .column("live_bytes", "", |row| Cell::Bytes(row.1.live()))
            .column("live_blocks", "Blocks", |row| Cell::Count(row.1.live_count()))
            .column("allocations", "Of", |row| Cell::Count(row.1.count()));
        with_places(rows, selection)
    }
}

fn census(selection: &Selection, view: &str) -> Result<Census> {
    ensure!(
        selection.profile.is_memory(),
        "the view `{view}` shows the heap, which this recording lacks; record with `--mode memory`"
    );
    Ok(Census::new(selection))
}

/// What the sites are ranked by under a metric.
pub(super) fn figure(metric: Metric) -> fn(&Usage) -> u64 {
    match metric {
        Metric::Allocations => Usage::count,
        Metric::LiveBytes => Usage::live,
        _ => |usage| usage.total().max(usage.count().min(1)),
    }
}

fn with_places<'p>(rows: Rows<'p, Row>, selection: &Selection<'p>) -> Table<'p> {
    let code = selection.code();
    let (is_managed, has_blocks) =
        (selection.profile.has_managed_heap(), selection.profile.heap.has_blocks());
    let rows = match is_managed {
        true => rows.laid_out(Layout::Code, "type", "Type", |row| code.class(row.0.class?)),
        false => rows,
    };
    rows.source_line(code, has_blocks || !is_managed, |row| row.0.at)
        .function(code, |row| row.0.function)
        .table()
}

pub(super) fn with_amounts<'p, K: 'p>(
    rows: Rows<'p, (K, Usage)>,
    whole: u64,
) -> Rows<'p, (K, Usage)> {
    rows.column("percent", "Bytes", move |row| Cell::percent(row.1.total(), whole))
        .column("bytes", "", |row| Cell::Bytes(row.1.total()))
        .column("allocations", "Allocations", |row| Cell::Count(row.1.count()))
}

/// For each fate: the keys of its count and its bytes, and its heading.
type Fates<'a> = &'a [(Fate, [&'static str; 3])];

fn with_fates<'p, K: 'p>(rows: Rows<'p, (K, Usage)>, fates: Fates) -> Rows<'p, (K, Usage)> {
    fates.iter().fold(rows, |rows, &(fate, [count, bytes, heading])| {
        rows.column(count, heading, move |row| Cell::Count(row.1.counts[fate as usize]))
            .hidden(bytes, move |row| Cell::Bytes(row.1.bytes[fate as usize]))
    })
}

pub(super) fn with_generations<'p, K: 'p>(rows: Rows<'p, (K, Usage)>) -> Rows<'p, (K, Usage)> {
    const GENERATIONS: Fates = &[
        (Fate::Gen0, ["gen0", "gen0_bytes", "Gen 0"]),
        (Fate::Gen1, ["gen1", "gen1_bytes", "Gen 1"]),
        (Fate::Gen2, ["gen2", "gen2_bytes", "Gen 2"]),
        (Fate::Large, ["large", "large_bytes", "Large"]),
    ];
    with_fates(rows, GENERATIONS)
}

/// How much each site allocates, and in what sizes.
pub fn allocations<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    let census = census(selection, "allocations")?;
    let whole = census.whole.total();
    let sites = Rows::new(census.ranked(figure(selection.metric), detail, TOP_SITES));
    let sites = with_amounts(sites, whole)
        .column("smallest", "Smallest", |row| row.1.sizes.map(|it| Cell::Bytes(it.0)))
        .column("mean", "Mean", |row| Cell::Bytes(row.1.total() / row.1.count().max(1)))
        .column("largest", "Largest", |row| row.1.sizes.map(|it| Cell::Bytes(it.1)));
    let sizes = with_amounts(Rows::new(census.classes.into_iter().collect()), whole)
        .hidden("largest", |row| row.0.limit().map(Cell::Bytes))
        .column("size", "Size", |row| row.0.name());
    let tables = vec![
        with_places(sites, selection).titled("rows", "Sites"),
        sizes.table().titled("sizes", "Sizes"),
    ];
    Ok(Report::new("allocations", selection, tables))
}

/// How long the blocks of each site live.
pub fn lifetime<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    const FREED: Fates = &[
        (Fate::Temporary, ["temporary", "temporary_bytes", "Temporary"]),
        (Fate::ShortLived, ["short_lived", "short_lived_bytes", "Short-lived"]),
        (Fate::LongLived, ["long_lived", "long_lived_bytes", "Long-lived"]),
    ];
    let rows = census(selection, "lifetime")?.ranked(figure(selection.metric), detail, TOP_SITES);
    let mut rows = Rows::new(rows)
        .column("bytes", "Bytes", |row| Cell::Bytes(row.1.total()))
        .column("allocations", "Allocations", |row| Cell::Count(row.1.count()));
    let (is_managed, mut advice) = (selection.profile.has_managed_heap(), Vec::new());
    if !is_managed || selection.profile.heap.has_blocks() {
        rows = with_fates(rows, FREED);
        let legend = "A temporary block is freed before its thread allocates again, and a \
                      short-lived one within 100 ms.";
        advice.push(legend.into());
    }
    if is_managed {
        rows = with_generations(rows);
        advice.push(super::managed::GENERATIONS_LEGEND.into());
    }
    let rows = with_fates(rows, &[(Fate::Alive, ["alive", "alive_bytes", "Alive at end"])]);
    Ok(Report { advice, ..Report::new("lifetime", selection, vec![with_places(rows, selection)]) })
}

/// What each site allocated in the chosen time and had not freed at its end.
pub fn growth<'p>(selection: &Selection<'p>, detail: Detail) -> Result<Report<'p>> {
    let table = census(selection, "growth")?.growth(selection, detail, TOP_SITES);
    let next = "For the callers of these sites, add `--metric live-bytes` to `--view inverted`.";
    let advice = Vec::from_iter((table.rows > 0).then(|| next.into()));
    let live = selection.with_metric(Metric::LiveBytes)?;
    Ok(Report { advice, ..Report::new("growth", &live, vec![table]) })
}

/// What the summary adds for a heap: its totals, and the sites with the most that is alive.
pub(super) fn overview<'p>(selection: &Selection<'p>, detail: Detail) -> [Table<'p>; 2] {
    let census = Census::new(selection);
    let (_, time, peak) = selection.profile.heap.peak(&selection.scope);
    let of_blocks =
        if selection.profile.has_managed_heap() { Layout::Hidden } else { Layout::Plain };
    let totals = Rows::new(vec![census.whole])
        .column("bytes", "Allocated", |it| Cell::Bytes(it.total()))
        .column("allocations", "Allocations", |it| Cell::Count(it.count()))
        .laid_out(of_blocks, "temporary", "Temporary", |it| {
            Cell::Count(it.counts[Fate::Temporary as usize])
        })
        .column("peak_bytes", "Peak", move |_| Cell::Bytes(peak))
        .column("peak_ns", "At (s)", move |_| Cell::Time(time))
        .column("live_bytes", "Alive at end", |it| Cell::Bytes(it.live()));
    let title = format!("Alive at the end: {}", units::bytes(census.whole.live()));
    let growth = census.growth(selection, detail, SUMMARY_SITES);
    [totals.table().titled("heap", "Heap"), growth.titled("alive", title)]
}

/// The sites that allocate the most. In a managed heap it is the types that have all the own cost.
pub(super) fn top_sites<'p>(selection: &Selection<'p>, detail: Detail, most: usize) -> Table<'p> {
    let census = Census::new(selection);
    let sites = census.ranked(figure(selection.metric), Detail { brief: true, ..detail }, most);
    with_places(with_amounts(Rows::new(sites), census.whole.total()), selection)
}
