//! Cost by the labels of processes, such as their container.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use perftap_format::label;

use super::Detail;
use super::tasks::{Row, cost_columns, process_rows, ranked};
use crate::model::{Process, PseudoFrame};
use crate::report::{Hyperlink, Part};
use crate::{Report, Selection, Table};

/// The value for the processes that lack a label.
const NONE: &str = "[none]";

/// The cost of the processes of each group.
fn rows_by<'p, Group: Ord>(
    selection: &Selection<'p>,
    group_of: impl Fn(&'p Process) -> Group,
) -> Vec<Row<Group>> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for row in process_rows(selection) {
        let Some(id) = row.id else { continue };
        let sum = sums.entry(group_of(&selection.profile.processes[id.index()])).or_default();
        *sum = (sum.0 + row.cost, sum.1 + row.samples);
    }
    sums.into_iter().map(|(id, (cost, samples))| Row { id: Some(id), cost, samples }).collect()
}

/// The cost of each value of one label, or of every label.
pub fn labels<'p>(
    selection: &Selection<'p>,
    key: Option<&str>,
    detail: Detail,
) -> Result<Report<'p>> {
    let all = selection.profile.processes.iter().flat_map(|it| it.labels.keys());
    let all: std::collections::BTreeSet<&'p str> = all.map(|it| &**it).collect();
    ensure!(
        key.is_none_or(|it| all.contains(it)),
        "no process here has the label `{}`; they have: {}",
        key.unwrap_or_default(),
        Vec::from_iter(all).join(", ")
    );
    let min_cost = selection.cost_at_percent(detail.min_percent);
    let rows_of = |key: &'p str| {
        let rows =
            ranked(rows_by(selection, |it| it.value_of(key).unwrap_or(NONE)), min_cost, usize::MAX);
        rows.into_iter().map(move |Row { id, cost, samples }| Row {
            id: Some((key, id.unwrap_or(PseudoFrame::Other.name()))),
            cost,
            samples,
        })
    };
    let keys = all.iter().copied().filter(|&it| key.is_none_or(|key| key == it));
    let table = cost_columns(selection, keys.flat_map(rows_of).collect())
        .column("key", "Label", |row| row.id.map(|it| it.0))
        .column("value", "Value", |row| row.id.map(|it| it.1))
        .row_links(|row| {
            let is_value = |it: &(_, &str)| ![NONE, PseudoFrame::Other.name()].contains(&it.1);
            Some(Hyperlink::stacks_of(Part::Labels(vec![row.id.filter(is_value)?])))
        });
    Ok(Report::new("labels", selection, vec![table.table()]))
}

/// The cost of each container and systemd unit. Empty if all the cost is in one.
pub(super) fn service_table<'p>(selection: &Selection<'p>, max_rows: usize) -> Table<'p> {
    cost_columns(selection, ranked_if_several(rows_by(selection, Process::service), max_rows))
        .column("kind", "Kind", |row| row.id.flatten().map(|it| it.key))
        .column("name", "Name", |row| match row.id {
            Some(service) => service.map_or(NONE.to_owned(), |it| it.to_string()),
            None => PseudoFrame::Other.name().to_owned(),
        })
        .row_links(|row| Some(Hyperlink::stacks_of(Part::Labels(row.id??.labels()))))
        .table()
}

/// The cost of each command line, if those were recorded.
pub(super) fn command_table<'p>(selection: &Selection<'p>, max_rows: usize) -> Table<'p> {
    let rows = rows_by(selection, |it| it.value_of(label::COMMAND).unwrap_or(NONE));
    cost_columns(selection, ranked_if_several(rows, max_rows))
        .column("command", "Command", |row| row.id.unwrap_or(PseudoFrame::Other.name()))
        .row_links(|row| {
            let command = row.id.filter(|&it| it != NONE)?;
            Some(Hyperlink::stacks_of(Part::Labels(vec![(label::COMMAND, command)])))
        })
        .table()
}

fn ranked_if_several<Id>(mut rows: Vec<Row<Id>>, max_rows: usize) -> Vec<Row<Id>> {
    rows.retain(|it| it.cost > 0);
    if rows.len() < 2 { Vec::new() } else { ranked(rows, 1, max_rows) }
}
