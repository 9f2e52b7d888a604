//! A temporary directory in which fixtures are built and inspected.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use perftap_binary::Image;
use perftap_binary::names::{Call, Location, Names, Search};

/// The constant in the instruction that the fixtures mark.
pub const MARKER: u32 = 0x5eed_1234;

pub struct BuildDir(tempfile::TempDir);

/// A folder with a copy of the fixtures, or a skipped test if one of the tools is missing.
macro_rules! build_dir {
    ($($tool:literal),*) => {
        match $crate::build_dir::BuildDir::with_tools(&[$($tool),*]) {
            Some(build_dir) => build_dir,
            None => return,
        }
    };
}
pub(crate) use build_dir;

impl BuildDir {
    pub fn with_tools(tools: &[&str]) -> Option<BuildDir> {
        let folders: Vec<_> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
        let is_missing = |tool: &&&str| !folders.iter().any(|folder| folder.join(tool).exists());
        if let Some(tool) = tools.iter().find(is_missing) {
            assert!(std::env::var_os("CI").is_none(), "{tool} is not installed");
            // Bypasses the harness's output capture, so that it is seen.
            let notice = format!("SKIPPED: {tool} is not installed\n");
            std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
            return None;
        }
        let build_dir = BuildDir(tempfile::tempdir().unwrap());
        build_dir.run(concat!("cp '", env!("CARGO_MANIFEST_DIR"), "'/tests/fixtures/* ."));
        Some(build_dir)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs a shell script and returns its output.
    pub fn run(&self, script: &str) -> Vec<u8> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        shell.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go"));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    pub fn image(&self, name: &str) -> Arc<Image> {
        map(&self.path(name))
    }

    pub fn names(&self, name: &str, search: &Search) -> Names {
        Names::with_debug_info(
            self.image(name),
            &Location { path: self.path(name), root: None },
            search,
        )
    }

    /// The addresses of the instructions that hold a constant.
    pub fn marks(&self, name: &str, marker: u32) -> Vec<u64> {
        let (bytes, image) = (self.read(name), self.image(name));
        let offsets = (0..).zip(bytes.windows(4)).filter(|(_, word)| *word == marker.to_le_bytes());
        offsets.filter_map(|(offset, _)| image.address_of_offset(offset)).collect()
    }

    /// The longest chain of calls at a marked instruction.
    pub fn marked_calls(&self, name: &str, names: &mut Names) -> Vec<Call> {
        let chains = self.marks(name, MARKER).into_iter().map(|address| names.lookup(address));
        chains.max_by_key(Vec::len).unwrap()
    }

    /// A search of these subdirectories, and of no server.
    pub fn search(&self, folders: &[&str]) -> Search {
        Search::with_environment(folders.iter().map(|name| self.path(name)).collect(), |_| None)
    }
}

pub fn map(path: &Path) -> Arc<Image> {
    Arc::new(Image::map(&File::open(path).unwrap()).unwrap())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Each call as `name defined-line running-line`.
pub fn outline(calls: &[Call]) -> Vec<String> {
    let outline = calls.iter().map(|call| {
        let [defined, at] = [&call.defined, &call.at].map(|at| at.as_ref().map_or(0, |at| at.line));
        format!("{} {defined} {at}", call.name.as_deref().unwrap_or("?"))
    });
    outline.collect()
}

/// The inline chain at the marker in `inlines.cpp`.
pub const CPP_CHAIN: [&str; 3] = [
    "shapes::outer(int) 14 15",
    "shapes::(anonymous namespace)::middle(int) 10 11",
    "shapes::Box<int>::inner(int) 4 5",
];

/// An ELF file as it looks when copied from memory: without section headers.
pub fn without_sections(mut file: Vec<u8>) -> Arc<Image> {
    file[0x28..0x30].copy_from_slice(&u64::MAX.to_le_bytes());
    Arc::new(Image::from_bytes(file).unwrap())
}
