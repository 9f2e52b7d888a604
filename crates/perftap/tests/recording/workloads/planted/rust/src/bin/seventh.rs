//! The seventh set of held-out services, with one planted bottleneck each. The argument chooses one.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use parking_lot::{FairMutex, RwLock};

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

/// `row_groups`: each column of a row group is encoded by its own thread, and the text column takes
/// five times as long as the integer column.
#[inline(never)]
fn encode_text_column(rows: u64) -> u64 {
    mix(rows, 15_000_000)
}

#[inline(never)]
fn encode_integer_column(rows: u64) -> u64 {
    mix(rows, 3_000_000)
}

#[inline(never)]
fn write_footer(size: u64) -> u64 {
    mix(size, 400_000)
}

fn row_groups() {
    thread::spawn(|| {
        for rows in 0.. {
            let size = thread::scope(|scope| {
                let integers = scope.spawn(|| encode_integer_column(rows));
                let text = scope.spawn(|| encode_text_column(rows));
                integers.join().unwrap() ^ text.join().unwrap()
            });
            count_result(write_footer(size));
        }
    });
}

/// `crawl_frontier`: to choose its next host, a crawler scores every host under the frontier's
/// lock. The lock of the exclusion rules is only read.
#[inline(never)]
fn choose_host(frontier: &FairMutex<Vec<u64>>) -> u64 {
    let mut hosts = frontier.lock();
    let (mut best, mut best_score) = (0, 0);
    let mut index = 0;
    while index < hosts.len() {
        let score = mix(hosts[index], 40);
        if score > best_score {
            (best, best_score) = (index, score);
        }
        index += 1;
    }
    hosts[best] = best_score;
    best_score
}

#[inline(never)]
fn apply_exclusion_rules(rules: &RwLock<u64>, host: u64) -> u64 {
    mix(host ^ *rules.read(), 20_000)
}

#[inline(never)]
fn extract_links(page: u64) -> u64 {
    mix(page, 90_000)
}

fn crawl_frontier() {
    let shared = Arc::new((FairMutex::new((0..30_000).collect()), RwLock::new(0)));
    for _ in 0..4 {
        let shared = shared.clone();
        thread::spawn(move || {
            let (frontier, rules) = &*shared;
            loop {
                count_result(extract_links(apply_exclusion_rules(rules, choose_host(frontier))));
            }
        });
    }
}

/// `license_server`: no bottleneck. A lease is renewed every 45 ms, which takes well under 1 ms.
#[inline(never)]
fn sign_lease(lease: u64) -> u64 {
    mix(lease, 200_000)
}

async fn renew_leases() {
    let (signed, mut leases) = tokio::sync::mpsc::channel(16);
    tokio::spawn(async move {
        while let Some(lease) = leases.recv().await {
            count_result(lease);
        }
    });
    let mut renewals = tokio::time::interval(45 * MS);
    for lease in 0.. {
        renewals.tick().await;
        let signed = signed.clone();
        tokio::task::spawn_blocking(move || signed.blocking_send(sign_lease(lease)));
    }
}

fn license_server() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    thread::spawn(move || runtime.block_on(runtime.spawn(renew_leases())));
}

fn start_helpers() {
    let (heartbeats, received) = mpsc::channel();
    thread::spawn(move || while received.recv_timeout(30_000 * MS).is_ok() {});
    thread::spawn(move || {
        while heartbeats.send(()).is_ok() {
            sleep(150 * MS);
        }
    });
    let admin = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    thread::spawn(move || admin.incoming().for_each(drop));
}

fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "row_groups" => row_groups(),
        "crawl_frontier" => crawl_frontier(),
        "license_server" => license_server(),
        _ => std::process::exit(1),
    }
    start_helpers();
    while COMPLETED.load(Ordering::Relaxed) < 15 {
        sleep(100 * MS);
    }
    println!("ready 0");
    loop {
        thread::park();
    }
}
