//! The page's queries about a recording, and their responses. `page/types.js` has the response
//! types.

mod about;
mod advice;
mod chart;
mod colors;
mod diff;
mod filter;
mod grouping;
mod heat_map;
mod lanes;
mod links;
mod moment;
mod references;
mod report;
mod timeline;
mod tree;

use anyhow::{Context, Result, anyhow, bail};
use perftap_format::{Nanos, ThreadId};
use perftap_report::model::FunctionKey;
use perftap_report::views::{self, Binaries, Detail, Sources};
use perftap_report::{CodeRequest, Header, IntervalUse, Profile, Report, Selection, View};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::about::exported_views;
use self::filter::QueryFilter;
use self::links::LinkEncoder;
use self::references::UrlNames;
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

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "kebab-case")]
pub(crate) enum QueryKind {
    /// The recording's metadata. This also reloads a file that has grown.
    About,
    /// What the part measures, and how well.
    Head,
    Lanes(lanes::LanesQuery),
    Chart(chart::ChartQuery),
    HeatMap(heat_map::HeatMapQuery),
    Moment {
        thread: ThreadId,
        time: Nanos,
    },
    Timeline(timeline::TimelineQuery),
    Tree(tree::TreeQuery),
    Report {
        name: String,
        /// The function or the spans of `slow-calls`.
        subject: Option<String>,
    },
    Callers(Function),
    Source(Function),
    Asm(Function),
    Diff(diff::DiffQuery),
}

/// A function and its module, as in [`UrlNames`].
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
        self.try_answer(folder, code)
            .map_err(|error| anyhow!(advice::split(&format!("{error:#}")).0))
    }

    fn try_answer(&self, folder: &Folder, code: &dyn CodeFinder) -> Result<Value> {
        let recording = folder.profile(&self.file, matches!(self.question, QueryKind::About))?;
        let part = match &self.question {
            QueryKind::About => {
                let is_history = self.file.starts_with(Folder::HISTORY);
                return Ok(about::served(&recording.without_intervals(), is_history));
            }
            QueryKind::Diff(query) => return query.answer(folder, &recording, &self.part),
            // It dims what is not selected, and does not shorten a call.
            QueryKind::Chart(_) => self.part.during(None),
            QueryKind::HeatMap(query) => self.part.during(Some(query.range())),
            _ => self.part.clone(),
        };
        let (needed, usage) = self.question.needs(&part);
        let needed = needed.filter(&recording.without_intervals())?;
        let profile = recording.part(&needed, usage)?;
        let selection = match self.question {
            QueryKind::Moment { thread, time } => return moment::of(&profile, thread, time),
            QueryKind::Lanes(_) | QueryKind::Timeline(_) if profile.holds.waits => {
                Selection::for_chart(&profile, &part.filter(&profile)?)?
            }
            _ => part.select(&profile)?,
        };
        let answer = self.question.answer(&selection, code);
        profile.check_file()?;
        answer
    }
}

impl QueryKind {
    /// What it needs of a large recording's intervals.
    fn needs(&self, part: &QueryFilter) -> (QueryFilter, IntervalUse) {
        match self {
            &Self::Moment { time, .. } => {
                let moment = Some((time, time.saturating_add(1)));
                (QueryFilter::default().during(moment), IntervalUse::InRange)
            }
            Self::Lanes(query) => {
                let (range, usage) = query.needs(part);
                (part.during(range), usage)
            }
            Self::Timeline(_) => (part.clone(), IntervalUse::Chart),
            Self::HeatMap(_) => (part.clone(), IntervalUse::InRange),
            Self::Report { name, .. } => {
                (part.clone(), View::named(name).map_or(IntervalUse::Sums, |it| it.interval_use()))
            }
            _ => (part.clone(), IntervalUse::Sums),
        }
    }

    /// Answers a query that needs only one selection.
    pub(crate) fn answer(&self, selection: &Selection, code: &dyn CodeFinder) -> Result<Value> {
        let profile = selection.profile;
        let report = match self {
            Self::About => return Ok(about::exported(selection)),
            Self::Head => return Ok(report::head(&Header::of(selection))),
            Self::Chart(query) => return Ok(query.answer(selection)),
            Self::HeatMap(query) => return Ok(query.answer(selection)),
            Self::Lanes(query) => return Ok(query.answer(selection)),
            Self::Moment { thread, time } => return moment::of(profile, *thread, *time),
            Self::Timeline(query) => return query.answer(selection),
            Self::Tree(query) => return query.answer(selection),
            Self::Report { name, subject } => {
                named_report(selection, name, subject.as_deref(), code)?
            }
            Self::Callers(it) => views::callers(selection, &it.keys(profile)?, WHOLE),
            Self::Source(it) => {
                views::source(selection, &it.keys(profile)?, &*code.sources(profile), WHOLE)
            }
            Self::Asm(it) => views::asm(selection, &it.keys(profile)?, &*code.binaries(), WHOLE)?,
            Self::Diff(_) => bail!("a comparison needs two recordings"),
        };
        Ok(report::of(&report, &LinkEncoder::new(selection)))
    }
}

impl Function {
    fn keys(&self, profile: &Profile) -> Result<Vec<FunctionKey>> {
        UrlNames::new(profile).find_functions(&self.function, self.module.as_deref())
    }
}

/// The queries for the source of those functions that have a source file.
pub(crate) fn source_queries(
    profile: &Profile,
    functions: impl Iterator<Item = FunctionKey>,
) -> impl Iterator<Item = Value> {
    let references = UrlNames::new(profile);
    functions.filter(|&key| profile.code.function(key).source.is_some()).map(move |key| {
        json!({ "view": "source", "function": references.function(key), "module": references.module_of(key) })
    })
}

/// A view, by the name that `perftap report --view` takes.
fn named_report<'p>(
    selection: &Selection<'p>,
    name: &str,
    function: Option<&str>,
    code: &dyn CodeFinder,
) -> Result<Report<'p>> {
    // The page has a tab of its own for the statistics of calls.
    if name == "functions" {
        return views::functions_from_index(selection, WHOLE);
    }
    let view = View::named(name).with_context(|| format!("there is no view {name}"))?;
    let (sources, binaries) = (code.sources(selection.profile), code.binaries());
    let code = CodeRequest { label: None, function, sources: &*sources, binaries: &*binaries };
    view.of(selection, &code, if BRIEF_VIEWS.contains(&name) { BRIEF } else { WHOLE })
}
