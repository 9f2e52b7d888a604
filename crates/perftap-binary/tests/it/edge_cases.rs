//! Unwinder edge cases, on small synthetic stacks.

use perftap_binary::arch::{Arch, Registers};
use perftap_binary::unwind::Ending::{Truncated, Whole};
use perftap_binary::unwind::Found::{ByFramePointer, ByTable, Interrupted};
use perftap_binary::unwind::{self, AddressSpace, Code, Ending, Found, Stack, Tables, UnwindError};

use crate::build_dir::{BuildDir, build_dir};

const SP: u64 = 0x7000;
const GENERATED: u64 = 0x9000;
const UNREADABLE: u64 = 0xa000;
/// The functions of `oddities.s`. Those that make a call start with it, in five bytes.
const ROOT: u64 = 0x1000;
const PLAIN: u64 = 0x1100;
const LOOPING_TABLE: u64 = 0x1200;
const NEEDS_RBX: u64 = 0x1300;
const ENDLESS: u64 = 0x1400;
const STANDSTILL: u64 = 0x1500;
const CALLS_NORETURN: u64 = 0x1600;

struct Space(Tables);

impl AddressSpace for Space {
    type Frame = u64;

    fn locate(&mut self, address: u64) -> Option<(u64, Code<'_>)> {
        let code = match address & !0xfff {
            ROOT => Code::Module { tables: &mut self.0, address },
            GENERATED => Code::Generated {
                linkage: perftap_binary::unwind::Linkage::FramePointer,
                offset: None,
            },
            UNREADABLE => Code::Unreadable,
            _ => return None,
        };
        Some((address, code))
    }
}

impl Space {
    fn new(build_dir: &BuildDir) -> Space {
        build_dir.run("gcc -shared -nostdlib -Wl,-Ttext=0x1000,-e,0 oddities.s -o oddities");
        Space(Tables::new(build_dir.image("oddities")))
    }

    fn walk(
        &mut self,
        found: Found,
        pc: u64,
        fp: u64,
        words: &[u64],
    ) -> (Vec<(u64, Found)>, Ending) {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let stack = Stack { start: SP, bytes: &bytes, frame_pointer_chain: &[], go: None };
        let (registers, mut frames) =
            (Registers::partial(Arch::X86_64, pc, SP, Some(fp)), Vec::new());
        let ending = unwind::resume(&registers, found, &stack, self, &mut frames);
        (frames, ending)
    }

    fn ending(&mut self, pc: u64, fp: u64, words: &[u64]) -> (usize, Ending) {
        let (frames, ending) = self.walk(Interrupted, pc, fp, words);
        (frames.len(), ending)
    }
}

#[test]
fn failed_cfi_truncates_even_if_a_frame_pointer_would_do() {
    let mut space = Space::new(&build_dir!("gcc"));
    let stack = [0, ROOT + 5];
    assert_eq!(space.ending(LOOPING_TABLE, SP, &stack), (1, Truncated(UnwindError::BadCfi)));
    assert_eq!(space.ending(NEEDS_RBX, SP, &stack), (1, Truncated(UnwindError::UnknownRegister)));
    assert_eq!(space.ending(UNREADABLE, SP, &stack), (1, Truncated(UnwindError::UnreadableFile)));
    assert_eq!(space.ending(PLAIN, SP, &stack), (1, Truncated(UnwindError::NotCode)));
    let stuck = [STANDSTILL + 5];
    assert_eq!(space.ending(PLAIN, SP, &stuck), (2, Truncated(UnwindError::BadCfi)));
}

#[test]
fn jit_code_is_unwound_by_its_frame_pointer_if_it_has_one() {
    let mut space = Space::new(&build_dir!("gcc"));
    let stack = [1, SP + 24, GENERATED + 0x21, 0, PLAIN + 5, ROOT + 5];
    let frames = vec![
        (GENERATED, Interrupted),
        (GENERATED + 0x20, ByFramePointer),
        (PLAIN + 4, ByFramePointer),
        (ROOT + 4, ByTable),
    ];
    assert_eq!(space.walk(Interrupted, GENERATED, SP + 8, &stack), (frames, Whole));

    let unsure = (1, Truncated(UnwindError::NoCfi));
    assert_eq!(space.ending(GENERATED, SP + 8, &[PLAIN + 5, 0, ROOT + 5]), unsure, "no frame");
    let pushed = [SP + 16, PLAIN + 5, 0, ROOT + 5];
    assert_eq!(space.ending(GENERATED, SP + 16, &pushed), unsure, "in the prologue");
    assert_eq!(space.ending(GENERATED, SP, &[0, ROOT + 1]), unsure, "after no call");
    assert_eq!(space.ending(GENERATED, 0, &[0, ROOT + 5]), unsure);
    assert_eq!(space.ending(GENERATED, SP, &[SP, GENERATED + 1]), (2, unsure.1), "a cycle");
}

#[test]
fn code_that_never_returns_does_not_skip_its_caller() {
    let mut space = Space::new(&build_dir!("gcc"));
    assert_eq!(space.ending(ENDLESS, SP + 8, &[1, 0, PLAIN + 5, ROOT + 5]), (3, Whole));
    let unsure = (1, Truncated(UnwindError::NoCfi));
    assert_eq!(space.ending(ENDLESS, SP + 8, &[PLAIN + 5, 0, ROOT + 5]), unsure);
    // The `ret` after the call belongs to the next function, and the top word is stale.
    assert_eq!(space.ending(CALLS_NORETURN + 1, 0, &[PLAIN + 5, ROOT + 5]), unsure);
}

#[test]
fn resuming_starts_at_a_return_address() {
    let mut space = Space::new(&build_dir!("gcc"));
    let frames = vec![(PLAIN + 4, ByFramePointer), (ROOT + 4, ByTable)];
    assert_eq!(space.walk(ByFramePointer, PLAIN + 5, 0, &[ROOT + 5]), (frames, Whole));
}

#[test]
fn registers_come_from_any_mask() {
    let (flags, sp, ip) = (1 << 9, 1 << 7, 1 << 8);
    let registers = Registers::from_perf(2, 1 | sp | ip | flags, &[1, 2, 3, 4]).unwrap();
    assert_eq!((registers.sp(), registers.pc(), registers.arch()), (2, 3, Arch::X86_64));
    let narrow = Registers::from_perf(1, sp | ip, &[0xdead_0000_0002, 3]).unwrap();
    assert_eq!((narrow.sp(), narrow.pc(), narrow.arch()), (2, 3, Arch::X86));
    assert!(Registers::from_perf(0, sp | ip, &[2, 3]).is_none());
    assert!(Registers::from_perf(2, ip, &[3]).is_none());
    assert!(Registers::from_perf(2, sp | ip, &[2]).is_none());
}
