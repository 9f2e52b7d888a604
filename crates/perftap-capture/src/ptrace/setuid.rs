//! Re-execs a setuid program whose privileges the kernel dropped because it was being sampled
//! during its exec.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use perftap_proc::{self as proc, MapsEntry, paths};

use super::memory::{Memory, decode_words};
use super::stop::StoppedThread;
use crate::{arch, denial};

const LOST_PRIVILEGES: &str = "was sampled during an exec; if the new program is setuid, it ran \
                        without its privileges this once";

/// Whether a program is setuid, setgid or has file capabilities, which the kernel ignores in a
/// traced exec.
pub fn is_privileged(program: &Path) -> bool {
    let changes_id =
        program.metadata().is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    let has_capabilities =
        rustix::fs::getxattr(program, "security.capability", &mut [0; 64]).is_ok();
    (changes_id || has_capabilities) && !denial::may_debug_all()
}

/// Makes a process at its first instruction repeat its exec after the detach, if it has lost
/// privileges.
pub(super) fn restore(
    pid: u32,
    thread: &mut StoppedThread,
    memory: Option<&Memory>,
    maps: &[MapsEntry],
) -> Result<(), &'static str> {
    if denial::may_debug_all() {
        return Ok(());
    }
    let memory = memory.ok_or(LOST_PRIVILEGES)?;
    let program = paths::exe(pid);
    let file = fs::metadata(&program).map_err(|_| LOST_PRIVILEGES)?;
    if !is_privileged(&program) {
        return Ok(());
    }
    let mut again = || {
        let (_, sp) = arch::pc_and_sp(&thread.registers);
        let word = arch::of_thread(&thread.registers).word_size();
        let (count, arguments) = (memory.words(sp, 1, word)?[0], sp + word);
        let environment = count.checked_add(1)?.checked_mul(word)?.checked_add(arguments)?;
        let path = execfn_address(pid, memory, &file, word).or_else(|| {
            // Below the continuation's frame.
            let spare = sp.checked_sub(1024)?;
            memory.write(spare, &[paths::OWN_EXE.as_bytes(), b"\0"].concat()).ok().map(|()| spare)
        })?;
        thread.inject_syscall(memory, maps, "execve", [path, arguments, environment, 0, 0, 0])
    };
    again().ok_or(LOST_PRIVILEGES)
}

/// The address of its `AT_EXECFN` path, unless that names a script or no longer resolves to the
/// program.
fn execfn_address(pid: u32, memory: &Memory, program: &fs::Metadata, word: u64) -> Option<u64> {
    let vector = decode_words(&proc::auxv(pid)?, word);
    let address = vector.as_chunks::<2>().0.iter().find(|it| it[0] == libc::AT_EXECFN)?[1];
    let text = memory.read_some(address, libc::PATH_MAX as usize);
    let path = Path::new(OsStr::from_bytes(text.split(|&byte| byte == 0).next()?));
    let found = fs::metadata(paths::resolve(pid, path)).ok()?;
    ((found.dev(), found.ino()) == (program.dev(), program.ino())).then_some(address)
}
