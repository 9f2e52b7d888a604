//! Runs one round of allocations when told to, and prints what each function asked for.

use std::hint::black_box;

#[cfg(feature = "dlmalloc")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
#[cfg(feature = "rpmalloc")]
#[global_allocator]
static ALLOCATOR: rpmalloc::RpMalloc = rpmalloc::RpMalloc;
#[cfg(feature = "snmalloc-rs")]
#[global_allocator]
static ALLOCATOR: snmalloc_rs::SnMalloc = snmalloc_rs::SnMalloc;
#[cfg(feature = "own")]
mod own;

#[repr(align(256))]
struct Wide(#[allow(dead_code)] [u8; 512]);

#[inline(never)]
#[unsafe(no_mangle)]
fn boxes() -> [usize; 3] {
    for number in 0..1000u64 {
        black_box(Box::new(number));
    }
    black_box(Box::leak(Box::new(Wide([1; 512]))));
    [1001, 8512, 512]
}

#[inline(never)]
#[unsafe(no_mangle)]
fn vectors() -> [usize; 3] {
    let mut bytes = black_box(vec![0u8; 3000]);
    bytes.reserve_exact(4000);
    black_box(bytes.leak());
    [2, 10000, 7000]
}

fn main() {
    if std::env::args().nth(1).is_some() {
        println!("ready 1");
        std::io::stdin().read_line(&mut String::new()).unwrap();
    }
    for (name, [count, bytes, live]) in [("boxes", boxes()), ("vectors", vectors())] {
        println!("{name}/allocations {count}\n{name}/bytes {bytes}\n{name}/live-bytes {live}");
    }
}
