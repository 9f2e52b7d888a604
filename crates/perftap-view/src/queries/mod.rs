//! The page's queries about a recording, and their responses. `page/types.js` has the response
//! types.

mod about;
mod chart;
mod colors;
mod diff;
mod lanes;
mod report;
mod timeline;
mod tree;

use anyhow::{Context, Result, bail, ensure};
use perftap_format::{Nanos, ThreadId};
use perftap_report::display::escape::printable;
use perftap_report::model::FunctionKey;
use perftap_report::views::{self, Binaries, Detail, Sources};
use perftap_report::{
    CodeRequest, Filter, Header, IntervalUse, Metric, MyCode, Profile, Report, Selection, View,
};
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::about::exported_views;
use crate::Folder;

/// Finds the source and the machine code that a recording refers to.
pub trait CodeFinder {
    /// The source files that are verified to belong to a recording.
    fn sources<'a>(&'a self, profile: &'a Profile) -> Box<dyn Sources + 'a>;
    /// The binaries that are available locally.
    fn binaries(&self) -> Box<dyn Binaries + '_>;
}

/// A query about a part of a recording.
#[derive(Deserialize)]
pub struct Query {
    file: String,
    #[serde(default)]
    part: QueryFilter,
    question: QueryKind,
}

/// The metric and the filters.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct QueryFilter {
    metric: Option<String>,
    range: Option<(Nanos, Nanos)>,
    pid: Option<String>,
    tid: Option<String>,
    module: Option<String>,
    focus: Option<String>,
    mine: bool,
}

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "kebab-case")]
pub(crate) enum QueryKind {
    /// The recording's metadata. This also reloads a file that has grown.
    About,
    /// What the part measures, and how well.
    Head,
    Lanes(lanes::LanesQuery),
    Chart(chart::ChartQuery),
    Moment {
        thread: ThreadId,
        time: Nanos,
    },
    Timeline {
        buckets: usize,
    },
    Tree(tree::TreeQuery),
    Report {
        name: String,
    },
    Callers(Function),
    Source(Function),
    Asm(Function),
    Diff(diff::DiffQuery),
}

/// A function by name, since its key would not survive a reload.
#[derive(Deserialize)]
pub(crate) struct Function {
    function: String,
    module: Option<String>,
}

const WHOLE: Detail = Detail { min_percent: 0.0, brief: false };
const BRIEF: Detail = Detail { min_percent: 0.0, brief: true };
/// The page shows these views as they are; the others it scrolls, sorts and searches.
const BRIEF_VIEWS: [&str; 2] = ["summary", "critical-path"];

impl Query {
    /// Answers from the recordings of a folder.
    pub fn answer(&self, folder: &Folder, code: &dyn CodeFinder) -> Result<Value> {
        let recording = folder.profile(&self.file, matches!(self.question, QueryKind::About))?;
        let profile = match &self.question {
            QueryKind::About => return Ok(about::served(&recording.without_intervals())),
            QueryKind::Diff(query) => return query.answer(folder, &recording, &self.part),
            _ => {
                let (filter, usage) = self.needs();
                recording.part(&filter, usage)?
            }
        };
        let selection = match self.question {
            QueryKind::Moment { thread, time } => return lanes::moment(&profile, thread, time),
            QueryKind::Lanes(_) | QueryKind::Timeline { .. } if profile.holds.waits => {
                Selection::for_chart(&profile, &self.part.filter())?
            }
            // It dims what is not selected, and does not shorten a call.
            QueryKind::Chart(_) => {
                QueryFilter { range: None, ..self.part.clone() }.select(&profile)?
            }
            _ => self.part.select(&profile)?,
        };
        let answer = self.question.answer(&selection, code);
        profile.check_file()?;
        answer
    }

    /// What it needs of a large recording's intervals.
    fn needs(&self) -> (Filter, IntervalUse) {
        let during =
            |(range, usage)| (QueryFilter { range, ..QueryFilter::default() }.filter(), usage);
        match &self.question {
            &QueryKind::Moment { time, .. } => {
                during((Some((time, time.saturating_add(1))), IntervalUse::InRange))
            }
            QueryKind::Lanes(query) => during(query.needs(self.part.range)),
            QueryKind::Timeline { .. } => (self.part.filter(), IntervalUse::Chart),
            QueryKind::Report { name } => {
                let usage = View::named(name).map_or(IntervalUse::Sums, |it| it.interval_use());
                (self.part.filter(), usage)
            }
            _ => (self.part.filter(), IntervalUse::Sums),
        }
    }
}

impl QueryFilter {
    fn filter(&self) -> Filter {
        let list = |item: &Option<String>| item.iter().cloned().collect();
        Filter {
            from: self.range.map(|range| format!("{}ns", range.0)),
            to: self.range.map(|range| format!("{}ns", range.1)),
            processes: list(&self.pid),
            threads: list(&self.tid),
            modules: list(&self.module),
            focus: list(&self.focus),
            my_code: self.mine.then(MyCode::default),
            ..Filter::default()
        }
    }

    fn select<'p>(&self, profile: &'p Profile) -> Result<Selection<'p>> {
        Selection::new(profile, Metric::choose(profile, self.metric.as_deref())?, &self.filter())
    }
}

impl QueryKind {
    /// Answers a query that needs only one selection.
    pub(crate) fn answer(&self, selection: &Selection, code: &dyn CodeFinder) -> Result<Value> {
        let profile = selection.profile;
        let report = match self {
            Self::About => return Ok(about::exported(selection)),
            Self::Head => return Ok(report::head(&Header::of(selection))),
            Self::Chart(query) => return Ok(query.answer(selection)),
            Self::Lanes(query) => return Ok(query.answer(selection)),
            Self::Moment { thread, time } => return lanes::moment(profile, *thread, *time),
            Self::Timeline { buckets } => return Ok(timeline::of(selection, *buckets)),
            Self::Tree(query) => return query.answer(selection),
            Self::Report { name } => named_report(selection, name, code)?,
            Self::Callers(it) => views::callers(selection, &it.keys(profile)?, WHOLE),
            Self::Source(it) => {
                views::source(selection, &it.keys(profile)?, &*code.sources(profile), WHOLE)
            }
            Self::Asm(it) => views::asm(selection, &it.keys(profile)?, &*code.binaries(), WHOLE)?,
            Self::Diff(_) => bail!("a comparison needs two recordings"),
        };
        Ok(report::of(&report))
    }
}

impl Function {
    fn keys(&self, profile: &Profile) -> Result<Vec<FunctionKey>> {
        let code = &profile.code;
        // A comparison may give `NAME@FILE` to a function that is alone in this recording.
        let selected = code.functions_named(&self.function);
        let is_match = |&key: &FunctionKey| {
            let module = || code.module_of(key).map(|module| printable(&module.name));
            let function = code.function(key);
            let names = [function.display_name(), &function.name];
            (names.iter().any(|it| printable(it) == self.function)
                || selected.binary_search(&key).is_ok())
                && (self.module.is_none() || module().as_deref() == self.module.as_deref())
        };
        let keys: Vec<_> = (0..code.functions.len() as FunctionKey).filter(is_match).collect();
        ensure!(!keys.is_empty(), "this recording has no function {}", self.function);
        Ok(keys)
    }
}

/// A view, by the name that `perftap report --view` takes.
fn named_report<'p>(
    selection: &Selection<'p>,
    name: &str,
    code: &dyn CodeFinder,
) -> Result<Report<'p>> {
    // The page has a tab of its own for the statistics of calls.
    if name == "functions" {
        return views::functions_from_index(selection, WHOLE);
    }
    let view = View::named(name).with_context(|| format!("there is no view {name}"))?;
    let (sources, binaries) = (code.sources(selection.profile), code.binaries());
    let code =
        CodeRequest { label: None, function: None, sources: &*sources, binaries: &*binaries };
    view.of(selection, &code, if BRIEF_VIEWS.contains(&name) { BRIEF } else { WHOLE })
}
