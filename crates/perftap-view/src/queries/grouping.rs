//! Divides a recording's processes into the few groups that the timeline stacks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use perftap_report::display::escape::printable;
use perftap_report::model::Process;
use perftap_report::{Filter, Profile, Selection};
use serde_json::{Value, json};

use super::links::labels_text;

/// With the group of all other processes.
pub(super) const MAX_GROUPS: usize = 7;

/// Any other grouping is the key of a label.
const BY_SERVICE: &str = "container or service";
const BY_PROGRAM: &str = "program";

/// A group's name, and the key and the value in the page's address that select it.
type Group = (String, &'static str, String);

fn group_of(process: &Process, grouping: &str, filter: &Filter) -> Option<Group> {
    let (name, key, value) = match grouping {
        BY_SERVICE => {
            let service = process.service()?;
            (service.to_string(), "label", labels_text(filter, &service.labels()))
        }
        BY_PROGRAM => (process.label().into(), "pid", printable(&process.name).into()),
        key => {
            let value = process.value_of(key)?;
            (value.into(), "label", labels_text(filter, &[(key, value)]))
        }
    };
    Some((printable(&name).into(), key, value))
}

/// The keys of the labels that tell some processes from others.
pub(super) fn varying_labels(profile: &Profile) -> Vec<&str> {
    let all = BTreeSet::from_iter(profile.processes.iter().flat_map(|it| it.labels.keys()));
    let varies =
        |key: &&str| !profile.processes.is_sorted_by(|a, b| a.value_of(key) == b.value_of(key));
    all.into_iter().map(|it| &**it).filter(varies).collect()
}

/// Those that give several groups.
pub(super) fn groupings(profile: &Profile) -> Vec<&str> {
    let processes = &profile.processes;
    let by_service = !processes.is_sorted_by(|a, b| a.service() == b.service());
    let by_program = !processes.is_sorted_by(|a, b| a.name == b.name);
    let general = [by_service.then_some(BY_SERVICE), by_program.then_some(BY_PROGRAM)];
    general.into_iter().flatten().chain(varying_labels(profile)).collect()
}

/// The one that the timeline begins with.
pub(super) fn default_grouping(profile: &Profile) -> Option<&str> {
    groupings(profile).into_iter().find(|&it| it == BY_SERVICE)
}

/// The number of each process's group, and each group's colour, name and filter. The costliest get a
/// group of their own. `whole` is of all time, so that a zoom changes no colour.
pub(super) fn costliest(whole: &Selection, grouping: &str) -> (Vec<u8>, Vec<Value>) {
    let groups = Vec::from_iter(
        whole.profile.processes.iter().map(|it| group_of(it, grouping, &whole.filter)),
    );
    let mut costs = BTreeMap::<&Group, u64>::new();
    for (group, cost) in groups.iter().zip(whole.process_costs()).filter(|it| it.1 > 0) {
        group.iter().for_each(|group| *costs.entry(group).or_default() += cost);
    }
    let mut top = Vec::from_iter(costs);
    top.sort_by_key(|it| Reverse(it.1));
    top.truncate(MAX_GROUPS - 1);
    let number = |group: &Option<Group>| {
        top.iter().position(|it| Some(it.0) == group.as_ref()).unwrap_or(top.len()) as u8
    };
    let kind = |(index, ((name, key, value), _)): (usize, &(&Group, u64))| json!([format!("series-{index}"), name, { *key: value }]);
    let kinds = top.iter().enumerate().map(kind).chain([json!(["unknown", "others"])]);
    (groups.iter().map(number).collect(), kinds.collect())
}
