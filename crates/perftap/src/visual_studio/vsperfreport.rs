//! `perftap vsperfreport`: reports in the syntax of Visual Studio's VSPerfReport.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use perftap_binary::names::Search;
use perftap_report::diff::{By, Compare, Comparison};
use perftap_report::visual_studio::{self, DiffColumn, SUMMARIES, Summary};
use perftap_report::{Filter, Metric, MyCode, Profile, Selection, Table};

use super::syntax::CommandLine;
use crate::read::files;
use crate::read::symbolize::copy_with_symbols;
use crate::record::symbol_folders;
use crate::terminal::say;

const USAGE: &str = "\
VSPerfReport FILE /summary:TYPE[,TYPE] [options]
VSPerfReport /diff BASE NEW [options]

  /summary:TYPE         All, Header, Function, CallerCallee, CallTree, Module, Line, Ip,
                        Process, Thread, Mark, Counter, ETW, Contention, Type, Life,
                        RuleWarnings
  /calltrace            each entry, exit and mark of a traced recording
  /xml                  XML instead of CSV
  /output:DIR|PREFIX    where the reports go; by default the current folder
  /printmarks           print the marks
  /symbolpath:A;B       folders with debug files, for code that has no names yet
  /starttime:MS  /endtime:MS  /msfilter:START,LENGTH
  /process:PID  /thread:TID[,PID]
  /justmycode[:caller,callee]
  /diff                 compare two recordings
  /difftable:TABLE  /diffcolumn:COLUMN  /diffthreshold:PERCENT
  /querydifftables      list the tables and columns
";

#[rustfmt::skip]
const OPTIONS: [&str; 27] = [
    "summary", "xml", "output", "printmarks", "symbolpath", "starttime", "endtime", "msfilter",
    "process", "thread", "justmycode", "diff", "difftable", "diffcolumn", "diffthreshold",
    "querydifftables", "nologo", "?", "help", "U", "packsymbols", "clearpackedsymbols",
    "summaryfile", "debugsympath", "userrulesdirectory", "calltrace", "filterfile",
];

/// Options that have no effect here, and why.
const IGNORED_OPTIONS: [(&str, &str); 6] = [
    ("packsymbols", "a recording always holds its names"),
    ("clearpackedsymbols", "a recording always holds its names"),
    ("summaryfile", "a recording is already small, and opens anywhere"),
    ("debugsympath", "names were looked up while recording"),
    ("userrulesdirectory", "there are no user rules"),
    ("U", "output is always UTF-8"),
];

/// Unsupported options that would change the result, and so cannot be ignored.
const UNSUPPORTED_OPTIONS: [(&str, &str); 1] =
    [("filterfile", "is not supported; use /starttime, /endtime, /process and /thread")];

const DIFF_TABLES: [(&str, By); 3] =
    [("Function", By::Function), ("Module", By::Module), ("Line", By::Line)];

/// The first is the default.
const DIFF_COLUMNS: [(&str, DiffColumn); 4] = [
    ("ExclSamplesPercent", DiffColumn { inclusive: false, percent: true }),
    ("InclSamplesPercent", DiffColumn { inclusive: true, percent: true }),
    ("ExclSamples", DiffColumn { inclusive: false, percent: false }),
    ("InclSamples", DiffColumn { inclusive: true, percent: false }),
];

/// Runs the command, given the words after its name.
pub fn main(args: Vec<OsString>) -> Result<ExitCode> {
    let line = CommandLine::parse(args, &OPTIONS)?;
    if let Some((name, reason)) = UNSUPPORTED_OPTIONS.iter().find(|(name, _)| line.has(name)) {
        bail!("/{name} {reason}");
    }
    let mut ignored = IGNORED_OPTIONS.iter().filter(|(name, _)| line.has(name));
    ignored.clone().for_each(|(name, reason)| say(format!("/{name} does nothing: {reason}.")));

    if line.has("?") || line.has("help") || (line.switches.is_empty() && line.operands.is_empty()) {
        files::write(None, |out| out.write_all(USAGE.as_bytes()))?;
    } else if line.has("querydifftables") {
        let columns = DIFF_COLUMNS.map(|column| column.0).join(", ");
        files::write(None, |out| {
            DIFF_TABLES.iter().try_for_each(|it| writeln!(out, "{}: {columns}", it.0))
        })?;
    } else if line.has("diff") {
        diff(&line)?;
    } else {
        let has_task = ["summary", "printmarks", "calltrace"].iter().any(|it| line.has(it))
            || ignored.next().is_some();
        ensure!(has_task, "say what to report, such as /summary:all; /? lists the options");
        summarize(&line)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn summarize(line: &CommandLine) -> Result<()> {
    ensure!(line.operands.len() <= 1, "name one recording, or two with /diff");
    let path = files::given_or_newest(line.operands.first().map(Path::new))?;
    let profile = load(line, &path)?;
    let summaries = wanted_summaries(line, &profile)?;
    let selection = select(line, &profile)?;
    if line.has("printmarks") {
        files::write(None, |out| visual_studio::csv(&visual_studio::marks(&selection), out))?;
    }
    let tables = summaries.iter().map(|summary| (summary.file, (summary.table)(&selection)));
    ensure!(
        profile.holds.calls || !line.has("calltrace"),
        "/calltrace needs a recording made with /start:trace; /summary:CallTree is the sampled \
         counterpart"
    );
    let calls = line.has("calltrace").then(|| visual_studio::calltrace(&selection)).transpose()?;
    save(line, &path, tables.chain(calls.map(|table| ("CallTrace", table))))?;
    Ok(profile.check_file()?)
}

fn wanted_summaries(line: &CommandLine, profile: &Profile) -> Result<Vec<&'static Summary>> {
    let summaries: &'static [Summary] = &SUMMARIES;
    let types = summaries.iter().flat_map(|summary| summary.types).chain(&["All"]);
    let choices: Vec<_> = types.map(|&name| (name, name)).collect();
    let mut wanted = Vec::new();
    for switch in line.all("summary") {
        switch.required()?;
        for part in switch.parts() {
            let name = switch.choice(&part, &choices)?;
            let has_data =
                summaries.iter().any(|it| it.types.contains(&name) && (it.applies)(profile));
            ensure!(
                name == "All" || has_data,
                "this recording has no data for /summary:{name}; /summary:All writes what it has"
            );
            wanted.push(name);
        }
    }
    let is_wanted =
        |it: &&Summary| wanted.iter().any(|name| *name == "All" || it.types.contains(name));
    Ok(summaries.iter().filter(is_wanted).filter(|it| (it.applies)(profile)).collect())
}

fn diff(line: &CommandLine) -> Result<()> {
    let [base, new] = &line.operands[..] else {
        bail!("/diff takes two recordings: the base and the new one")
    };
    fn chosen<T: Copy>(line: &CommandLine, name: &str, choices: &[(&'static str, T)]) -> Result<T> {
        let Some(switch) = line.get(name) else { return Ok(choices[0].1) };
        switch.choice(&switch.required()?.to_string_lossy(), choices)
    }
    let (by, column) =
        (chosen(line, "difftable", &DIFF_TABLES)?, chosen(line, "diffcolumn", &DIFF_COLUMNS)?);
    let threshold = line.get("diffthreshold").or(line.get("diff").filter(|it| it.value.is_some()));
    let threshold = threshold.map_or(Ok(0.0), |switch| switch.number())?;
    let profiles = [load(line, Path::new(base))?, load(line, Path::new(new))?];
    let sides = [select(line, &profiles[0])?, select(line, &profiles[1])?];
    let comparison = Comparison::new(&sides[0], &sides[1], Some(Compare::Absolute))?;
    let table = visual_studio::diff(&comparison, by, column, threshold);
    profiles.iter().try_for_each(Profile::check_file)?;
    save(line, Path::new(base), [("Diff", table)].into_iter())
}

/// With `/symbolpath`, names are added to a copy in memory; the file stays as it is.
fn load(line: &CommandLine, path: &Path) -> Result<Profile> {
    let Some(switch) = line.get("symbolpath") else { return crate::read::inputs::load_whole(path) };
    let places = switch.required()?.to_string_lossy();
    // `srv*CACHE*URL` names a symbol server. It is skipped: `DEBUGINFOD_URLS` serves that purpose
    // here.
    let folders =
        places.split(';').filter(|it| !it.is_empty() && !it.contains('*')).map(PathBuf::from);
    let search = Search::new(symbol_folders(&folders.collect::<Vec<_>>())?);
    let load = || {
        let mut copy = Vec::new();
        copy_with_symbols(File::open(path)?, &mut copy, &search)?;
        anyhow::Ok(Profile::load(copy.as_slice())?)
    };
    load().with_context(|| path.display().to_string())
}

/// Applies the filters, and prints data quality warnings.
fn select<'p>(line: &CommandLine, profile: &'p Profile) -> Result<Selection<'p>> {
    let time = |name| line.get(name).map(|switch| switch.number::<f64>()).transpose();
    let (mut from, mut to) = (time("starttime")?, time("endtime")?);
    if let Some(switch) = line.get("msfilter") {
        let [start, length] = switch.numbers::<f64>()?[..] else {
            bail!("/msfilter takes START,LENGTH")
        };
        (from, to) = (Some(start), Some(start + length));
    }
    let [from, to] = [from, to].map(|time| time.map(|time| format!("{time}ms")));
    let mut filter = Filter { from, to, ..Filter::default() };
    for switch in line.all("process") {
        filter.processes.extend(switch.numbers::<u32>()?.iter().map(u32::to_string));
    }
    for switch in line.all("thread") {
        let mut ids = switch.numbers::<u32>()?.into_iter().map(|id| id.to_string());
        filter.threads.extend(ids.next());
        filter.processes.extend(ids);
    }
    if let Some(switch) = line.get("justmycode") {
        let mut kept = MyCode { callers: false, callees: false };
        for part in switch.parts().iter().filter(|part| !part.is_empty()) {
            match switch.choice(part, &[("caller", true), ("callee", false)])? {
                true => kept.callers = true,
                false => kept.callees = true,
            }
        }
        filter.my_code = Some(kept);
    }
    let metric = match () {
        () if profile.holds.calls => Metric::Elapsed,
        () if profile.holds.heap => Metric::Allocations,
        () => Metric::Samples,
    };
    let selection = Selection::new(profile, metric, &filter)?;
    files::print_quality_warnings(&selection);
    Ok(selection)
}

/// Writes each table as `PREFIX_NAME.csv` or `.xml`, then lists the files.
fn save<'p>(
    line: &CommandLine,
    recording: &Path,
    tables: impl Iterator<Item = (&'static str, Table<'p>)>,
) -> Result<()> {
    let stem = Path::new(recording.file_stem().context("the recording's path has no name")?);
    let prefix =
        match line.get("output").map(|switch| switch.required().map(Path::new)).transpose()? {
            Some(folder)
                if folder.is_dir() || folder.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                std::fs::create_dir_all(folder)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
                folder.join(stem)
            }
            Some(prefix) => prefix.into(),
            None => stem.into(),
        };
    let (is_xml, mut written) = (line.has("xml"), Vec::new());
    for (name, table) in tables {
        let mut path = prefix.clone().into_os_string();
        path.push(format!("_{name}.{}", if is_xml { "xml" } else { "csv" }));
        let path = PathBuf::from(path);
        files::write(Some(&path), |out| match is_xml {
            true => visual_studio::xml(&table, out),
            false => visual_studio::csv(&table, out),
        })?;
        written.push(path);
    }
    files::write(None, |out| {
        written.iter().try_for_each(|path| writeln!(out, "Wrote {}", path.display()))
    })
}
