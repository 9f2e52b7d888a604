//! Starts a program so that a session sees it from its first instruction.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use anyhow::{Context, Result, ensure};
use perftap_runtimes::{are_native_libraries, dotnet, launch_setup};
use perftap_session::control::{Peer, Reply, Request, Target};
use perftap_session::{Mode, RecordOptions};
use perftap_sys::spawn::{Credentials, HeldChild, Program};
use perftap_sys::users;
use rustix::fs::{Access, access};

use super::plan::{self, LaunchOptions};

/// A child that waits just before its exec, with the caller's folder, environment and streams.
pub struct Launch {
    child: HeldChild,
    program: PathBuf,
    set_up: Vec<String>,
}

/// The command does not exist or cannot be executed.
#[derive(Debug)]
pub struct CannotRun {
    command: PathBuf,
    error: io::Error,
}

impl CannotRun {
    /// The status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let remedy = match self.error.kind() {
            io::ErrorKind::NotFound if self.command.exists() => {
                "its interpreter is missing; check its first line"
            }
            io::ErrorKind::NotFound => "check its name, or attach to a running program with -p",
            _ => "check that it is a program which this user may execute",
        };
        write!(out, "cannot run {}: {}; {remedy}", self.command.display(), self.error)
    }
}

impl std::error::Error for CannotRun {}

impl Launch {
    /// Like [`Self::prepare`], for a running session whose options are to get these `changes`.
    pub fn prepare_for(
        session: &Peer,
        options: &LaunchOptions,
        changes: &RecordOptions,
    ) -> Result<Option<Self>> {
        let mut current = RecordOptions::default();
        if !options.command.is_empty()
            && let Reply::Status(status) = session.send(&Request::Status)?
        {
            let has_agent = matches!(status.mode, Mode::Trace | Mode::Memory);
            (current.mode, current.with_cpu) = (Some(status.mode), has_agent && status.has_sampler);
        }
        Self::prepare(options, &current.with(changes.clone()))
    }

    /// Forks the child, if there is a command. Call it before starting threads or blocking signals.
    pub fn prepare(options: &LaunchOptions, recorded: &RecordOptions) -> Result<Option<Self>> {
        let Some((name, arguments)) = options.command.split_first() else {
            ensure!(options.user.is_none(), "--as needs a command to run; give one after --");
            return Ok(None);
        };
        perftap_proc::check_mount()?;
        let program =
            find_program(name).map_err(|error| CannotRun { command: name.into(), error })?;
        let mut variables = perftap_capture::api::launch_environment();
        // A shell sets this variable to the path of the command that it runs.
        if env::var_os("_").is_some_and(|path| is_own_executable(path.as_ref())) {
            variables.push(("_".into(), program.clone().into()));
        }
        let is_native = are_native_libraries(&recorded.functions.include);
        if recorded.mode == Some(Mode::Trace) && !is_native && dotnet::is_host(&program) {
            variables.extend(crate::environment::dotnet_variables()?);
        }
        let mut credentials = None;
        let us = rustix::process::geteuid();
        if let Some(user) = options.user.as_deref().map(plan::user).transpose()?
            && user.uid != us.as_raw()
        {
            ensure!(us.is_root(), "--as needs root; run the same command with `sudo`");
            variables.push(("HOME".into(), user.home.clone().into()));
            variables.extend(["USER", "LOGNAME"].map(|it| (it.into(), user.name.clone().into())));
            credentials =
                Some(Credentials { uid: user.uid, gid: user.gid, groups: users::groups(&user) });
        }
        let purpose = recorded.recording_kind();
        let [may_write_tmp, may_write_here] =
            ["/tmp", "."].map(|it| may_write(it.as_ref(), credentials.as_ref()));
        let set_up = |purpose| {
            let (program, environment) = (&*program, &|name: &str| env::var_os(name));
            launch_setup(&perftap_runtimes::Launch {
                purpose,
                program,
                may_write_tmp,
                may_write_here,
                environment,
            })
        };
        let setup = purpose.filter(|_| options.runtime_setup).map(set_up).unwrap_or_default();
        variables.extend(setup.variables.into_iter().map(|(name, value)| (name.into(), value)));
        let ours = setup.arguments.into_iter().map(Into::into);
        let arguments = [name.clone()].into_iter().chain(ours).chain(arguments.to_vec()).collect();
        let child =
            HeldChild::new(&Program { path: program.clone(), arguments, variables }, credentials)
                .context("cannot start a process")?;
        let set_up = setup.writers.into_iter().map(String::from).collect();
        Ok(Some(Self { child, program: std::path::absolute(program)?, set_up }))
    }

    /// The child's pid.
    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    /// What the session is to attach to.
    pub fn target(&self) -> Target {
        Target::Launching {
            pid: self.pid(),
            program: self.program.clone().into(),
            set_up: self.set_up.clone(),
        }
    }

    /// Lets a background session ptrace the program, which is not its descendant.
    pub fn allow_ptrace(&self, session: &Peer) -> io::Result<()> {
        session.pid().map_or(Ok(()), |pid| self.child.allow_ptracer(pid))
    }

    /// Lets the program run.
    pub fn release(self) -> Result<(), CannotRun> {
        self.child.release().map_err(|error| CannotRun { command: self.program, error })
    }
}

fn is_own_executable(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(path) == identity(perftap_proc::paths::OWN_EXE.as_ref())
}

/// Whether both we and the user that the program will run as may create files in a folder.
fn may_write(folder: &Path, credentials: Option<&Credentials>) -> bool {
    let is_writable_by = |credentials: &Credentials| {
        let Ok(folder) = folder.metadata() else { return false };
        let shift = match () {
            () if folder.uid() == credentials.uid => 6,
            () if folder.gid() == credentials.gid || credentials.groups.contains(&folder.gid()) => {
                3
            }
            () => 0,
        };
        folder.mode() >> shift & 0o3 == 0o3
    };
    access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok()
        && credentials.is_none_or(is_writable_by)
}

/// Searches `PATH`. This is not left to `execvp`, so that a mistyped command fails before any file
/// is written.
fn find_program(name: &OsStr) -> io::Result<PathBuf> {
    let check = |path: &Path| {
        access(path, Access::EXEC_OK)?;
        if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(path.to_owned()) }
    };
    if name.as_bytes().contains(&b'/') {
        return check(Path::new(name));
    }
    let folders = env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
    let found = env::split_paths(&folders)
        .find_map(|folder| check(&Path::new(".").join(folder).join(name)).ok());
    found.ok_or(io::Error::new(io::ErrorKind::NotFound, "command not found"))
}
