//! Child processes that `std::process` cannot make: one held before its exec, and a daemon.
//!
//! Both run Rust code between `fork` and `exec` or `exit`, so they must be made while the caller
//! has one thread. That is checked.

use std::ffi::{CStr, CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{PTracer, Pid, WaitOptions, set_ptracer, waitpid};

use crate::inherited;

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// What a child is to exec. `std::process::Command` would sort the environment and reset SIGPIPE.
#[derive(Default)]
pub struct Program {
    /// Its file.
    pub path: PathBuf,
    /// Its `argv`, from the program's name on.
    pub arguments: Vec<OsString>,
    /// Variables to set. The rest of the environment is passed on as it is, in its order.
    pub variables: Vec<(OsString, OsString)>,
}

impl Program {
    /// Returns only if the exec fails. The caller must have no other thread.
    fn exec(&self) -> io::Result<std::convert::Infallible> {
        let pointers = |strings: &[CString]| -> Vec<*const c_char> {
            strings.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let arguments = self.arguments.iter().map(|it| CString::new(it.as_bytes()));
        let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
        let (path, environment) =
            (CString::new(self.path.as_os_str().as_bytes())?, self.environment()?);
        inherited::restore();
        // SAFETY: the strings outlive the call, and each list ends in a null pointer.
        unsafe {
            // Unlike `execve`, it has the shell run a script without a `#!` line.
            libc::execvpe(
                path.as_ptr(),
                pointers(&arguments).as_ptr(),
                pointers(&environment).as_ptr(),
            )
        };
        Err(io::Error::last_os_error())
    }

    fn environment(&self) -> io::Result<Vec<CString>> {
        // SAFETY: `environ` is a list of strings that ends in a null pointer, and no other thread
        // can change it.
        let mut entries: Vec<CString> = unsafe {
            let pointers = (0..).map(|index| *environ.add(index)).take_while(|it| !it.is_null());
            pointers.map(|it| CStr::from_ptr(it).to_owned()).collect()
        };
        for (name, value) in &self.variables {
            let prefix = [name.as_bytes(), b"="].concat();
            let entry = CString::new([&prefix, value.as_bytes()].concat())?;
            match entries.iter_mut().find(|it| it.as_bytes().starts_with(&prefix)) {
                Some(old) => *old = entry,
                None => entries.push(entry),
            }
        }
        Ok(entries)
    }
}

/// The user that a child is to run as.
pub struct Credentials {
    /// Its user id.
    pub uid: u32,
    /// Its primary group.
    pub gid: u32,
    /// All its groups.
    pub groups: Vec<u32>,
}

/// A child that blocks on a pipe just before its exec. No stop signal is used, so a shell never
/// sees it as stopped. If it is dropped, or we die, the program is not run.
pub struct HeldChild {
    pid: Pid,
    go: Option<PipeWriter>,
    failure: PipeReader,
}

impl HeldChild {
    /// Forks. The program gets the caller's limits as they are now, and the signal dispositions,
    /// signal mask and descriptors that the caller was started with.
    pub fn new(program: &Program, credentials: Option<Credentials>) -> io::Result<Self> {
        let ((mut wait, go), (failure, mut report)) = (io::pipe()?, io::pipe()?);
        if let Some(pid) = fork()? {
            // If our parent left SIGCHLD ignored, the kernel would throw the exit status away.
            // SAFETY: the default disposition runs no code of ours.
            unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
            return Ok(Self { pid, go: Some(go), failure });
        }
        drop((go, failure));
        // Each word is a pid for `PR_SET_PTRACER`; 0 means exec now.
        let mut word = [0; 4];
        while wait.read_exact(&mut word).is_ok() {
            if let Some(tracer) = Pid::from_raw(i32::from_ne_bytes(word)) {
                // It fails only where there is no Yama.
                set_ptracer(PTracer::ProcessID(tracer)).ok();
                report.write_all(&[0]).ok();
                continue;
            }
            let Err(error) =
                credentials.map_or(Ok(()), set_credentials).and_then(|()| program.exec());
            report.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes()).ok();
            break;
        }
        exit_immediately(127)
    }

    /// The child's pid.
    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// Lets a process that is not the child's ancestor trace it, as Yama otherwise forbids.
    pub fn allow_ptracer(&self, tracer: Pid) -> io::Result<()> {
        let mut go = self.go.as_ref().ok_or(io::ErrorKind::NotFound)?;
        go.write_all(&tracer.as_raw_pid().to_ne_bytes())?;
        (&self.failure).read_exact(&mut [0])
    }

    /// Lets the child exec, and returns once that has succeeded or failed.
    pub fn release(mut self) -> io::Result<()> {
        let mut go = self.go.take().ok_or(io::ErrorKind::NotFound)?;
        go.write_all(&[0; 4])?;
        let mut number = [0; 4];
        match self.failure.read_exact(&mut number) {
            Ok(()) => Err(io::Error::from_raw_os_error(i32::from_ne_bytes(number))),
            Err(_) => Ok(()),
        }
    }
}

impl Drop for HeldChild {
    fn drop(&mut self) {
        if self.go.take().is_some() {
            waitpid(Some(self.pid), WaitOptions::empty()).ok();
        }
    }
}

fn set_credentials(Credentials { uid, gid, groups }: Credentials) -> io::Result<()> {
    // SAFETY: `groups` is valid for its length.
    let failed = unsafe {
        libc::setgroups(groups.len(), groups.as_ptr()) != 0
            || libc::setgid(gid) != 0
            || libc::setuid(uid) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Runs `body` in a daemon, detached from the terminal and the parent, which exits with its result.
///
/// Of the caller's descriptors it keeps only the standard streams, so `body` must not use others
/// that were opened before. What it writes to its argument can be read from the pipe that is
/// returned.
pub fn daemon(body: impl FnOnce(PipeWriter) -> i32) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    if let Some(middle) = fork()? {
        waitpid(Some(middle), WaitOptions::empty()).ok();
        return Ok(reader);
    }
    // The second fork makes sure that the daemon can never acquire a terminal again.
    if rustix::process::setsid().is_err() || !matches!(fork(), Ok(None)) {
        exit_immediately(0);
    }
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&it| it > 2 && it != writer.as_raw_fd()) {
        // SAFETY: the owners of these descriptors are in frames that this process never returns to.
        unsafe { libc::close(descriptor) };
    }
    let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| body(writer)));
    exit_immediately(status.unwrap_or(101))
}

const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The child's pid in the parent, and `None` in the child.
pub fn fork() -> io::Result<Option<Pid>> {
    // A thread that has been joined may not have finished exiting.
    let deadline = Instant::now() + THREAD_EXIT_TIMEOUT;
    while std::fs::read_dir("/proc/self/task")?.count() > 1 {
        if Instant::now() > deadline {
            return Err(io::Error::other("cannot fork once other threads run"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: with one thread, no lock can be held by a thread that the child lacks.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn exit_immediately(status: i32) -> ! {
    // SAFETY: it only skips the exit handlers, which belong to the parent.
    unsafe { libc::_exit(status) }
}
