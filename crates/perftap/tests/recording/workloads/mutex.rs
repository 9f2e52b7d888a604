//! Waits for a Rust mutex, and prints for how long.

use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

static LEDGER: Mutex<u32> = Mutex::new(0);

#[inline(never)]
fn take_lock() -> Duration {
    let start = Instant::now();
    *LEDGER.lock().unwrap() += 1;
    start.elapsed()
}

fn main() {
    let turn = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..20 {
                let held = LEDGER.lock().unwrap();
                turn.wait();
                std::thread::sleep(Duration::from_millis(10));
                drop(held);
                turn.wait();
            }
        });
        for _ in 0..20 {
            turn.wait();
            println!("take_lock {}", take_lock().as_nanos());
            turn.wait();
        }
    });
}
