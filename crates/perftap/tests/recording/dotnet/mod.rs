//! .NET: names, lines, calls, the heap, and what is left behind in the runtime.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

use crate::support::{Run, TestEnv};

/// Skips the test unless .NET and the workload can be installed in its folder.
macro_rules! needs_dotnet {
    ($env:expr) => {
        needs!($crate::dotnet::install($env), $crate::dotnet::NEEDED)
    };
}

mod heap;
mod names;
mod service;
mod side_effects;
mod source;
mod stacks;
mod trace;

pub const NEEDED: &str = "the .NET SDK, which .ci/install-runtimes installs";

/// The command that runs the workload in a test's folder.
pub const APP: &str = "./dotnet Managed.dll";

/// Any runtime from 8 on will do, and it needs no ICU.
const CONFIGURATION: &str = r#"{"runtimeOptions": {
    "framework": {"name": "Microsoft.AspNetCore.App", "version": "8.0.0"},
    "rollForward": "LatestMajor",
    "configProperties": {"System.Globalization.Invariant": true}}}"#;

fn root() -> Option<PathBuf> {
    let usual = || Some(env::home_dir()?.join(".cache/perftap-runtimes/conda/lib/dotnet/dotnet"));
    let program = env::var_os("PERFTAP_TEST_DOTNET").map(PathBuf::from).or_else(usual)?;
    Some(program.canonicalize().ok()?.parent()?.into())
}

/// Puts the runtime and the workload where every user can read them.
pub fn install(env: &TestEnv) -> bool {
    static ASSEMBLY: OnceLock<Vec<u8>> = OnceLock::new();
    install_assembly(env, |root| {
        ASSEMBLY.get_or_init(|| compile(env, root, "Managed.cs", "")).clone()
    })
}

/// The same for another workload, which [`APP`] then runs.
pub fn install_workload(env: &TestEnv, source: &str) -> bool {
    install_with(env, source, "-debug:portable")
}

fn install_with(env: &TestEnv, source: &str, flags: &str) -> bool {
    install_assembly(env, |root| compile(env, root, source, flags))
}

fn install_assembly(env: &TestEnv, assembly: impl FnOnce(&Path) -> Vec<u8>) -> bool {
    let Some(root) = root() else { return false };
    let parts = ["dotnet", "host", "shared"].map(|part| root.join(part));
    if env.command("cp -al -t .").args(&parts).run().status != Some(0) {
        env.command("cp -a --remove-destination -t .").args(&parts).ok();
    }
    fs::write(env.path("Managed.dll"), assembly(&root)).unwrap();
    fs::write(env.path("Managed.runtimeconfig.json"), CONFIGURATION).unwrap();
    true
}

/// The compiler alone is quicker than `dotnet build`, and leaves no server behind.
fn compile(env: &TestEnv, root: &Path, source: &str, flags: &str) -> Vec<u8> {
    let version_in = |folder: &str| {
        fs::read_dir(root.join(folder)).unwrap().map(|it| it.unwrap().path()).max().unwrap()
    };
    let frameworks =
        ["NETCore", "AspNetCore"].map(|it| version_in(&format!("shared/Microsoft.{it}.App")));
    let has_lock = !frameworks[0].file_name().unwrap().to_string_lossy().starts_with("8.");
    let files =
        frameworks.iter().flat_map(|it| fs::read_dir(it).unwrap()).map(|it| it.unwrap().path());
    let assemblies = files.filter(|it| it.extension().is_some_and(|it| it == "dll"));
    env.command("env DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1")
        .args([root.join("dotnet"), version_in("sdk").join("Roslyn/bincore/csc.dll")])
        .args([
            "-nologo",
            "-optimize",
            "-unsafe",
            "-warnaserror",
            "-nowarn:649",
            "-out:Managed.dll",
        ])
        .args(flags.split_whitespace().chain(has_lock.then_some("-define:HAS_LOCK")))
        .args(assemblies.map(|it| format!("-r:{}", it.display())))
        .arg(TestEnv::workload(source))
        .ok();
    fs::read(env.path("Managed.dll")).unwrap()
}

/// Starts the workload with a temporary folder of its own, where a kill can leave its socket.
fn start(env: &TestEnv, prefix: &str) -> crate::support::Running {
    env.start(&format!("env TMPDIR={} {prefix} {APP}", env.path("").display()))
}

/// How many EventPipe sessions a process has. Each has a thread, named like that of the socket.
fn sessions(pid: u32) -> usize {
    use perftap_proc::{tasks, thread_name};
    let names = tasks(pid).into_iter().filter_map(|tid| thread_name(pid, tid));
    names.filter(|name| name == b".NET EventPipe").count() - 1
}
