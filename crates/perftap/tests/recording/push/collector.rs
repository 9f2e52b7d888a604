//! A real OpenTelemetry Collector, which writes what it receives to a file.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::received::{Received, items, number};
use super::{free_address, installed, listening, seventy, status, total};
use crate::support::{MS, Run, Running, TestEnv, is_within, wait_until};

struct Collector<'a> {
    env: &'a TestEnv,
    address: String,
    /// The receiver's settings, beside its address.
    http: Value,
    running: Option<Running>,
    starts: usize,
}

impl<'a> Collector<'a> {
    fn start(env: &'a TestEnv, http: Value) -> Option<Self> {
        let mut collector = Self { env, address: free_address(), http, running: None, starts: 0 };
        collector.run().map(|()| collector)
    }

    fn run(&mut self) -> Option<()> {
        self.starts += 1;
        self.http["endpoint"] = json!(self.address);
        let config = json!({
            "extensions": { "bearertokenauth": { "token": "s3cret-token" } },
            "receivers": { "otlp": { "protocols": { "http": self.http } } },
            "exporters": { "file": { "path": format!("received-{}", self.starts), "flush_interval": "50ms" } },
            "service": {
                "extensions": ["bearertokenauth"],
                "pipelines": { "profiles": { "receivers": ["otlp"], "exporters": ["file"] } },
            },
        });
        fs::write(self.env.path("collector.yaml"), config.to_string()).unwrap();
        let program = installed("bin/otelcol")?;
        let line = format!(
            "{} --config file:collector.yaml --feature-gates service.profilesSupport",
            program.display()
        );
        self.running = Some(listening(self.env.command(&line).start(), &self.address));
        Some(())
    }

    fn requests(&self) -> Vec<Value> {
        let text =
            |it| fs::read_to_string(self.env.path(&format!("received-{it}"))).unwrap_or_default();
        let text: String = (1..=self.starts).map(text).collect();
        // The last line may be incomplete.
        text.split_inclusive('\n')
            .filter(|it| it.ends_with('\n'))
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }

    fn received(&self) -> Received {
        let mut received = Received::default();
        self.requests().iter().for_each(|it| received.add_json(it));
        received
    }

    fn stop(&mut self) -> Received {
        let mut running = self.running.take().unwrap();
        running.signal(Signal::TERM);
        running.finish().succeeded();
        self.received()
    }
}

on_collectors! { ebpf, plain_user;
    fn a_known_split_arrives_with_its_labels_and_totals(env) {
        let Some(mut collector) = Collector::start(env, json!({})) else { return };
        let mut target = seventy(env);
        let line = format!("record -o out -p {} --push --push-interval 1s --label version=1.4", target.pid);
        let mut recorder = env.attached(
            (env.perftap(&line).env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}/", collector.address)))
                .env("OTEL_RESOURCE_ATTRIBUTES", "version=lost, deployment.environment.name=a%2Cb")
                .env("OTEL_SERVICE_NAME", "shop")
                .start(),
        );
        target.ask("3000");
        wait_until("a profile has arrived while it records", || collector.received().cpu() > 0);
        let truth = target.finish();
        recorder.finish().succeeded();

        let received = collector.stop();
        received.assert_split(&truth);
        assert_eq!(received.cpu(), total(env, "out"));
        let now = jiff::Timestamp::now().as_nanosecond() as u64;
        assert!(received.0.len() >= 3 && received.0.iter().all(|it| (now - 120_000 * MS..now).contains(&it.time)));
        assert!(received.0.array_windows().all(|[a, b]| a.time + a.duration <= b.time), "{received:?}");
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        for (key, value) in [
            ("service.name", "shop"),
            ("host.name", &host),
            ("process.executable.name", "seventy"),
            ("version", "1.4"),
            ("deployment.environment.name", "a,b"),
        ] {
            assert!(received.0.iter().all(|it| it.attributes[key] == value), "{key}: {:?}", received.0[0].attributes);
        }
        let figure = |key: &str| -> u64 {
            let values = received.0.iter().filter_map(|it| it.attributes.get(&format!("perftap.quality.{key}")));
            values.map(|it| it.parse::<u64>().unwrap()).sum()
        };
        let profile = env.profile("out");
        for key in ["total", "lost", "kernel_unsampled", "unsampled", "truncated", "unnamed"] {
            assert_eq!(figure(key), profile.quality(key), "{key}");
        }
        assert!(figure("kernel_cpu").abs_diff(profile.quality("kernel_cpu_ns")) < 30 * MS);
        assert_needs_no_symbols(env, collector.requests().iter().rfind(|it| it.to_string().contains("\"spin\"")).unwrap());
    }
}

/// A request has the build id, the inlined calls and the lines of `seventy.c`.
fn assert_needs_no_symbols(env: &TestEnv, request: &Value) {
    let entry = |table: &str, index: &Value| &request["dictionary"][table][number(index) as usize];
    let string = |index: &Value| entry("stringTable", index).as_str().unwrap();
    let line = |it: &Value| {
        let function = entry("functionTable", &it["functionIndex"]);
        let file = string(&function["filenameStrindex"]).rsplit('/').next().unwrap();
        (string(&function["nameStrindex"]), file, number(&it["line"]))
    };
    let mut locations = items(&request["dictionary"]["locationTable"]).iter();
    let location = locations
        .find(|it| items(&it["lines"]).len() == 3 && line(&it["lines"][0]).0 == "spin")
        .unwrap();
    let lines = Vec::from_iter(items(&location["lines"]).iter().map(line));
    assert_eq!((lines[1].0, lines[1].1), ("burn", "truth.h"));
    assert!(
        [("seventy", "seventy.c", 6), ("thirty", "seventy.c", 7)].contains(&lines[2]),
        "{lines:?}"
    );
    let attribute = |owner: &Value| {
        let it = entry("attributeTable", &owner["attributeIndices"][0]);
        (string(&it["keyStrindex"]), it["value"]["stringValue"].as_str().unwrap())
    };
    assert_eq!(attribute(location), ("profile.frame.type", "native"));
    let notes = env.command("readelf -n seventy").ok().stdout;
    let build_id = notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(
        attribute(entry("mappingTable", &location["mappingIndex"])),
        ("process.executable.build_id.gnu", build_id)
    );
}

on_collectors! { ebpf;
    fn nothing_is_lost_when_it_is_killed_for_30_seconds(env) {
        let Some(mut collector) = Collector::start(env, json!({})) else { return };
        let mut target = seventy(env);
        let sessions = [("queue", ""), ("history", "--keep 1h -F 997 --segment-length 7s")];
        let named = |name: &str| format!("--session {}-{name}", env.name);
        let mut recorders = sessions.map(|(name, options)| {
            let push = format!("--push http://{} --push-interval 1s --label from={name}", collector.address);
            let recorder = env.perftap(&format!("record -o {name} -p {} {options} {push} {}", target.pid, named(name))).start();
            wait_until("it records", || env.perftap(&format!("status {}", named(name))).run().status == Some(0));
            recorder
        });
        let has_all = |collector: &Collector| {
            sessions.iter().all(|(name, _)| collector.received().with("from", name).cpu() == total(env, name))
        };
        target.ask("1000");
        // What the collector has accepted and not written would die with it.
        wait_until("the first part is in its file", || collector.received().cpu() > 1900 * MS && has_all(&collector));
        collector.running = None;
        let killed = Instant::now();
        while killed.elapsed() < Duration::from_secs(30) {
            target.ask("200");
            std::thread::sleep(Duration::from_secs(2));
        }
        for (name, _) in sessions {
            let push = status(env, &named(name));
            assert!(number(&push["backlog_ns"]) > 25_000 * MS && push["is_failing"] == true, "{push}");
            let text = env.perftap(&format!("status {}", named(name))).ok().stdout;
            assert!(text.contains("a backlog of") && text.contains("Connection refused"), "{text}");
        }
        collector.run();
        target.ask("1000");
        let truth = target.finish();
        recorders.iter_mut().for_each(|it| drop(it.finish().succeeded()));

        collector.stop();
        assert!(has_all(&collector));
        sessions.iter().for_each(|(name, _)| collector.received().with("from", name).assert_split(&truth));
    }
}

on_collectors! { ebpf;
    fn waits_and_the_heap_arrive_under_their_usual_names(env) {
        let Some(mut collector) = Collector::start(env, json!({})) else { return };
        env.build("grows.c -o grows");
        let push = format!("--push http://{} --push-interval 1s --segment-length 700ms", collector.address);
        for mode in ["concurrency", "memory"] {
            env.perftap(&format!("record -o {mode} --mode {mode} {push} --label how=live-{mode} -- ./grows")).ok();
            env.perftap(&format!("push {mode} --push http://{} --push-interval 1s --label later={mode}", collector.address)).ok();
        }
        collector.stop();
        let live = |mode: &str| {
            let mut received = collector.received().with("how", &format!("live-{mode}"));
            received.0.retain(|it| !it.attributes.contains_key("later"));
            received
        };
        for received in [live("concurrency"), collector.received().with("later", "concurrency")] {
            assert_eq!(received.under("off_cpu/nanoseconds", ""), total(env, "concurrency"));
            assert_eq!(received.cpu(), total(env, "concurrency --metric cpu"));
            let rest = received.under("off_cpu/nanoseconds", "rest");
            assert!(rest >= 2990 * MS && is_within(rest, 3300 * MS, env.steal_time()), "{received:?}");
            assert!(received.0.iter().all(|it| it.under("rest") <= it.duration + 50 * MS), "{received:?}");
            assert!(received.0.iter().all(|it| !it.attributes.contains_key("perftap.quality.lost_thread_time")));
        }
        for received in [live("memory"), collector.received().with("later", "memory")] {
            let sums = ["alloc_objects/count", "alloc_space/bytes"].map(|kind| ["keep", "discard"].map(|it| received.under(kind, it)));
            assert_eq!(sums, [[30, 30], [30 * 1000, 30 * 777]]);
            // The blocks of earlier intervals and segments stay in use.
            let in_use = Vec::from_iter(received.of_kind("inuse_space/bytes").map(|it| it.under("keep")));
            assert!(in_use.len() >= 3 && in_use.is_sorted() && in_use[0] < 20_000, "{in_use:?}");
            assert_eq!(in_use.last(), Some(&30_000));
            assert_eq!(received.of_kind("inuse_objects/count").last().unwrap().under("keep"), 30);
            assert_eq!(received.of_kind("inuse_space/bytes").last().unwrap().under("discard"), 0);
        }
    }
}

on_collectors! { perf;
    fn a_private_ca_a_client_certificate_a_token_and_a_size_limit(env) {
        needs!(tool "openssl");
        let http = json!({
            "tls": { "cert_file": "server.pem", "key_file": "server.key", "client_ca_file": "ca.pem" },
            "auth": { "authenticator": "bearertokenauth" },
            "max_request_body_size": 2500,
        });
        let mut collector = Collector { env, address: free_address(), http, running: None, starts: 0 };
        let host = collector.address.split(':').next().unwrap().to_owned();
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        env.command(&format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem")).ok();
        for name in ["server", "client"] {
            let extensions = format!("-addext subjectAltName=IP:{host} -addext basicConstraints=CA:FALSE");
            env.command(&format!("{new} -subj /CN={name} -CA ca.pem -CAkey ca.key {extensions} -keyout {name}.key -out {name}.pem")).ok();
        }
        let Some(()) = collector.run() else { return };
        fs::write(env.path("stacks"), String::from_iter((1..=300).map(|it| format!("main;function_{it} {it}\n")))).unwrap();
        env.perftap("import stacks -o out").ok();
        fs::write(env.path("token"), "\u{feff}s3cret-token\r\n").unwrap();
        fs::write(env.path("wrong"), "other-token").unwrap();
        let push = |scheme: &str, options: &str| {
            let mut command = env.perftap(&format!("push out --push {scheme}://{} {options}", collector.address));
            command.env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "client.pem").env("OTEL_EXPORTER_OTLP_PROFILES_CLIENT_KEY", "client.key");
            command
        };
        push("https", "--push-token-file token").fails(&["certificate", "--push-ca"]);
        push("http", "--push-token-file token").fails(&["use https://"]);
        push("https", "--push-ca stacks").fails(&["stacks has no certificate"]);
        push("https", "--push-ca ca.pem").env("OTEL_EXPORTER_OTLP_PROFILES_CLIENT_KEY", "server.key").fails(&["server.key is not the key"]);
        let refused = push("https", "--push-ca ca.pem --push-token-file wrong").fails(&["401", "check the token"]);
        assert!(!refused.stderr.contains("other-token"), "{}", refused.stderr);
        push("https", "--push-ca ca.pem --push-token-file token --push-format pyroscope").fails(&["404", "--push-format"]);
        push("https", "--push-token-file token").env("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem").ok();

        let received = collector.stop();
        assert!(received.0.len() > 3, "{received:?}");
        assert_eq!(received.0.iter().map(|it| it.under("main")).sum::<u64>(), 300 * 301 / 2);
    }
}
