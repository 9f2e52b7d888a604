//! What a test can see of a target from outside.

use std::fs::File;
use std::os::unix::fs::FileExt;

use perftap_proc as proc;
use perftap_proc::Status;
use perftap_proc::files::AGENT_CODE_PATH;

/// Whether a process's executable mappings match their files.
pub fn is_unpatched(pid: u32) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let is_code = |it: &&proc::MapsEntry| {
        it.executable && it.inode != 0 && it.path.as_os_str() != AGENT_CODE_PATH
    };
    proc::maps(pid).unwrap().iter().filter(is_code).all(|it| {
        let mut code = vec![0; (it.end - it.start) as usize];
        memory.read_exact_at(&mut code, it.start).unwrap();
        let mut original = vec![0; code.len()];
        let length = File::open(&it.path).unwrap().read_at(&mut original, it.offset).unwrap();
        code[..length] == original[..length]
    })
}

/// A size in its `status` file, such as `VmSize`.
pub fn status_bytes(pid: u32, key: &str) -> u64 {
    Status::read(pid).unwrap().bytes(key).unwrap()
}
