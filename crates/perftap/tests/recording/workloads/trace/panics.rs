//! Panics through traced frames, and catches each.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DROPPED: AtomicUsize = AtomicUsize::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Relaxed);
    }
}

#[inline(never)]
fn descend(depth: u32) {
    let _guard = Guard;
    assert!(black_box(depth) > 0);
    descend(depth - 1);
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let caught = (0..50).filter(|_| std::panic::catch_unwind(|| descend(black_box(3))).is_err());
    println!("caught {}\ndropped {}", caught.count(), DROPPED.load(Relaxed));
}
