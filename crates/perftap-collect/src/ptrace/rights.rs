//! Gives a setuid program the rights that the kernel withheld, because a sample met its exec.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use perftap_sys::ptrace::Registers;

use super::memory::{Memory, decode_words};
use super::restart::StoppedThread;
use crate::proc::MapsEntry;
use crate::{arch, denial};

const DEPRIVED: &str = "was sampled in the midst of an exec; if the new program is setuid, it ran \
                        without its rights this once";

/// Whether a program has rights of its own, which the kernel withholds if we watch its exec.
pub fn is_privileged(program: &Path) -> bool {
    let changes_id =
        program.metadata().is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0);
    let has_capabilities =
        rustix::fs::getxattr(program, "security.capability", &mut [0; 64]).is_ok();
    (changes_id || has_capabilities) && !denial::may_debug_all()
}

/// The registers with which a process that is at its first instruction runs its exec again,
/// once it is released; `None` if it has lost nothing.
pub(super) fn restore(
    pid: u32,
    registers: &Registers,
    memory: Option<&Memory>,
    maps: &[MapsEntry],
) -> Result<Option<Registers>, &'static str> {
    if denial::may_debug_all() {
        return Ok(None);
    }
    let memory = memory.ok_or(DEPRIVED)?;
    let program = format!("/proc/{pid}/exe");
    let file = fs::metadata(&program).map_err(|_| DEPRIVED)?;
    if !is_privileged(program.as_ref()) {
        return Ok(None);
    }
    let again = || {
        let (_, sp) = arch::position(registers);
        let word = arch::word_size(registers);
        let (count, arguments) = (memory.words(sp, 1, word)?[0], sp + word);
        let environment = count.checked_add(1)?.checked_mul(word)?.checked_add(arguments)?;
        let path = path_as_run(pid, memory, &file, word).or_else(|| {
            // Below the continuation's frame.
            let spare = sp.checked_sub(1024)?;
            memory.write(spare, b"/proc/self/exe\0").ok().map(|()| spare)
        })?;
        let thread = StoppedThread { tid: pid, memory, maps };
        thread.make_call(registers, "execve", [path, arguments, environment, 0, 0, 0])
    };
    again().map(Some).ok_or(DEPRIVED)
}

/// The address of the path that it was run by, unless that is a script's or leads nowhere now.
fn path_as_run(pid: u32, memory: &Memory, program: &fs::Metadata, word: u64) -> Option<u64> {
    let vector = decode_words(&fs::read(format!("/proc/{pid}/auxv")).ok()?, word);
    let address = vector.as_chunks::<2>().0.iter().find(|it| it[0] == libc::AT_EXECFN)?[1];
    let text = memory.read_some(address, libc::PATH_MAX as usize);
    let path = Path::new(OsStr::from_bytes(text.split(|&byte| byte == 0).next()?));
    let (start, path) = path.strip_prefix("/").map_or(("cwd", path), |path| ("root", path));
    let found = fs::metadata(Path::new(&format!("/proc/{pid}/{start}")).join(path)).ok()?;
    ((found.dev(), found.ino()) == (program.dev(), program.ino())).then_some(address)
}
