//! All of the work in a generic method, on a thread of its own.

use std::hint::black_box;

struct Engine<T>(T);

impl<T: Copy + Into<u64>> Engine<T> {
    #[inline(never)]
    fn run(&self) -> u64 {
        (0..self.0.into()).fold(1, |value: u64, _| black_box(value.wrapping_mul(31)))
    }
}

fn main() {
    let worker = std::thread::spawn(|| black_box(Engine(black_box(600_000_000u32)).run()));
    worker.join().unwrap();
}
