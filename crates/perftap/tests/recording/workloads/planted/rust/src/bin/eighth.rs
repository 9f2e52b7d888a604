//! The eighth set of held-out services, with one planted bottleneck each. The argument chooses one.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use parking_lot::Mutex;

const MS: Duration = Duration::from_millis(1);

static COMPLETED: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn mix(mut value: u64, mut rounds: u32) -> u64 {
    while rounds > 0 {
        value = (value ^ (value >> 31)).wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ 1;
        rounds -= 1;
    }
    value
}

fn count_result(result: u64) {
    black_box(result);
    COMPLETED.fetch_add(1, Ordering::Relaxed);
}

/// `block_import`: two workers verify the signatures of a block, then one thread applies all its
/// transactions in order before the next block is started.
#[inline(never)]
fn apply_transactions(state: u64) -> u64 {
    mix(state, 13_000_000)
}

#[inline(never)]
fn verify_signatures(half: u64) -> u64 {
    mix(half, 4_500_000)
}

fn block_import() {
    let (verified, results) = mpsc::channel();
    let workers = [(); 2].map(|()| {
        let (worker, halves) = mpsc::channel();
        let verified = verified.clone();
        thread::spawn(move || {
            for half in halves {
                verified.send(verify_signatures(half)).unwrap();
            }
        });
        worker
    });
    thread::spawn(move || {
        for block in 0.. {
            for worker in &workers {
                worker.send(block).unwrap();
            }
            let digest = results.iter().take(workers.len()).fold(0, u64::wrapping_add);
            count_result(apply_transactions(digest));
        }
    });
}

/// `api_quotas`: each request sums its tenant's usage over the whole sliding window, under the
/// window's mutex.
#[inline(never)]
fn record_usage(window: &Mutex<VecDeque<(String, u64)>>, tenant: &str, cost: u64) -> u64 {
    let mut window = window.lock();
    window.pop_front();
    window.push_back((tenant.to_owned(), cost));
    let mut used = 0;
    for (owner, cost) in window.iter() {
        if owner == tenant {
            used += cost;
        }
    }
    used
}

#[inline(never)]
fn authenticate(request: u64) -> u64 {
    mix(request, 25_000)
}

#[inline(never)]
fn build_response(used: u64) -> u64 {
    mix(used, 40_000)
}

fn api_quotas() {
    let name = |tenant: u64| format!("tenant-{:03}", tenant % 200);
    let window = Arc::new(Mutex::new((0..200_000).map(|tenant| (name(tenant), 1)).collect()));
    for _ in 0..6 {
        let window = window.clone();
        thread::spawn(move || {
            for request in 0.. {
                let tenant = name(authenticate(request));
                count_result(build_response(record_usage(&window, &tenant, 1)));
            }
        });
    }
}

/// `push_gateway`: one notification in five is refused at first. The delay before its retry is a
/// blocking sleep, which stops a worker thread of the runtime while other tasks are ready.
#[inline(never)]
fn back_off(attempt: u32) -> u32 {
    sleep(10 * MS * 2u32.pow(attempt));
    black_box(attempt + 1)
}

#[inline(never)]
fn try_deliver(notification: u64, attempt: u32) -> bool {
    black_box(mix(notification, 120_000));
    attempt > 0 || !notification.is_multiple_of(5)
}

async fn dispatch_notifications() {
    let in_flight = Arc::new(tokio::sync::Semaphore::new(32));
    for notification in 0.. {
        let permit = in_flight.clone().acquire_owned().await.unwrap();
        tokio::spawn(async move {
            let mut attempt = 0;
            while !try_deliver(notification, attempt) {
                attempt = back_off(attempt);
            }
            count_result(notification);
            drop(permit);
        });
    }
}

fn push_gateway() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    thread::spawn(move || runtime.block_on(dispatch_notifications()));
}

fn start_helpers() {
    static JOBS: (std::sync::Mutex<u32>, Condvar) = (std::sync::Mutex::new(0), Condvar::new());
    for _ in 0..2 {
        thread::spawn(|| drop(JOBS.1.wait_while(JOBS.0.lock().unwrap(), |jobs| *jobs == 0)));
    }
    let (log, lines) = mpsc::channel::<String>();
    thread::spawn(move || {
        loop {
            black_box(lines.recv_timeout(100 * MS).ok());
        }
    });
    thread::spawn(move || {
        while log.send(format!("completed {}", COMPLETED.load(Ordering::Relaxed))).is_ok() {
            sleep(250 * MS);
        }
    });
}

fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "block_import" => block_import(),
        "api_quotas" => api_quotas(),
        "push_gateway" => push_gateway(),
        _ => std::process::exit(1),
    }
    start_helpers();
    while COMPLETED.load(Ordering::Relaxed) < 10 {
        sleep(200 * MS);
    }
    println!("ready 0");
    loop {
        thread::park();
    }
}
