//! Builds the code that runs inside targets. It links to nothing, so the plain C compiler will do.

use std::path::PathBuf;
use std::{env, fs};

use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHF_ALLOC};
use object::read::elf::{FileHeader, SectionHeader};

macro_rules! constants {
    ($($(#[$doc:meta])* $name:ident = $value:expr;)*) => {
        $(pub(crate) const $name: u64 = $value;)*
        pub(crate) const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name)),*];
    };
}
include!("agent/layout.rs");
mod heap {
    use super::*;
    include!("agent/heap/layout.rs");
}

const FREESTANDING: &[&str] = &[
    "-O2",
    "-Wall",
    "-ffreestanding",
    "-nostdlib",
    "-fvisibility=hidden",
    "-fno-stack-protector",
    "-fno-jump-tables",
    "-fcf-protection=none",
    // The probes save no vector or x87 register, so nothing that they call may touch one.
    "-mgeneral-regs-only",
    "-Wl,--build-id=none",
];
const FLAT: &[&str] = &["-fPIE", "-static", "-Wl,-T,agent/flat.ld"];
const LIBRARY: &[&str] = &["-fPIC", "-shared", "-s", "-Wl,-z,noexecstack"];
const WITH_CFI: &[&str] = &["-fasynchronous-unwind-tables", "-Wl,--eh-frame-hdr"];
const WITHOUT_CFI: &[&str] = &["-fno-asynchronous-unwind-tables"];

const AGENT: &[&str] = &[
    "agent/probes.S",
    "agent/batch.c",
    "agent/hooks.c",
    "agent/rings.c",
    "agent/threads.c",
    "agent/unwind.c",
    "agent/heap/fast_paths.S",
    "agent/heap/bounds.c",
    "agent/heap/hooks.c",
    "agent/heap/interpreter.c",
    "agent/heap/stacks.c",
];

fn main() {
    println!("cargo::rerun-if-changed=agent");
    flatten(build("agent.elf", &[FLAT, WITH_CFI, AGENT]));
    flatten(build("entry.elf", &[FLAT, WITHOUT_CFI, &["agent/entry.S", "agent/join.c"]]));
    build(
        "preload.so",
        &[LIBRARY, WITHOUT_CFI, &["-Wl,-z,initfirst", "agent/preload.c", "agent/join.c"]],
    );
    build(
        "profiler.so",
        &[LIBRARY, WITH_CFI, &["agent/dotnet/profiler.c", "agent/dotnet/hooks.S"]],
    );
}

fn build(name: &str, arguments: &[&[&str]]) -> PathBuf {
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join(name);
    // Only the compiler's path is taken: flags from the environment could add calls into a runtime.
    let mut compiler = std::process::Command::new(cc::Build::new().get_compiler().path());
    compiler.args(FREESTANDING).args(arguments.concat()).arg("-o").arg(&output);
    let include = env::var_os("DEP_PERFTAP_BINARY_INCLUDE").expect("perftap-binary sets it");
    compiler.arg("-I").arg(include);
    let constants = CONSTANTS.iter().chain(heap::CONSTANTS);
    compiler.args(constants.map(|(name, value)| format!("-D{name}={value}")));
    assert!(compiler.status().is_ok_and(|status| status.success()), "{compiler:?} failed");
    output
}

/// Writes the sections as a flat memory image. It is linked as ELF first, because only then does
/// the linker generate `.eh_frame_hdr`.
fn flatten(path: PathBuf) {
    let elf = fs::read(&path).expect("the linker has written it");
    let sections = FileHeader64::<LE>::parse(&*elf).and_then(|it| it.section_headers(LE, &*elf));
    let (mut image, mut base) = (Vec::new(), None);
    for section in sections.expect("it is an ELF file") {
        if section.sh_flags(LE) & u64::from(SHF_ALLOC) != 0 && section.sh_size(LE) > 0 {
            let address = section.sh_addr(LE);
            image.resize((address - *base.get_or_insert(address)) as usize, 0);
            image.extend(section.data(LE, &*elf).expect("it is whole"));
        }
    }
    fs::write(path.with_extension("bin"), image).expect("OUT_DIR is writable");
}
