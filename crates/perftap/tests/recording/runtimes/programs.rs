//! The runtimes that the tests profile, and their workloads.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use crate::support::{Finished, Profile, Run, Running, TestEnv, has, has_tool, is_within};

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    Python,
    Java,
    Node,
    Ruby,
    Php,
}

/// Compiled once, for every version of Java.
static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| {
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("java");
    let sources = ["Split", "Features", "Server", "Allocations"]
        .map(|it| TestEnv::workload(&format!("runtimes/{it}.java")));
    Command::new("javac")
        .args(["-source", "8", "-target", "8", "-d"])
        .arg(&classes)
        .args(sources)
        .ok();
    classes
});

/// A runtime's executable, with the workloads in the test's folder.
pub struct Runtime {
    language: Language,
    pub executable: String,
}

impl Runtime {
    /// The distribution's, which is stripped, or the one in `PERFTAP_TEST_RUNTIME`.
    pub fn new(env: &TestEnv, language: Language) -> Option<Self> {
        let usual = ["/usr/bin/python3", "java", "node", "ruby", "php"][language as usize];
        let chosen = env::var("PERFTAP_TEST_RUNTIME")
            .ok()
            .filter(|it| it.ends_with(usual.trim_start_matches("/usr")));
        Self::at(env, language, chosen.unwrap_or(usual.into()))
    }

    /// The one from conda-forge, which is newer and not stripped. Only root can be sure to reach it.
    pub fn newer(env: &TestEnv, language: Language) -> Option<Self> {
        let (variable, name) = match language {
            Language::Java => ("PERFTAP_TEST_JAVA", "java"),
            _ => ("PERFTAP_TEST_PYTHON", "python3"),
        };
        let usual = || Some(env::home_dir()?.join(".cache/perftap-runtimes/conda/bin").join(name));
        let path = env::var_os(variable).map(PathBuf::from).or_else(usual).unwrap_or_default();
        Self::at(env, language, path.display().to_string())
    }

    fn at(env: &TestEnv, language: Language, executable: String) -> Option<Self> {
        let is_there = has_tool(&executable) && (language != Language::Java || has_tool("javac"));
        has(is_there, &format!("{executable}; see .ci/run and .ci/install-runtimes"))
            .then_some(())?;
        let folder = if language == Language::Java {
            CLASSES.clone()
        } else {
            TestEnv::workload("runtimes")
        };
        for file in
            fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|it| it.path().is_file())
        {
            fs::copy(file.path(), env.path(file.file_name().to_str().unwrap())).unwrap();
        }
        Some(Self { language, executable })
    }

    /// The file of a workload such as `split`.
    pub fn source(&self, workload: &str) -> String {
        let extension = ["py", "java", "js", "rb", "php"][self.language as usize];
        match self.language {
            Language::Java => format!("{}{}.java", workload[..1].to_uppercase(), &workload[1..]),
            _ => format!("{workload}.{extension}"),
        }
    }

    /// The command that runs a workload.
    pub fn line(&self, options: &str, workload: &str) -> String {
        format!("{} {options} {}", self.executable, self.source(workload).trim_end_matches(".java"))
    }

    /// The stack of these functions of `split`.
    pub fn path(&self, functions: &[&str]) -> String {
        let prefix = if self.language == Language::Java { "Split." } else { "" };
        functions.iter().map(|it| format!("{prefix}{it}")).collect::<Vec<_>>().join(";")
    }

    /// Both functions of `split` have their time and their share, under their callers, in whole stacks.
    #[track_caller]
    pub fn assert_split(&self, profile: &Profile, truth: &Finished) {
        let paths = ["seventy", "thirty"]
            .map(|it| (self.path(&["main", "caller", it]), self.path(&[it]), truth.figure(it)));
        let is_whole_under = |frames: &[String], path: &str| {
            frames[1] != "[truncated]" && frames.join(";").contains(path)
        };
        let [seventy, thirty] =
            paths.each_ref().map(|it| profile.weight(|frames| is_whole_under(frames, &it.0)));
        let (seen, measured) = (seventy + thirty, paths[0].2 + paths[1].2);
        let is_right = is_within(seen.abs_diff(measured), measured / 12, profile.steal_time);
        assert!(is_right, "{seen}, not {measured}, in\n{profile}");
        crate::support::assert_share((seventy, seen), (paths[0].2, measured), profile);
        let anywhere: u64 = paths.iter().map(|it| profile.under(&it.1)).sum();
        assert!(100 * seen >= 99 * anywhere, "{profile}");
    }
}

/// Attaches to a `split` that stands by, and detaches once it has done its work.
pub fn attach_to_split(
    env: &TestEnv,
    program: &mut Running,
    mut record: Command,
) -> (Profile, Finished) {
    let mut recorder =
        env.attached(record.args(["-o", "out", "-p", &program.pid.to_string()]).start());
    let truth = work(program, || {
        env.perftap("stop").ok();
        recorder.finish().succeeded();
    });
    (env.profile("out"), truth)
}

/// Lets a `split` that stands by do its work, and lets it end after `meanwhile`.
pub fn work(program: &mut Running, meanwhile: impl FnOnce()) -> Finished {
    program.send_line("");
    let figures: Vec<u64> = (0..13).map(|_| program.figure()).collect();
    meanwhile();
    let mut truth = program.finish().succeeded();
    assert_eq!(truth.stdout, "", "it has been made to say something");
    let splits = figures.chunks_exact(2).map(|it| format!("seventy {}\nthirty {}\n", it[0], it[1]));
    truth.stdout = splits.chain([format!("nap {}\n", figures[12])]).collect();
    truth
}

/// Records a workload that stands by until it ends.
pub fn record_to_end(env: &TestEnv, line: &str, options: &str) -> (Profile, Finished) {
    let mut program = env.start(line);
    let mut recorder = env.begin_recording(&format!("{options} -p {}", program.pid));
    program.send_line("");
    let truth = program.finish().succeeded();
    recorder.finish().succeeded();
    (env.profile("out"), truth)
}
