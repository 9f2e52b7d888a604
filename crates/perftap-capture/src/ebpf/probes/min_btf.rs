//! Reduces the kernel's BTF to the types that CO-RE relocations need, as `bpftool gen min_core_btf`
//! does, and to the ids of attach targets.
//!
//! aya allocates memory for each type that it parses, and searches all of them once for each struct
//! that the programs read. That would double a session's start-up time. The format is in the
//! kernel's `Documentation/bpf/btf.rst`.

use std::ffi::CStr;

use aya_obj::btf::BtfKind::{self, *};
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::IntoBytes;

type Word = [u8; 4];

pub(super) struct RawBtf<'a> {
    /// By type id minus one. Each starts with the words `name_off`, `info`, and `size` or `type`.
    types: Vec<(BtfKind, &'a [Word])>,
    strings: &'a [u8],
}

/// The `target` structs that `object` also names, with the types that they contain. Pointers become
/// `void *`, since a field relocation never follows one.
pub(super) fn minimize(target: &RawBtf, object: &RawBtf) -> Option<Vec<u8>> {
    // `inode___until_6_6` is a flavor of `inode`.
    let wanted: FxHashSet<&str> =
        object.named_structs().filter_map(|(_, name)| name.split("___").next()).collect();
    let mut old_ids: Vec<u32> =
        target.named_structs().filter(|it| wanted.contains(it.1)).map(|it| it.0).collect();
    let mut new_ids: FxHashMap<u32, u32> = old_ids.iter().copied().zip(1..).collect();
    new_ids.insert(0, 0);

    let (mut types, mut copied) = (Vec::new(), 0);
    while let Some(&id) = old_ids.get(copied) {
        let (kind, words) = *target.types.get(id as usize - 1)?;
        for (index, &word) in words.iter().enumerate() {
            let word = u32::from_ne_bytes(word);
            let is_type_id = match kind {
                Ptr | Typedef | Const | Volatile | Restrict | TypeTag => index == 2,
                Array => index == 3 || index == 4,
                Struct | Union => index > 2 && index % 3 == 1,
                _ => false,
            };
            types.push(match is_type_id {
                true if kind == Ptr => 0,
                true => *new_ids.entry(word).or_insert_with(|| {
                    old_ids.push(word);
                    old_ids.len() as u32
                }),
                false => word,
            });
        }
        copied += 1;
    }
    Some(encode(&types, target.strings))
}

/// The typedefs of tracepoints and the functions of iterators, each with its id in `target`. Every
/// other type becomes `void *`.
pub(super) fn attach_targets(target: &RawBtf) -> Vec<u8> {
    let (mut types, mut strings) = (Vec::new(), vec![0]);
    for (index, &(kind, words)) in target.types.iter().enumerate() {
        let prefix = match kind {
            Typedef => "btf_trace_",
            Func => "bpf_iter_",
            _ => continue,
        };
        if let Some(name) = target.name(words).filter(|name| name.starts_with(prefix)) {
            types.resize(index, [0, (Ptr as u32) << 24, 0]);
            types.push([strings.len() as u32, (kind as u32) << 24, 0]);
            strings.extend(name.bytes().chain([0]));
        }
    }
    encode(types.as_flattened(), &strings)
}

fn encode(types: &[u32], strings: &[u8]) -> Vec<u8> {
    const MAGIC_AND_VERSION: u32 = 0x1_eb9f;
    let (type_len, str_len) = (types.as_bytes().len() as u32, strings.len() as u32);
    let header = [MAGIC_AND_VERSION, 24, 0, type_len, type_len, str_len];
    [header.as_bytes(), types.as_bytes(), strings].concat()
}

impl<'a> RawBtf<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header: &[Word; 6] = bytes.as_chunks().0.first_chunk()?;
        let [_, hdr_len, type_off, type_len, str_off, str_len] =
            header.map(|word| u32::from_ne_bytes(word) as usize);
        let section = |offset, length| bytes.get(hdr_len + offset..)?.get(..length);
        let (mut rest, mut types): (&[Word], _) =
            (section(type_off, type_len)?.as_chunks().0, Vec::new());
        while let Some(&info) = rest.get(1) {
            let info = u32::from_ne_bytes(info);
            let (kind, vlen) = (BtfKind::try_from(info >> 24 & 0x7f).ok()?, info & 0xff_ffff);
            let extra_words = match kind {
                Int | Var | DeclTag => 1,
                Array => 3,
                Enum | FuncProto => 2 * vlen,
                Struct | Union | DataSec | Enum64 => 3 * vlen,
                _ => 0,
            };
            let words;
            (words, rest) = rest.split_at_checked(3 + extra_words as usize)?;
            types.push((kind, words));
        }
        Some(Self { types, strings: section(str_off, str_len)? })
    }

    /// The ids and names of its structs and unions, and of typedefs, which name anonymous ones.
    fn named_structs(&self) -> impl Iterator<Item = (u32, &'a str)> {
        let all = (1..).zip(&self.types);
        all.filter(|(_, it)| matches!(it.0, Struct | Union | Typedef))
            .filter_map(|(id, it)| Some((id, self.name(it.1)?)))
    }

    fn name(&self, words: &[Word]) -> Option<&'a str> {
        let name = self.strings.get(u32::from_ne_bytes(words[0]) as usize..)?;
        CStr::from_bytes_until_nul(name).ok()?.to_str().ok().filter(|name| !name.is_empty())
    }
}
