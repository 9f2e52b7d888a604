//! What the server of `perftap view` refuses, and which source files it and the export show.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use perftap_format::*;
use serde_json::{Value, json};

use crate::support::{Run, TestEnv, wait_until};

struct Server {
    child: Child,
    host: String,
    token: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let (host, token) =
            line.trim().trim_start_matches("http://").split_once("/#token=").unwrap();
        Self { child, host: host.into(), token: token.into() }
    }

    /// The status and the body of the answer.
    fn send(&self, first_line: &str, headers: &[&str], body: &str) -> (u32, String) {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let length = format!("Content-Length: {}", body.len());
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let request = format!("{first_line} HTTP/1.1\r\n{headers}{length}\r\n\r\n{body}");
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.shutdown(Shutdown::Write))
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn call(&self, name: &str, body: Value) -> String {
        let headers = ["Host: localhost", &format!("Authorization: Bearer {}", self.token)];
        self.send(&format!("POST /api/{name}"), &headers, &body.to_string()).1
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

on_collectors! { perf;
    fn only_its_own_page_with_the_token_changes_anything(env) {
        let server = Server::start(&mut env.perftap("view --no-open"));
        assert!(server.host.starts_with("127.0.0.1:"));
        let save = json!({ "order": "save", "name": "made", "settings": {}, "replace": false }).to_string();
        let (host, token) =
            ("Host: localhost:9", &*format!("Authorization: Bearer {}", server.token));
        let wrong = format!("Authorization: Bearer {}", "0".repeat(server.token.len()));
        let refused: [(&str, &[&str], u32); 10] = [
            ("POST", &[host], 403),
            ("POST", &[host, &wrong], 403),
            ("POST", &[host, "Authorization: Bearer "], 403),
            ("POST", &[token], 403),
            ("POST", &["Host: localhost.example.invalid:9", token], 403),
            ("POST", &[host, token, "Origin: http://example.invalid"], 403),
            ("POST", &[host, token, "Origin: http://localhost:10"], 403),
            ("POST", &[host, token, "Origin: null"], 403),
            ("POST", &[host, token, "Content-Length: 99999999999"], 400),
            ("GET", &[host, token], 405),
        ];
        for (method, headers, status) in refused {
            assert_eq!(
                server.send(&format!("{method} /api/control"), headers, &save).0,
                status,
                "{headers:?}"
            );
            assert!(!env.path("made.toml").exists());
        }
        let ours = [host, token, "Origin: http://localhost:9"];
        assert_eq!(server.send("POST /api/control", &ours, &save).0, 200);
        assert!(env.path("made.toml").exists());
        assert_eq!(server.send("GET /made.toml", &ours, "").0, 404);

        let port = server.host.split_once(':').unwrap().1;
        env.perftap(&format!("view --no-open --port {port}")).fails(&["cannot listen", "--port"]);
        env.perftap("view --no-open perftap").fails(&["not a perftap recording"]);
    }
}

on_collectors! { perf;
    fn serves_only_the_recordings_of_its_folder(env) {
        env.record("-- true");
        fs::create_dir(env.path("served")).unwrap();
        fs::copy(env.path("out"), env.path("served/inside")).unwrap();
        symlink("../out", env.path("served/link")).unwrap();
        let server = Server::start(&mut env.perftap("view --no-open served"));
        let about = |file: &str| {
            server.call("query", json!({ "file": file, "question": { "view": "about" } }))
        };
        assert!(about("inside").contains("metrics"));
        for file in ["../out", "link", "..", env.path("out").to_str().unwrap()] {
            assert!(about(file).contains("not a file in this folder"), "{file}");
        }
        let listed = server.call("control", json!({ "order": "folder" }));
        assert!(listed.contains("inside") && !listed.contains("link"));
        server.call("control", json!({ "order": "save", "name": "../made", "settings": {}, "replace": false }));
        assert!(!env.path("made.toml").exists());
    }
}

on_collectors! { perf;
    fn the_browser_gets_the_token_through_a_private_file(env) {
        fs::write(env.path("browser"), "#!/bin/sh\necho \"$@\" >words.new; mv words.new words\n")
            .unwrap();
        env.command("install browser opener").ok();
        let server = Server::start(env.perftap("view").env("BROWSER", env.path("opener")));
        wait_until("the browser has started", || env.path("words").exists());
        let words = fs::read_to_string(env.path("words")).unwrap();
        assert!(!words.contains(&server.token));
        assert!(fs::read_to_string(words.trim()).unwrap().contains(&server.token));
        assert_eq!(fs::metadata(words.trim()).unwrap().permissions().mode() & 0o077, 0);
        server.call("control", json!({ "order": "folder" }));
        assert!(fs::metadata(words.trim()).is_err());
    }
}

/// Writes a recording in which `f`, at some place of a real module, claims to be line 1 of a file.
fn claim(env: &TestEnv, name: &str, md5: Option<[u8; 16]>) {
    let real = perftap_report::Profile::load(File::open(env.path("out")).unwrap()).unwrap();
    let is_sixty =
        |site: &&perftap_report::model::Site| real.code.function(site.function).name == "sixty";
    let site = real.code.sites.iter().find(is_sixty).unwrap();
    let mut writer =
        Writer::new(File::create(env.path("claim")).unwrap(), Origin::default()).unwrap();
    let module = writer.module(real.code.module_of(site.function).unwrap().file.clone());
    let file = writer.file(SourceFile { path: env.path(name).to_str().unwrap().into(), md5 });
    let at = Some(SourceLine { file, line: 1 });
    let function =
        writer.function(Function { module, name: Some("f".into()), extent: None, source: at });
    let (frame, _) =
        writer.frame(Frame { module, address: site.address.unwrap(), found: Found::Interrupted });
    writer.name(FrameName { frame, calls: vec![Call { function, at }] });
    let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
    let thread = writer.thread(Thread { process, tid: 1, name: "p".into(), start: 0 });
    let stack = writer.stack(StackId::WHOLE, frame);
    writer.sample(Sample { time: 0, thread, stack, weight: 1, cpu: 0 });
    writer.finish().unwrap();
}

on_collectors! { perf;
    fn source_is_shown_only_if_verified(env) {
        const SECRET: &str = "hunter2";
        const CODE: &str = "burn(6 * step)";
        env.build("split.c -g -gdwarf-4 -o split");
        env.record("-- ./split 100");
        let export =
            |words: &str| env.perftap(&format!("export --format html {words}")).ok().stdout;
        assert!(export("out --with-source").contains(CODE));
        assert!(!export("out").contains(CODE));

        let server = Server::start(&mut env.perftap("view --no-open"));
        let question =
            json!({ "file": "claim", "question": { "view": "source", "function": "f" } });
        for name in ["secret.c", ".env"] {
            fs::write(env.path(name), SECRET).unwrap();
            claim(env, name, Some([7; 16]));
            let answer = server.call("query", question.clone());
            assert!(answer.contains("--source-path") && !answer.contains(SECRET));
            assert!(!export("claim --with-source").contains(SECRET));
            // A folder that the user names is trusted, but only for source files.
            assert_eq!(
                export("claim --with-source --source-path .").contains(SECRET),
                name == "secret.c"
            );
        }
        claim(env, "secret.c", Some(md5::compute(SECRET).0));
        assert!(export("claim --with-source").contains(SECRET));

        // After a rebuild, its source counts only in its own project.
        fs::create_dir(env.path("build")).unwrap();
        for file in ["split.c", "truth.h"] {
            fs::copy(TestEnv::workload(file), env.path(file)).unwrap();
        }
        let build = |options: &str| env.command(&format!("gcc -gdwarf-4 {options} split.c -o build/split")).ok();
        build("-O2");
        env.record("-- build/split 100");
        build("-O1");
        assert!(!export("out --with-source").contains(CODE));
        fs::create_dir(env.path(".git")).unwrap();
        assert!(export("out --with-source").contains(CODE));

        // A binary from an archive, whose mtime is before its birth time, is not trusted.
        let binary = File::open(env.path("split")).unwrap();
        binary.set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
        env.record("-- ./split 100");
        assert!(!export("out --with-source").contains(CODE));
    }
}

on_collectors! { perf;
    fn a_history_and_several_files_are_each_one_recording(env) {
        env.build("split.c -o split");
        env.perftap("record --keep 1h --segment-length 100ms -F 997 -o history -- ./split 400").ok();
        env.perftap("record -o other -- ./split 100").ok();
        for (given, name) in [("history", "history/"), ("history other", "joined/"), ("history --from -1h", "joined/")] {
            let mut server = Server::start(&mut env.perftap(&format!("view --no-open {given}")));
            server.token.truncate(32);
            let head = server.call("query", json!({ "file": name, "question": { "view": "head" } }));
            let total = &env.json(&format!("report {given} --format json"))["total"];
            assert!(total.as_u64() > Some(0) && head.contains(&format!("\"total\":{total}")), "{given}: {head}");
        }
    }
}
