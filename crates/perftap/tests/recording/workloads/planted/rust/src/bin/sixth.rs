//! The sixth set of held-out services, with one planted bottleneck each. The argument chooses one.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use parking_lot::ReentrantMutex;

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

/// `reconciliation`: the middle stage of a pipeline joins each bank statement with the open
/// invoices in a nested loop.
#[inline(never)]
fn join_with_invoices(payments: &[u64], invoices: &[u64]) -> u64 {
    let mut settled = 0;
    for &payment in payments {
        for &invoice in invoices {
            if payment.abs_diff(invoice) < 1 << 44 {
                settled = black_box(settled ^ invoice);
            }
        }
    }
    settled
}

#[inline(never)]
fn parse_statement(statement: u64) -> Vec<u64> {
    (0..200).map(|line| mix(statement * 200 + line, 2_000)).collect()
}

#[inline(never)]
fn post_entries(settled: u64) -> u64 {
    mix(settled, 500_000)
}

fn reconciliation() {
    let (parsed, statements) = mpsc::sync_channel(4);
    let (joined, settlements) = mpsc::sync_channel(4);
    thread::spawn(move || {
        for statement in 0.. {
            parsed.send(parse_statement(statement)).unwrap();
        }
    });
    thread::spawn(move || {
        let invoices: Vec<u64> = (0..40_000).map(|invoice| mix(invoice, 3)).collect();
        for payments in statements {
            joined.send(join_with_invoices(&payments, &invoices)).unwrap();
        }
    });
    thread::spawn(move || {
        for settled in settlements {
            count_result(post_entries(settled));
        }
    });
}

/// `proxy_scripts`: all handlers share one script interpreter, which is locked while a script runs.
/// The lock is reentrant because scripts call back into the host.
#[inline(never)]
fn run_script(interpreter: &ReentrantMutex<Cell<u64>>, request: u64) -> u64 {
    let state = interpreter.lock();
    for _ in 0..20 {
        state.set(mix(read_header(interpreter, request), 35_000));
    }
    state.get()
}

#[inline(never)]
fn read_header(interpreter: &ReentrantMutex<Cell<u64>>, request: u64) -> u64 {
    interpreter.lock().get() ^ request
}

#[inline(never)]
fn parse_headers(request: u64) -> u64 {
    mix(request, 40_000)
}

#[inline(never)]
fn write_response(response: u64) -> u64 {
    mix(response, 60_000)
}

fn proxy_scripts() {
    let interpreter = Arc::new(ReentrantMutex::new(Cell::new(0)));
    for handler in 0..4 {
        let interpreter = interpreter.clone();
        thread::spawn(move || {
            for request in (handler..).step_by(4) {
                count_result(write_response(run_script(&interpreter, parse_headers(request))));
            }
        });
    }
}

/// `block_import`: tasks verify a block's signatures in parallel, then one task executes its
/// transactions in order.
#[inline(never)]
fn execute_transactions(mut state: u64, senders: &[u64]) -> u64 {
    for &sender in senders {
        state = mix(state ^ sender, 700_000);
    }
    state
}

#[inline(never)]
fn verify_signature(transaction: u64) -> u64 {
    mix(transaction, 550_000)
}

async fn import_blocks() {
    let mut state = 0_u64;
    loop {
        let mut checks = tokio::task::JoinSet::new();
        for transaction in 0..16 {
            checks.spawn(async move { verify_signature(state ^ transaction) });
        }
        state = execute_transactions(state, &checks.join_all().await);
        count_result(state);
    }
}

fn block_import() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).enable_time().build().unwrap();
    runtime.spawn(import_blocks());
    thread::spawn(move || {
        runtime.block_on(async {
            let mut peer_pings = tokio::time::interval(150 * MS);
            loop {
                peer_pings.tick().await;
            }
        })
    });
}

fn start_helpers() {
    let (heartbeats, received) = mpsc::channel();
    thread::spawn(move || while received.recv_timeout(60_000 * MS).is_ok() {});
    thread::spawn(move || {
        while heartbeats.send(()).is_ok() {
            sleep(100 * MS);
        }
    });
    let admin = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    thread::spawn(move || admin.incoming().for_each(drop));
}

fn main() {
    match &*std::env::args().nth(1).unwrap() {
        "reconciliation" => reconciliation(),
        "proxy_scripts" => proxy_scripts(),
        "block_import" => block_import(),
        _ => std::process::exit(1),
    }
    start_helpers();
    while COMPLETED.load(Ordering::Relaxed) < 20 {
        sleep(100 * MS);
    }
    println!("ready 0");
    loop {
        thread::park();
    }
}
