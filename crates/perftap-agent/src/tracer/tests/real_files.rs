//! Invariants of any file's plan, checked on libc and on the test executable.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Arc;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection,
};
use perftap_binary::Image;
use perftap_binary::names::Names;
use perftap_proc as proc;

use crate::arch::{JUMP_LENGTH, LinkedRegion, PAGE, PatchRecord, StubSpace, decode};
use crate::layout::REGION_EH_FRAME_HDR;
use crate::trace::Selection;
use crate::tracer::plan::{Plan, PlanInput};

const BIAS: u64 = 1 << 40;
const REGION: u64 = BIAS - (64 << 20);

fn images() -> Vec<Arc<Image>> {
    let maps = proc::maps(std::process::id()).unwrap();
    let libc = maps
        .iter()
        .find(|it| it.path.to_string_lossy().contains("/libc.so"))
        .map(|it| it.path.clone());
    let paths = libc.into_iter().chain(["/proc/self/exe".into()]);
    paths.map(|path| Arc::new(Image::map(&File::open(path).unwrap()).unwrap())).collect()
}

/// For a running process in which only the memory below the file is free.
fn plan(image: &Arc<Image>, existing: BTreeMap<u64, u64>) -> Plan {
    let selection = &Selection { tiny: true, ..Selection::default() };
    let input = PlanInput { records_heap: true, ..PlanInput::for_program(image, selection, BIAS) };
    let free = std::iter::once(BIAS - (2 << 30)..REGION).collect();
    Plan::new(&input, |_| {
        Ok(StubSpace { free, existing, max_pages: 16384, ..StubSpace::default() })
    })
    .unwrap()
}

fn follow_jump(address: u64, code: &[u8]) -> Option<u64> {
    decode(code, address).next()?.destination()
}

fn linked(plan: &Plan) -> LinkedRegion<'_> {
    LinkedRegion { trampolines: &plan.trampolines, region: REGION, bias: BIAS }
}

#[test]
fn a_patch_changes_one_instruction_and_relies_on_no_other_patch() {
    for image in images() {
        let (plan, mut starts) = (plan(&image, BTreeMap::new()), BTreeSet::new());
        for extent in Names::symbols_only(image.clone()).routines().into_iter().map(|it| it.extent)
        {
            let code = decode(
                image.bytes_at(extent.start, extent.end - extent.start).unwrap_or_default(),
                extent.start,
            );
            // Padding after a jump never runs.
            let mut is_dead = false;
            starts.extend(code.filter_map(|it| {
                let is_padding = is_dead && it.is_nop_or_int3;
                is_dead = is_padding || !it.falls_through();
                (!is_padding).then_some(it.address + BIAS)
            }));
        }
        let patches: BTreeMap<u64, Vec<u8>> =
            linked(&plan).functions().flat_map(|it| it.1).collect();
        let mut punned = 0;
        for record in linked(&plan).records() {
            let (address, written) = (record.address, &patches[&record.address]);
            let end = address + written.len() as u64;
            assert!(
                starts.contains(&address) && starts.range(address + 1..end).next().is_none(),
                "{address:#x}"
            );
            assert_eq!(address / PAGE, (end - 1) / PAGE);
            let mut code =
                image.bytes_at(address - BIAS, PatchRecord::MAX_JUMP as u64).unwrap().to_vec();
            assert_eq!(&code[..written.len()], record.original());
            code[..written.len()].copy_from_slice(written);
            let jump = decode(&code, address).next().unwrap();
            assert_eq!(jump.destination(), Some(record.target));
            assert!(patches.range(address + 1..jump.end()).next().is_none(), "{address:#x}");
            punned += usize::from(record.is_punned);
        }
        let stubs: BTreeMap<u64, Vec<u8>> = linked(&plan).stubs().collect();
        assert!(punned > 100 && stubs.len() == punned, "{punned}");
        assert!(stubs.keys().zip(stubs.keys().skip(1)).all(|(a, b)| a + JUMP_LENGTH <= *b));
        assert!(
            stubs
                .iter()
                .all(|(&at, code)| (REGION..BIAS).contains(&follow_jump(at, code).unwrap()))
        );
        let no_room = plan
            .skipped
            .iter()
            .filter(|it| it.1.contains("no room for a jump at its entry"))
            .count();
        assert!(no_room * 50 < plan.sites.len(), "{no_room} of {}", plan.sites.len());
    }
}

#[test]
fn cfi_unwinds_each_jump_target_to_its_original_instruction() {
    for image in images() {
        let plan = plan(&image, BTreeMap::new());
        let bytes = linked(&plan).contents(0, 0);
        let offset =
            u64::from_le_bytes(*bytes[REGION_EH_FRAME_HDR as usize..].first_chunk().unwrap());
        let bases = BaseAddresses::default().set_eh_frame_hdr(REGION + offset);
        let header =
            EhFrameHdr::new(&bytes[offset as usize..], LittleEndian).parse(&bases, 8).unwrap();
        let start = header.eh_frame_ptr().direct().unwrap();
        let (frames, bases) = (
            EhFrame::new(&bytes[(start - REGION) as usize..], LittleEndian),
            bases.set_eh_frame(start),
        );
        let (table, mut context) = (header.table().unwrap(), UnwindContext::new());
        let stubs: BTreeMap<u64, Vec<u8>> = linked(&plan).stubs().collect();
        for PatchRecord { address, target, .. } in linked(&plan).records() {
            let after_stub = stubs.get(&target).and_then(|code| follow_jump(target, code));
            for pc in after_stub.into_iter().chain([target]) {
                let row = table
                    .unwind_info_for_address(
                        &frames,
                        &bases,
                        &mut context,
                        pc,
                        EhFrame::cie_from_offset,
                    )
                    .unwrap();
                assert_eq!(
                    row.cfa(),
                    &CfaRule::RegisterAndOffset { register: gimli::X86_64::RSP, offset: 0 }
                );
                let Some(RegisterRule::ValExpression(expression)) = row.register(gimli::X86_64::RA)
                else {
                    panic!("{pc:#x}")
                };
                let value = u64::from_le_bytes(
                    *expression.get(&frames).unwrap().0.slice().last_chunk().unwrap(),
                );
                // A trampoline that undoes the function's first instructions skips those that need
                // no undoing.
                assert!(
                    (address - 16..=address).contains(&(value - 1))
                        && (value - 1 == address || pc >= REGION)
                );
            }
        }
    }
}

#[test]
fn a_stub_is_reused_only_for_the_same_instruction() {
    let image = &images()[0];
    let stubs_of = |plan: &Plan| -> BTreeMap<u64, u64> {
        linked(plan).records().filter(|it| it.is_punned).map(|it| (it.target, it.address)).collect()
    };
    let first = stubs_of(&plan(image, BTreeMap::new()));
    let again = stubs_of(&plan(image, first.clone()));
    assert!(again.iter().filter(|it| first.get(it.0) != Some(it.1)).count() * 100 < first.len());
    let others = stubs_of(&plan(image, first.keys().map(|&stub| (stub, 1)).collect()));
    assert!(
        others.len() > 100 && others.keys().all(|&it| first.range(it - 4..it + 5).next().is_none())
    );
}
