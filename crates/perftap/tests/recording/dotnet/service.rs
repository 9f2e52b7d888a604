//! An ASP.NET service under load: the summaries name its planted faults.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use super::{APP, NEEDED, install_workload};
use crate::support::*;

/// Records the service while a client for each path sends requests. Returns the summary.
fn summary_under_load(env: &TestEnv, mode: &str, paths: &[&str]) -> String {
    let mut service = env.command(APP).env("TMPDIR", env.path("")).start();
    let (port, is_done) = (service.figure() as u16, AtomicBool::new(false));
    let get = |path: &str| {
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(format!("GET /{path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.contains(" 200 OK"), "{reply}");
    };
    paths.iter().for_each(|path| get(path));
    let recorded = thread::scope(|scope| {
        for path in paths {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    get(path);
                    thread::sleep(Duration::from_millis(2));
                }
            });
        }
        let recorded =
            env.perftap(&format!("record -o out --mode {mode} -d 3s -p {}", service.pid)).run();
        is_done.store(true, Relaxed);
        recorded
    });
    recorded.succeeded();
    service.finish().succeeded();
    env.perftap("report out").ok().stdout
}

#[track_caller]
fn assert_names(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in\n{text}"));
}

on_collectors! { ebpf;
    fn the_hot_line_and_the_exceptions_are_named(env) {
        needs!(install_workload(env, "Storefront.cs"), NEEDED);
        let summary = summary_under_load(env, "sample", &["checkout", "checkout", "checkout", "checkout", "throw"]);
        let source = fs::read_to_string(TestEnv::workload("Storefront.cs")).unwrap();
        let line = source.lines().position(|it| it.ends_with("// hot")).unwrap() + 1;
        assert_names(&summary, &[&format!("Storefront.cs:{line}"), "System.FormatException", "Store.ReadQuantities"]);

        let profile = env.profile("out");
        assert_near(profile.under("Store.CheckoutAsync;Store.Price"), profile.under("Store.Price"), 1, &profile);
        let awaited_is_caller = |frames: &[String]| ["Store.FetchAsync", "Store.Price"].iter().all(|name| frames.iter().any(|it| it == name));
        assert_eq!(profile.weight(awaited_is_caller), 0, "{profile}");
    }
}

on_collectors! { ebpf;
    fn each_kind_of_lock_and_the_blocking_wait_are_named(env) {
        needs!(install_workload(env, "Storefront.cs"), NEEDED);
        // While no CPU is free, the semaphore's waiters get it between two yields, and never block.
        let _machine = env.take_machine();
        let locks = ["lock", "monitor", "new-lock", "semaphore"].repeat(3);
        let summary = summary_under_load(env, "concurrency", &[&locks[..], &["wait", "wait"]].concat());
        let callers = ["PostOrder", "PostRefund", "PostStock", "PostInvoice", "LookUpRate"].map(|it| format!("Store.{it}"));
        let callers = callers.each_ref().map(String::as_str);
        assert_names(&summary, &callers);
        assert_names(&env.perftap("report out --view contention").ok().stdout, &callers);
        // `Lock.EnterScope` and `SemaphoreSlim.Wait` have no frames.
        let profile = env.profile("out");
        let skips_caller = |pair: &[String]| pair[0].starts_with("lambda_method") && ["Lock.", "SemaphoreSlim."].iter().any(|it| pair[1].contains(it));
        assert_eq!(profile.weight(|frames| frames.windows(2).any(skips_caller)), 0, "{profile}");
    }
}

on_collectors! { perf;
    fn the_leak_is_named(env) {
        needs!(install_workload(env, "Storefront.cs"), NEEDED);
        let summary = summary_under_load(env, "memory", &["leak", "leak"]);
        let advice = summary.split("\n\n").find(|it| it.contains("leak")).unwrap_or(&summary);
        assert_names(advice, &["leak", "System.Byte[]"]);
    }
}
