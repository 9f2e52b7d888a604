//! VSInstr: marks a program, so that it joins a running trace session by itself.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use perftap_agent::instrument::{instrument, is_instrumented};
use perftap_agent::list_functions;
use perftap_agent::trace::Selection;
use perftap_binary::Image;
use perftap_binary::names::{Location, Search};
use perftap_report::display::escape::printable;

use super::syntax::CommandLine;
use crate::terminal::{say, shell_word};

const USAGE: &str = "Usage: VSInstr PROGRAM [options]

Makes PROGRAM join a running trace session when it starts. Without a session it runs as before.

  /outputpath:DIR     Write it there. Otherwise it replaces PROGRAM, which is kept as PROGRAM.orig
  /include:SPEC       Trace only these functions, such as ns::Class::*
  /exclude:SPEC       Leave these out
  /excludesmallfuncs  Leave out tiny functions that call nothing
  /dumpfuncs          List the functions that would be traced, and change nothing
";

const IGNORED_OPTIONS: [&str; 3] = ["U", "verbose", "nowarn"];
/// Options that insert API calls into the program.
const API_CALL_OPTIONS: [&str; 8] =
    ["control", "start", "suspend", "startonly", "stoponly", "suspendonly", "resumeonly", "mark"];
const OPTIONS: [&str; 8] =
    ["outputpath", "include", "exclude", "excludesmallfuncs", "dumpfuncs", "coverage", "?", "help"];

/// Runs the tool.
pub fn main(words: Vec<OsString>) -> Result<ExitCode> {
    let is_empty = words.is_empty();
    let line =
        CommandLine::parse(words, &[&OPTIONS[..], &IGNORED_OPTIONS, &API_CALL_OPTIONS].concat())?;
    if is_empty || line.has("?") || line.has("help") {
        io::stdout().write_all(USAGE.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        !line.has("coverage"),
        "/coverage is not supported; build with `--coverage` and use gcov"
    );
    if let Some(option) = API_CALL_OPTIONS.iter().find(|it| line.has(it)) {
        bail!(
            "/{option} is not supported; call the functions of VSPerf.h in the program, or use \
             /include"
        );
    }
    let [program] = &line.operands[..] else { bail!("give one program; /? lists the options") };
    let program = Path::new(program);
    let selection = Selection {
        include: patterns(&line, "include")?,
        exclude: patterns(&line, "exclude")?,
        tiny: !line.has("excludesmallfuncs"),
    };
    let done = match line.get("outputpath").map(|it| it.required()).transpose()? {
        _ if line.has("dumpfuncs") => dump(program, &selection),
        folder => mark(program, folder.map(Path::new), &selection),
    };
    done.with_context(|| format!("cannot instrument {}", program.display()))
        .map(|()| ExitCode::SUCCESS)
}

/// The patterns of an option. They apply only to the main program, under whatever name it is run.
fn patterns(line: &CommandLine, option: &str) -> Result<Vec<String>> {
    let mut patterns = Vec::new();
    for switch in line.all(option) {
        let specs = switch.required()?.to_string_lossy();
        patterns.extend(
            specs.split(';').filter(|it| !it.is_empty()).map(|it| format!("!{}", it.trim())),
        );
    }
    Ok(patterns)
}

fn open(program: &Path) -> Result<File> {
    ensure!(program.metadata()?.is_file(), "it is not a file");
    Ok(File::open(program)?)
}

fn dump(program: &Path, selection: &Selection) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    let location = Location { path: program.canonicalize()?, root: None };
    let image = Image::map(&open(program)?)?.with_search(&location, &Search::default());
    for name in list_functions(image, selection)? {
        writeln!(out, "{}", printable(&name))?;
    }
    Ok(out.flush()?)
}

fn mark(program: &Path, folder: Option<&Path>, selection: &Selection) -> Result<()> {
    let (name, program) = (program.file_name().unwrap_or_default(), program.canonicalize()?);
    let kept = program.with_added_extension("orig");
    let mut original = open(&program)?;
    let was_instrumented = is_instrumented(&original);
    if was_instrumented {
        original = open(&kept).with_context(|| {
            format!("it is instrumented already, and {} is gone; use a fresh build", kept.display())
        })?;
        let same_build =
            Image::map(&original)?.build_id() == Image::map(&open(&program)?)?.build_id();
        ensure!(
            same_build,
            "it is instrumented already, and {} is another build; use a fresh one",
            kept.display()
        );
    }
    let destination = match folder {
        Some(folder) => fs::create_dir_all(folder).and_then(|()| folder.canonicalize())?.join(name),
        None => program.clone(),
    };
    // The program may be running, and must never be found half written.
    let output = tempfile::NamedTempFile::new_in(destination.parent().unwrap_or(Path::new("/")))?;
    instrument(&original, &serde_json::to_vec(selection)?, output.as_file())?;
    let metadata = original.metadata()?;
    let has_same_owner = fchown(&output, Some(metadata.uid()), Some(metadata.gid())).is_ok();
    ensure!(
        has_same_owner || metadata.mode() & 0o6000 == 0,
        "it is setuid or setgid, and its owner cannot be kept; use `sudo`"
    );
    output.as_file().set_permissions(metadata.permissions())?;
    if destination == program && !was_instrumented {
        fs::rename(&program, &kept)?;
    }
    output.persist(&destination)?;
    say(format!(
        "Instrumented {}: it joins a running trace session when it starts.",
        shell_word(&destination)
    ));
    if destination == program {
        say(format!("The original is {}.", shell_word(&kept)));
    }
    Ok(())
}
