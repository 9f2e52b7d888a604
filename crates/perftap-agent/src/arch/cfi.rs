//! Writes the DWARF CFI of trampolines and stubs, as `.eh_frame_hdr` and `.eh_frame`.
//!
//! Each is described as a separate frame whose caller is the original instruction. Unwinding then
//! continues with the function's own CFI and exception tables, which need not be copied.

const DW_EH_PE_UDATA4: u8 = 0x03;
const DW_EH_PE_PCREL_SDATA4: u8 = 0x1b;
const DW_EH_PE_DATAREL_SDATA4: u8 = 0x3b;
const DW_CFA_ADVANCE_LOC: u8 = 0x40;
const DW_CFA_DEF_CFA: u8 = 0x0c;
const DW_CFA_DEF_CFA_OFFSET: u8 = 0x0e;
const DW_CFA_VAL_EXPRESSION: u8 = 0x16;
const DW_OP_CONST8U: u8 = 0x0e;
const RSP: u8 = 7;
const RETURN_ADDRESS: u8 = 16;

const HEADER_SIZE: usize = 12;

/// From `offset` on, the code corresponds to the instruction at `address`, and CFA = rsp + `depth`.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct CfiRow {
    pub offset: u32,
    pub depth: u8,
    pub address: u64,
}

pub(super) struct EhFrameWriter {
    /// The address of the header, which the entries follow.
    address: u64,
    bytes: Vec<u8>,
    cie: usize,
    /// The offsets from the header to each code range, and to its FDE.
    index: Vec<[i32; 2]>,
}

impl EhFrameWriter {
    /// `count` is the number of FDEs that will be added.
    pub fn new(address: u64, count: usize) -> Self {
        let cie = HEADER_SIZE + 8 * count;
        let mut table =
            Self { address, bytes: vec![0; cie], cie, index: Vec::with_capacity(count) };
        // The CIE: id, version, augmentation, code and data alignment factors (1 and -8), and so
        // on.
        table.bytes.extend([0, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, RETURN_ADDRESS]);
        table.bytes.extend([1, DW_EH_PE_PCREL_SDATA4, DW_CFA_DEF_CFA, RSP, 0]);
        table.close_entry(cie);
        table
    }

    /// Adds an FDE. The first row describes `start`, and `bias` is added to each row's address.
    pub fn add(&mut self, start: u64, size: u32, rows: &[CfiRow], bias: u64) {
        let (fde, distance) = (self.bytes.len(), start.wrapping_sub(self.address) as i32);
        self.index.push([distance, fde as i32]);
        let fields =
            [0, (fde + 4 - self.cie) as u32, distance.wrapping_sub(fde as i32 + 8) as u32, size];
        self.bytes.extend(fields.map(u32::to_le_bytes).as_flattened());
        self.bytes.push(0);
        let mut last = CfiRow { depth: 0, address: u64::MAX, ..rows[0] };
        for &row in rows {
            let mut advance = row.offset - last.offset;
            while advance > 0 {
                self.bytes.push(DW_CFA_ADVANCE_LOC | advance.min(0x3f) as u8);
                advance -= advance.min(0x3f);
            }
            match row.depth {
                depth if depth == last.depth => {}
                depth @ ..0x80 => self.bytes.extend([DW_CFA_DEF_CFA_OFFSET, depth]),
                depth => self.bytes.extend([DW_CFA_DEF_CFA_OFFSET, depth, 1]),
            }
            if row.address != last.address {
                // Unwinders look up the return address minus 1, so add 1.
                self.bytes.extend([DW_CFA_VAL_EXPRESSION, RETURN_ADDRESS, 9, DW_OP_CONST8U]);
                self.bytes.extend(row.address.wrapping_add(bias).wrapping_add(1).to_le_bytes());
            }
            last = row;
        }
        self.close_entry(fde);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.index.sort_unstable();
        let mut header = vec![1, DW_EH_PE_PCREL_SDATA4, DW_EH_PE_UDATA4, DW_EH_PE_DATAREL_SDATA4];
        let words =
            [self.cie as i32 - 4, self.index.len() as i32].into_iter().chain(self.index.concat());
        header.extend(words.flat_map(i32::to_le_bytes));
        self.bytes[..header.len()].copy_from_slice(&header);
        self.bytes.extend([0; 4]);
        self.bytes
    }

    /// Pads the entry that starts at an offset, and fills in its length.
    fn close_entry(&mut self, start: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..][..4].copy_from_slice(&length.to_le_bytes());
    }
}
