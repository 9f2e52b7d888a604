//! Reads the frame size of a tier-0 method from its prologue:
//!
//! ```text
//! push rbp; sub rsp, 0x70; lea rbp, [rsp+0x70]
//! ```

const MAX_METHOD_SIZE: u64 = 256 << 10;
const MAX_LEA_SIZE: usize = 8;

/// How far above its stack pointer the method with this return address keeps its frame pointer.
///
/// The method's start may not be known yet, so this takes the nearest prologue before the address.
pub(super) fn frame_pointer_offset(
    return_address: u64,
    read: impl Fn(u64, &mut [u8]) -> usize,
) -> Option<u32> {
    let page_size = perftap_sys::page_size();
    let mut buffer = vec![0; page_size as usize + MAX_LEA_SIZE];
    (0..MAX_METHOD_SIZE / page_size)
        .map_while(|back| {
            let page = (return_address / page_size).checked_sub(back)? * page_size;
            let code = &mut buffer
                [..(return_address - page).min(page_size + MAX_LEA_SIZE as u64) as usize];
            (read(page, code) == code.len())
                .then(|| (0..code.len()).rev().find_map(|at| lea_displacement(&code[at..])))
        })
        .find_map(|offset| offset)
}

/// The `N` of `lea rbp, [rsp+N]`.
fn lea_displacement(code: &[u8]) -> Option<u32> {
    match *code {
        [0x48, 0x8d, 0x6c, 0x24, short, ..] => Some(short.into()),
        [0x48, 0x8d, 0xac, 0x24, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
        _ => None,
    }
}
