//! The functions that hand out memory and take it back, by their symbols.

use perftap_binary::Image;
use rustc_hash::FxHashMap;

use crate::arch::Detour;
use crate::layout::*;

const NONE: u8 = NO_ARGUMENT as u8;

/// A role, then the arguments with the size, a factor of that, and the block to give back.
type Shape = [u8; 4];

const fn allocates(size: u8, factor: u8) -> Shape {
    [ROLE_ALLOCATE as u8, size, factor, NONE]
}

const fn reallocates(block: u8, size: u8, factor: u8) -> Shape {
    [ROLE_REALLOCATE as u8, size, factor, block]
}

const FREES: Shape = [ROLE_FREE as u8, NONE, NONE, 0];

/// The C library's, and jemalloc's own. Both allocators also have them under one of [`PREFIXES`].
const STANDARD: &[(Shape, &str)] = &[
    (allocates(0, NONE), "malloc valloc pvalloc mallocx"),
    (allocates(0, 1), "calloc"),
    (allocates(1, NONE), "memalign aligned_alloc"),
    ([ROLE_ALLOCATE_INTO as u8, 2, NONE, NONE], "posix_memalign"),
    (reallocates(0, 1, NONE), "realloc rallocx"),
    (reallocates(0, 1, 2), "reallocarray"),
    (FREES, "free cfree free_sized free_aligned_sized dallocx sdallocx"),
];
const PREFIXES: [&str; 4] = ["", "je_", "_rjem_", "mi_"];

const OTHERS: &[(Shape, &str)] = &[
    ([ROLE_MAP as u8, NONE, NONE, NONE], "mmap mmap64"),
    ([ROLE_UNMAP as u8, NONE, NONE, NONE], "munmap"),
    ([ROLE_REMAP as u8, NONE, NONE, NONE], "mremap"),
    (allocates(0, NONE), "mi_zalloc mi_malloc_small mi_zalloc_small mi_malloc_aligned"),
    (allocates(0, NONE), "mi_zalloc_aligned mi_malloc_aligned_at mi_zalloc_aligned_at"),
    (allocates(0, 1), "mi_mallocn mi_calloc_aligned mi_calloc_aligned_at"),
    // mimalloc's `strdup` and the like come here, and not to `malloc`.
    (allocates(1, NONE), "mi_heap_malloc"),
    (reallocates(0, 1, NONE), "mi_rezalloc mi_realloc_aligned mi_rezalloc_aligned"),
    (reallocates(0, 1, 2), "mi_reallocn mi_recalloc"),
    (FREES, "mi_free_size mi_free_size_aligned"),
];

/// A file with one of these has a `new` and a `delete` that go round `malloc` and `free`.
const OWN_OPERATORS: [&str; 3] = ["mallocx", "je_mallocx", "mi_malloc"];
const NEW: [&str; 4] = ["_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"];
const DELETE: [&str; 2] = ["_ZdlPv", "_ZdaPv"];
const NOTHROW: &str = "RKSt9nothrow_t";
const DELETE_ENDINGS: [&str; 6] =
    ["", "m", NOTHROW, "St11align_val_t", "mSt11align_val_t", "St11align_val_tRKSt9nothrow_t"];

/// Whether a file has a `new` with a detour, through which `std::bad_alloc` may be thrown.
pub(crate) fn has_own_operators(image: &Image) -> bool {
    !image.functions_named(&OWN_OPERATORS).is_empty()
}

/// The detours of a file, by the addresses of their functions.
pub(crate) fn detours(image: &Image) -> FxHashMap<u64, Detour> {
    let each =
        |&(shape, names): &(Shape, &'static str)| names.split(' ').map(move |it| (shape, it));
    let standard = STANDARD.iter().flat_map(each);
    let mut wanted: Vec<(Shape, String)> = standard
        .flat_map(|(shape, name)| PREFIXES.map(|prefix| (shape, format!("{prefix}{name}"))))
        .collect();
    wanted.extend(OTHERS.iter().flat_map(each).map(|(shape, name)| (shape, name.into())));
    if has_own_operators(image) {
        for name in NEW {
            wanted.extend(
                ["", NOTHROW].map(|ending| (allocates(0, NONE), format!("{name}{ending}"))),
            );
        }
        for name in DELETE {
            wanted.extend(DELETE_ENDINGS.map(|ending| (FREES, format!("{name}{ending}"))));
        }
    }
    let names: Vec<&str> = wanted.iter().map(|it| &*it.1).collect();
    let mut found = image.functions_named(&names);
    // Where several names stand for one function, the choice among them must not vary.
    found.sort_unstable_by(|a, b| b.cmp(a));
    found.into_iter().map(|(index, address)| (address, Detour { shape: wanted[index].0 })).collect()
}
