//! The reports on code. Each row belongs to one process.

use std::cmp::Reverse;
use std::hash::Hash;

use perftap_format::SourceLine;
use rustc_hash::FxHashMap;

use crate::analysis::sites::{ModuleKey, line_key, line_of, module_key, module_name};
use crate::model::{FunctionKey, Profile, ROOT, Site};
use crate::query::{Cost, Tree, TreeRow};
use crate::report::Rows;
use crate::{Cell, Layout, Selection, Table};

#[derive(Clone, Copy, Default)]
pub(super) struct Row {
    pub(super) process: u32,
    /// `None` for the root of a process's call tree.
    pub(super) function: Option<FunctionKey>,
    pub(super) cost: Cost,
    pub(super) level: u32,
    pub(super) line: Option<SourceLine>,
    pub(super) address: u64,
    /// `Root`, `Caller` or `Callee`, and of which function.
    pub(super) relation: (&'static str, FunctionKey),
}

/// A column: its CSV header, its XML attribute, and its value, given the total.
pub(super) struct Field(&'static str, &'static str, for<'p> fn(&'p Profile, &Row, u64) -> Cell<'p>);

fn function_name<'p>(profile: &'p Profile, row: &Row) -> &'p str {
    match row.function {
        Some(key) => profile.code.export_name(key),
        None => &profile.processes[row.process as usize].name,
    }
}

fn definition(profile: &Profile, row: &Row) -> Option<SourceLine> {
    profile.code.function(row.function?).source
}

fn source_file<'p>(profile: &'p Profile, row: &Row) -> &'p str {
    row.line.or(definition(profile, row)).map_or("", |line| profile.code.path(line))
}

fn module<'p>(profile: &'p Profile, row: &Row) -> Option<&'p crate::model::Module> {
    profile.code.module_of(row.function?)
}

fn line_number(line: Option<SourceLine>) -> Cell<'static> {
    Cell::Id(line.map_or(0, |line| line.line.into()))
}

pub(super) const LEVEL: Field = Field("Level", "Level", |_, row, _| Cell::Count(row.level.into()));
pub(super) const NAME: Field =
    Field("Function Name", "FunctionName", |it, row, _| function_name(it, row).into());
const INCLUSIVE: Field =
    Field("Inclusive Samples", "InclSamples", |_, row, _| Cell::Cost(row.cost.total));
const EXCLUSIVE: Field =
    Field("Exclusive Samples", "ExclSamples", |_, row, _| Cell::Cost(row.cost.own));
const INCLUSIVE_SHARE: Field = Field("Inclusive Samples %", "InclSamplesPercent", |_, row, all| {
    Cell::percent(row.cost.total, all)
});
const EXCLUSIVE_SHARE: Field = Field("Exclusive Samples %", "ExclSamplesPercent", |_, row, all| {
    Cell::percent(row.cost.own, all)
});
const FILE: Field = Field("Source File", "SourceFile", |it, row, _| source_file(it, row).into());
const FUNCTION_LINE: Field =
    Field("Function Line Number", "LineNumber", |it, row, _| line_number(definition(it, row)));
const FUNCTION_ADDRESS: Field = Field("Function Address", "FunctionAddress", |it, row, _| {
    let extent = row.function.and_then(|key| it.code.function(key).extents.first());
    Cell::Address(extent.map_or(0, |extent| extent.start))
});
pub(super) const MODULE: Field = Field("Module Name", "ModuleName", |it, row, _| {
    module(it, row).map_or("", |it| &it.name).into()
});
const MODULE_PATH: Field = Field("Module Path", "ModulePath", |it, row, _| {
    module(it, row).map_or("", |it| &it.file.path).into()
});
const PROCESS: Field = Field("Process Name", "ProcessName", |it, row, _| {
    it.processes[row.process as usize].name.as_str().into()
});
const PID: Field = Field("Process ID", "PID", |it, row, _| {
    Cell::Id(it.processes[row.process as usize].pid.into())
});
pub(super) const TYPE: Field = Field("Type", "Type", |_, row, _| row.relation.0.into());
const ROOT_NAME: Field = Field("Root Function Name", "RootFunctionName", |it, row, _| {
    it.code.export_name(row.relation.1).into()
});
pub(super) const MODULE_OR_PSEUDO_FRAME: Field = Field("Name", "Name", |it, row, _| {
    row.function.map(|key| module_name(&it.code, module_key(&it.code, key))).into()
});

pub(super) const RELATION: [Field; 8] =
    [FILE, FUNCTION_LINE, MODULE, MODULE_PATH, FUNCTION_ADDRESS, ROOT_NAME, PROCESS, PID];
pub(super) const TREE_EXTRAS: [Field; 6] =
    [FILE, FUNCTION_LINE, MODULE_PATH, FUNCTION_ADDRESS, PROCESS, PID];
const SAMPLES: [Field; 4] = [INCLUSIVE, EXCLUSIVE, INCLUSIVE_SHARE, EXCLUSIVE_SHARE];
pub(super) const OWNER: [Field; 4] = [MODULE, MODULE_PATH, PROCESS, PID];
pub(super) const DEFINITION: [Field; 3] = [FILE, FUNCTION_LINE, FUNCTION_ADDRESS];
/// The columns that the reports on lines and on instructions share.
const LOCATION: [Field; 10] = [
    NAME,
    EXCLUSIVE,
    EXCLUSIVE_SHARE,
    Field("Source Line Begin", "SourceLineBegin", |_, row, _| line_number(row.line)),
    Field("Source Character Begin", "SourceCharacterBegin", |_, _, _| Cell::Id(0)),
    Field("Source Line End", "SourceLineEnd", |_, row, _| line_number(row.line)),
    Field("Source Character End", "SourceCharacterEnd", |_, _, _| Cell::Id(0)),
    FUNCTION_ADDRESS,
    FUNCTION_LINE,
    FILE,
];

/// `fields` are in CSV and XML, and `more` only in XML.
pub(super) fn table<'p>(
    selection: &Selection<'p>,
    key: &'static str,
    rows: Vec<Row>,
    fields: &[&[Field]],
    more: &[Field],
) -> Table<'p> {
    let (profile, total) = (selection.profile, selection.total);
    let shown = fields.iter().copied().flatten().map(|field| (Layout::Plain, field));
    let mut rows = Rows::new(rows);
    for (layout, &Field(header, attribute, cell)) in
        shown.chain(more.iter().map(|it| (Layout::Hidden, it)))
    {
        rows = rows.laid_out(layout, attribute, header, move |row| cell(profile, row, total));
    }
    Table { key, ..rows.table() }
}

/// The stacks under a node for each process.
fn tree_by_process(selection: &Selection, relabel: impl Fn(u32) -> u32) -> Tree<'static> {
    let costs = selection.grouped(|thread| selection.profile.threads[thread.index()].process.0);
    selection.stacks.regrouped(&costs, relabel)
}

/// The sites of each process, for several sums to share.
struct Sites<'s, 'p> {
    selection: &'s Selection<'p>,
    tree: Tree<'static>,
    /// The process of each node.
    processes: Vec<u32>,
}

impl<'s, 'p> Sites<'s, 'p> {
    fn new(selection: &'s Selection<'p>) -> Self {
        let tree = tree_by_process(selection, |site| site);
        let mut processes = vec![0; tree.links.len()];
        for node in tree.nodes() {
            let parent = tree.parent(node);
            processes[node as usize] =
                if parent == ROOT { tree.label(node) } else { processes[parent as usize] };
        }
        Self { selection, tree, processes }
    }

    /// `None` for the node of a process.
    fn site(&self, node: u32) -> Option<&Site> {
        (self.tree.parent(node) != ROOT).then(|| self.selection.code().site(self.tree.label(node)))
    }

    /// A row for each process and each key of a site and its node, which `row` fills in.
    fn aggregate<K: Copy + Ord + Hash>(
        &self,
        key: impl Fn(&Site, u32) -> Option<K>,
        row: impl Fn(K) -> Row,
    ) -> Vec<Row> {
        let key = |node| Some((self.processes[node as usize], key(self.site(node)?, node)?));
        let row = |((process, key), cost)| Row { process, cost, ..row(key) };
        self.tree.aggregate(key).into_iter().map(row).collect()
    }

    fn functions(&self) -> Vec<Row> {
        let mut rows = self.aggregate(|site, _| Some(site.function), row_of);
        rows.sort_by_key(|row| Reverse(row.cost.total));
        rows
    }
}

pub(super) fn row_of(function: FunctionKey) -> Row {
    Row { function: Some(function), ..Row::default() }
}

pub(super) fn functions<'p>(selection: &Selection<'p>) -> Table<'p> {
    let rows = Sites::new(selection).functions();
    table(selection, "Function", rows, &[&[NAME], &SAMPLES, &DEFINITION, &OWNER], &[])
}

pub(super) fn callers<'p>(selection: &Selection<'p>) -> Table<'p> {
    let sites = Sites::new(selection);
    let mut calls = sites.aggregate(
        |site, node| Some((sites.site(sites.tree.parent(node))?.function, site.function)),
        |(caller, callee)| Row { relation: ("Callee", caller), ..row_of(callee) },
    );
    calls.sort_by_cached_key(|row| Reverse(row.cost.total));
    let functions = sites.functions();
    drop(sites);
    let related = relate(&functions, &calls, |row| *row);
    let rows = related.map(|(row, _)| row).collect();
    table(selection, "CallerCallee", rows, &[&[TYPE, NAME], &SAMPLES, &RELATION], &[])
}

/// Each function, then its callers, then its callees, each with the item that its row came from.
pub(super) fn relate<'a, T>(
    functions: &'a [T],
    calls: &'a [T],
    row: fn(&T) -> Row,
) -> impl Iterator<Item = (Row, &'a T)> {
    // The indices of the calls to each function, and of those from it.
    let mut related = FxHashMap::<_, [Vec<u32>; 2]>::default();
    for (index, call) in (0..).zip(calls.iter().map(row)) {
        related.entry((call.process, call.function)).or_default()[0].push(index);
        related.entry((call.process, Some(call.relation.1))).or_default()[1].push(index);
    }
    let roots = functions.iter().filter_map(move |item| Some((row(item).function?, item)));
    roots.flat_map(move |(key, item)| {
        let root = Row { relation: ("Root", key), ..row(item) };
        let [callers, callees] = related.remove(&(root.process, root.function)).unwrap_or_default();
        let call = move |index: u32| (row(&calls[index as usize]), &calls[index as usize]);
        let callers = callers.into_iter().map(call).map(move |(call, item)| {
            (Row { function: Some(call.relation.1), relation: ("Caller", key), ..call }, item)
        });
        std::iter::once((root, item)).chain(callers).chain(callees.into_iter().map(call))
    })
}

/// The call tree under a root for each process, and a row for each of its nodes.
pub(super) fn tree_rows(selection: &Selection) -> (Vec<TreeRow>, Vec<Row>) {
    let tree = tree_by_process(selection, |site| selection.code().site(site).function);
    let (tree_rows, mut process) = (tree.rows_by_cost(0), 0);
    let row = |tree_row: &TreeRow| {
        process = if tree_row.depth == 0 { tree_row.label } else { process };
        Row {
            process,
            function: tree_row.function(),
            cost: tree_row.cost,
            level: tree_row.depth,
            ..Row::default()
        }
    };
    let rows = tree_rows.iter().map(row).collect();
    (tree_rows, rows)
}

pub(super) fn calltree<'p>(selection: &Selection<'p>) -> Table<'p> {
    let rows = tree_rows(selection).1;
    table(selection, "CallTree", rows, &[&[LEVEL, NAME], &SAMPLES, &[MODULE]], &TREE_EXTRAS)
}

/// For each module, an arbitrary one of its functions to represent it.
pub(super) fn module_representatives(selection: &Selection) -> FxHashMap<ModuleKey, FunctionKey> {
    let keys = 0..selection.code().functions.len() as u32;
    keys.map(|key| (module_key(selection.code(), key), key)).collect()
}

pub(super) fn modules<'p>(selection: &Selection<'p>) -> Table<'p> {
    let (code, members) = (selection.code(), module_representatives(selection));
    let rows = Sites::new(selection)
        .aggregate(|site, _| Some(module_key(code, site.function)), |key| row_of(members[&key]));
    table(selection, "Module", rows, &[&[MODULE_OR_PSEUDO_FRAME], &SAMPLES, &OWNER], &[])
}

/// The lines, or the instructions, at which samples fell.
fn location_rows(selection: &Selection, by_address: bool) -> Vec<Row> {
    let sites = Sites::new(selection);
    let is_sampled = |node| sites.tree.cost(node).own > 0;
    sites.aggregate(
        |site, node| {
            is_sampled(node).then(|| (line_key(site), site.address.filter(|_| by_address)))
        },
        |(line, address)| Row {
            line: line_of(line),
            address: address.unwrap_or(0),
            ..row_of(line.0)
        },
    )
}

pub(super) fn lines<'p>(selection: &Selection<'p>) -> Table<'p> {
    const LINE_NAME: Field = Field("Line Name", "LineName", |it, row, _| {
        let line = row.line.map_or(0, |line| line.line);
        format!("{};[{line},0]->;[{line},0]", source_file(it, row)).into()
    });
    table(
        selection,
        "Line",
        location_rows(selection, false),
        &[&LOCATION, &OWNER, &[LINE_NAME]],
        &[],
    )
}

pub(super) fn ips<'p>(selection: &Selection<'p>) -> Table<'p> {
    const ADDRESS: Field =
        Field("Instruction Address", "InstructionAddress", |_, row, _| Cell::Address(row.address));
    table(selection, "IP", location_rows(selection, true), &[&LOCATION, &OWNER, &[ADDRESS]], &[])
}
