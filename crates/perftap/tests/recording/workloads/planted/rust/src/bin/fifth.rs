//! The fifth set of held-out services, with one planted bottleneck each. The argument chooses one.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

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

/// `ray_tracing`: each of two workers has half of every frame. The upper half is sky, where no ray
/// is reflected.
#[inline(never)]
fn trace_rows(mut color: u64, rows: Range<u64>) -> u64 {
    for row in rows {
        let rays = if row < 240 { 1 } else { 7 };
        color = mix(color + row, rays * 5_000);
    }
    color
}

#[inline(never)]
fn move_camera(frame: u64) -> u64 {
    mix(frame, 150_000)
}

fn ray_tracing() {
    let (finished, halves) = mpsc::channel();
    let workers = [0..240, 240..480].map(|rows| {
        let (worker, cameras) = mpsc::channel();
        let finished = finished.clone();
        thread::spawn(move || {
            for camera in cameras {
                finished.send(trace_rows(camera, rows.clone())).unwrap();
            }
        });
        worker
    });
    thread::spawn(move || {
        for frame in 0.. {
            let camera = move_camera(frame);
            workers.iter().for_each(|worker| worker.send(camera).unwrap());
            count_result(halves.recv().unwrap() ^ halves.recv().unwrap());
        }
    });
}

/// `matchmaking`: each player is compared with all who are waiting, under the lobby's mutex.
#[inline(never)]
fn find_opponent(lobby: &parking_lot::Mutex<Vec<u64>>, player: u64) -> u64 {
    let mut waiting = lobby.lock();
    let (mut best, mut best_cost) = (0, u64::MAX);
    for (index, &other) in waiting.iter().enumerate() {
        let cost = mix(player ^ other, 16);
        if cost < best_cost {
            (best, best_cost) = (index, cost);
        }
    }
    std::mem::replace(&mut waiting[best], player)
}

#[inline(never)]
fn verify_ticket(ticket: u64) -> u64 {
    mix(ticket, 45_000)
}

fn matchmaking() {
    let lobby = Arc::new(parking_lot::Mutex::new((0..50_000).collect()));
    // Every match takes this second lock, briefly.
    let games_by_region = Arc::new(parking_lot::RwLock::new([0_u64; 8]));
    for handler in 0..6 {
        let (lobby, games_by_region) = (lobby.clone(), games_by_region.clone());
        thread::spawn(move || {
            for ticket in (handler..).step_by(6) {
                let opponent = find_opponent(&lobby, verify_ticket(ticket));
                games_by_region.write()[opponent as usize % 8] += 1;
                count_result(opponent);
            }
        });
    }
}

/// `mqtt_broker`: one task compares the topic of each message with every subscription. The tasks
/// of the publishers and subscribers wait on its channels.
#[inline(never)]
fn match_subscriptions(filters: &[u64], topic: u64) -> u64 {
    let mut matched = 0;
    for &filter in filters {
        if mix(topic ^ filter, 20) < 1 << 52 {
            matched = mix(matched ^ filter, 1);
        }
    }
    matched
}

#[inline(never)]
fn decode_publish(packet: u64) -> u64 {
    mix(packet, 50_000)
}

#[inline(never)]
fn encode_publish(message: u64) -> u64 {
    mix(message, 70_000)
}

async fn run_broker() {
    let (inbox, mut topics) = tokio::sync::mpsc::channel(16);
    for publisher in 0..8 {
        let inbox = inbox.clone();
        tokio::spawn(async move {
            for packet in (publisher..).step_by(8) {
                inbox.send(decode_publish(packet)).await.unwrap();
            }
        });
    }
    let subscribers = [(); 4].map(|()| {
        let (subscriber, mut messages) = tokio::sync::mpsc::channel(16);
        tokio::spawn(async move {
            while let Some(message) = messages.recv().await {
                count_result(encode_publish(message));
            }
        });
        subscriber
    });
    tokio::spawn(async move {
        let filters: Vec<u64> = (0..60_000).collect();
        while let Some(topic) = topics.recv().await {
            let matched = match_subscriptions(&filters, topic);
            subscribers[matched as usize % 4].send(matched).await.unwrap();
        }
    });
    let mut keep_alive = tokio::time::interval(100 * MS);
    loop {
        keep_alive.tick().await;
    }
}

fn mqtt_broker() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    thread::spawn(move || runtime.block_on(run_broker()));
}

fn start_helpers() {
    let (metrics, samples) = mpsc::channel();
    thread::spawn(move || while samples.recv().is_ok() {});
    thread::spawn(move || {
        while metrics.send(COMPLETED.load(Ordering::Relaxed)).is_ok() {
            sleep(80 * MS);
        }
    });
    let admin = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    thread::spawn(move || admin.incoming().for_each(drop));
}

fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "ray_tracing" => ray_tracing(),
        "matchmaking" => matchmaking(),
        "mqtt_broker" => mqtt_broker(),
        _ => std::process::exit(1),
    }
    start_helpers();
    while COMPLETED.load(Ordering::Relaxed) < 20 {
        sleep(10 * MS);
    }
    println!("ready 0");
    loop {
        thread::park();
    }
}
