//! Infers what an allocator function does from its symbol name.
//!
//! A detour forwards the six argument registers but no stack arguments. So a function gets none if
//! any part of its name is unknown, or if it has more arguments.

use crate::layout::*;

const NONE: u8 = NO_ARGUMENT as u8;

/// A role, then the argument indices of the size, its multiplier, and the block to free.
pub(crate) type Signature = [u8; 4];

pub(super) const fn allocates(size: u8) -> Signature {
    allocates_array(size, NONE)
}

const fn allocates_array(count: u8, size: u8) -> Signature {
    [ROLE_ALLOCATE as u8, count, size, NONE]
}

pub(super) const fn reallocates(block: u8, size: u8, factor: u8) -> Signature {
    [ROLE_REALLOCATE as u8, size, factor, block]
}

pub(super) const FREES: Signature = [ROLE_FREE as u8, NONE, NONE, 0];
const DUPLICATES: Signature = [ROLE_DUPLICATE as u8, NONE, NONE, NONE];

/// What allocators put before the C library's names: tcmalloc, snmalloc, rpmalloc, dlmalloc,
/// oneTBB, and the sanitizers before and since LLVM 17.
const PREFIXES: [&str; 8] =
    ["", "tc_", "sn_", "rp", "dl", "scalable_", "__interceptor_", "___interceptor_"];

/// `jemalloc_prefixes` are the symbol prefixes that this file's jemalloc was configured with.
pub(super) fn signature_of(symbol: &str, jemalloc_prefixes: &[&str]) -> Option<Signature> {
    let mut prefixes = PREFIXES.iter().chain(jemalloc_prefixes);
    prefixes
        .find_map(|prefix| standard(symbol.strip_prefix(prefix)?))
        .or_else(|| mimalloc(symbol.strip_prefix("mi_")?))
        .or_else(|| rpmalloc_heap(symbol.strip_prefix("rpmalloc_heap_")?))
        .or_else(|| tcmalloc_internal(symbol.strip_prefix("TCMallocInternal")?))
        .or_else(|| other(symbol))
}

/// The C library's functions, and jemalloc's own, which tcmalloc and snmalloc have too.
fn standard(name: &str) -> Option<Signature> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => allocates(0),
        "calloc" => allocates_array(0, 1),
        "memalign" | "aligned_alloc" | "__libc_memalign" => allocates(1),
        "posix_memalign" => [ROLE_ALLOCATE_INTO as u8, 2, NONE, NONE],
        "realloc" | "reallocf" | "rallocx" => reallocates(0, 1, NONE),
        "reallocarray" => reallocates(0, 1, 2),
        "xallocx" => [ROLE_RESIZE as u8, 1, NONE, 0],
        "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => FREES,
        _ => return None,
    })
}

fn other(symbol: &str) -> Option<Signature> {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|it| symbol.starts_with(it));
    Some(match symbol {
        "mmap" | "mmap64" => [ROLE_MAP as u8, 1, NONE, NONE],
        "munmap" => [ROLE_UNMAP as u8, NONE, NONE, NONE],
        "mremap" => [ROLE_REMAP as u8, 2, NONE, NONE],
        // AddressSanitizer's `strdup` bypasses its `malloc`.
        "__interceptor_strdup" | "__interceptor___strdup" => DUPLICATES,
        "___interceptor_strdup" | "___interceptor___strdup" => DUPLICATES,
        "scalable_aligned_malloc" | "tc_malloc_skip_new_handler" | "rpzalloc" => allocates(0),
        "rpaligned_zalloc" | "sn_rust_alloc" | "sn_rust_alloc_zeroed" => allocates(1),
        "rpaligned_calloc" => allocates_array(1, 2),
        "scalable_aligned_realloc" => reallocates(0, 1, NONE),
        "__TBB_malloc_safer_realloc" | "__TBB_malloc_safer_aligned_realloc" => {
            reallocates(0, 1, NONE)
        }
        "rpaligned_realloc" => reallocates(0, 2, NONE),
        "sn_rust_realloc" => reallocates(0, 3, NONE),
        "scalable_aligned_free" | "__TBB_malloc_safer_free" | "sn_rust_dealloc" => FREES,
        // The crate libtcmalloc-sys inlines tcmalloc's function into this one.
        "BridgeTCMallocInternalNewAlignedNothrow" => allocates(0),
        _ if symbol.contains('.') => return None,
        _ if starts(&["__size_returning_new", "tcmalloc_size_returning_operator_new"]) => {
            allocates(0)
        }
        _ => {
            let mut words = symbol.strip_prefix("tc_")?.split('_');
            let signature = match words.next()? {
                "new" | "newarray" => allocates(0),
                "delete" | "deletearray" => FREES,
                _ => return None,
            };
            words.all(|it| matches!(it, "aligned" | "nothrow" | "sized")).then_some(signature)?
        }
    })
}

/// Google's tcmalloc has these names whether or not it replaces the standard functions.
fn tcmalloc_internal(name: &str) -> Option<Signature> {
    match name {
        _ if name.contains('.') => None,
        "AlignedAlloc" => standard("aligned_alloc"),
        "PosixMemalign" => standard("posix_memalign"),
        _ if name.starts_with("New") => Some(allocates(0)),
        _ if name.starts_with("Delete") || name.starts_with("Free") => Some(FREES),
        _ => standard(&name.to_ascii_lowercase()),
    }
}

fn rpmalloc_heap(name: &str) -> Option<Signature> {
    Some(match name {
        "alloc" => allocates(1),
        "aligned_alloc" => allocates(2),
        "calloc" => allocates_array(1, 2),
        "aligned_calloc" => allocates_array(2, 3),
        "realloc" => reallocates(1, 2, NONE),
        "aligned_realloc" => reallocates(1, 3, NONE),
        "free" => [ROLE_FREE as u8, NONE, NONE, 1],
        _ => return None,
    })
}

/// mimalloc has over a hundred functions, and each release adds some. Their names are regular: the
/// heap if that is the first argument, a verb, and a word for each further argument or variant.
fn mimalloc(name: &str) -> Option<Signature> {
    match name {
        "aligned_alloc" | "memalign" | "posix_memalign" => return standard(name),
        "aligned_recalloc" | "aligned_offset_recalloc" => return Some(reallocates(0, 1, 2)),
        "_expand" | "new_realloc" => return Some(reallocates(0, 1, NONE)),
        "new_reallocn" => return Some(reallocates(0, 1, 2)),
        _ => {}
    }
    let in_heap = name.strip_prefix("heap_").or(name.strip_prefix("theap_"));
    let first = u8::from(in_heap.is_some());
    // `mi_heap_new` makes a heap.
    let name = match in_heap {
        Some(name) if name.starts_with("new") => return None,
        Some(name) => name.strip_prefix("alloc_").unwrap_or(name),
        None => name,
    };
    let (verb, rest) = name.split_once('_').unwrap_or((name, ""));
    let words = || rest.split('_').filter(|it| !it.is_empty());
    // With `sized`, the old size comes before the new one.
    let old = u8::from(words().any(|it| it == "sized"));
    let (signature, fixed) = match verb {
        "new" if rest == "n" => (allocates_array(first, first + 1), 2),
        "malloc" | "zalloc" | "valloc" | "pvalloc" | "new" => (allocates(first), 1),
        "umalloc" | "uzalloc" => (allocates(first), 2),
        "wmalloc" | "wzalloc" => (allocates_array(first, IN_WORDS as u8), 1),
        "calloc" | "mallocn" | "ucalloc" => (allocates_array(first, first + 1), 3),
        "strdup" | "strndup" | "mbsdup" => (DUPLICATES, 2),
        "realloc" | "rezalloc" | "reallocf" | "expand" => {
            (reallocates(first, first + 1 + old, NONE), 2)
        }
        "urealloc" => (reallocates(first, first + 1, NONE), 4),
        "recalloc" | "reallocn" | "reallocarray" => {
            (reallocates(first, first + 1 + old, first + 2 + old), 3)
        }
        "free" | "cfree" | "ufree" if first == 0 => (FREES, 2),
        _ => return None,
    };
    let added = words().map(|word| match word {
        "aligned" | "at" | "sized" | "reserve" => Some(1),
        "size" if verb == "free" => Some(1),
        "small" | "nothrow" | "local" | "nonnull" | "n" => Some(0),
        _ => None,
    });
    (first + fixed + added.sum::<Option<u8>>()? <= 6).then_some(signature)
}

/// The replaceable forms of C++'s `new` and `delete`, with tcmalloc's hint of how hot the block is.
pub(super) fn operator(symbol: &str) -> Option<Signature> {
    let strip = |prefixes: [&str; 2]| prefixes.iter().find_map(|it| symbol.strip_prefix(it));
    let (signature, mut rest) = match strip(["_Znwm", "_Znam"]) {
        Some(rest) => (allocates(0), rest),
        None => (FREES, strip(["_ZdlPv", "_ZdaPv"]).map(|it| it.strip_prefix('m').unwrap_or(it))?),
    };
    for parameter in
        ["St11align_val_t", "RKSt9nothrow_t", "12__hot_cold_t", "N8tcmalloc10hot_cold_tE"]
    {
        rest = rest.strip_prefix(parameter).unwrap_or(rest);
    }
    rest.is_empty().then_some(signature)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_found_from_the_parts_of_a_name() {
        for (symbol, signature) in [
            ("je_arrow_rallocx", reallocates(0, 1, NONE)),
            ("tc_deletearray_sized_aligned", FREES),
            ("TCMallocInternalReallocArray", reallocates(0, 1, 2)),
            ("mi_heap_calloc_aligned_at", allocates_array(1, 2)),
            ("mi_theap_alloc_new_n", allocates_array(1, 2)),
            ("mi_heap_rezalloc_aligned_at_sized", reallocates(1, 3, NONE)),
            ("mi_recalloc_aligned_at_sized", reallocates(0, 2, 3)),
            ("mi_wzalloc_small", allocates_array(0, IN_WORDS as u8)),
            ("mi_free_sized_aligned", FREES),
        ] {
            assert_eq!(signature_of(symbol, &["je_arrow_"]), Some(signature), "{symbol}");
        }
        assert_eq!(operator("_ZnamSt11align_val_tRKSt9nothrow_t"), Some(allocates(0)));
        assert_eq!(operator("_ZdlPvmSt11align_val_t"), Some(FREES));
    }

    #[test]
    fn similar_names_get_no_detour() {
        let others = "mi_heap_new mi_heap_new_in_arena mi_malloc_usable_size mi_malloc_size \
                      mi_free_generic mi_malloc.cold mi_heap_recalloc_aligned_at_sized \
                      tc_new_thing tc_malloc_size TCMallocInternalMallocSize \
                      TCMallocInternalNew.cold __size_returning_new.cold rpmalloc_heap_free_all \
                      malloc_trim xmalloc";
        for symbol in others.split(' ') {
            assert_eq!(signature_of(symbol, &[]), None, "{symbol}");
        }
        // Placement forms do not allocate.
        assert_eq!([operator("_ZnwmPv"), operator("_ZdlPvS_"), operator("_ZnwmR4Pool")], [None; 3]);
    }
}
