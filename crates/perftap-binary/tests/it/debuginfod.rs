//! Downloads from a mock server on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{Receiver, channel};

use perftap_binary::names::Search;

use crate::build_dir::{BuildDir, CPP_CHAIN, build_dir, hex, outline};
use crate::debug_files::{UNNAMED, build_separate};

/// Answers every request with `body`, or never. Gives its URL and the requests' first lines.
fn serve(body: Option<Vec<u8>>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        let mut kept_waiting = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let mut head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            sender.send(head.remove(0)).ok();
            match &body {
                Some(body) => {
                    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
                    stream.write_all(&[head.as_bytes(), body].concat()).ok();
                }
                None => kept_waiting.push(stream),
            }
        }
    });
    (url, requests)
}

fn search(build_dir: &BuildDir, variables: &[(&str, &str)]) -> Search {
    Search::with_environment(Vec::new(), |name| match name {
        "XDG_CACHE_HOME" => Some(build_dir.path("cache").into()),
        _ => variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1.into()),
    })
}

fn chain(build_dir: &BuildDir, search: &Search) -> Vec<String> {
    outline(&build_dir.marked_calls("program", &mut build_dir.names("program", search)))
}

#[test]
fn the_right_file_is_downloaded_once_and_kept_private() {
    let build_dir = build_dir!("g++");
    build_separate(&build_dir, "-Wl,--build-id");
    let (wrong, _) = serve(Some(build_dir.read("other.dbg")));
    let (right, requests) = serve(Some(build_dir.read("kept.dbg")));
    let urls = format!("{wrong} {right}");
    for _ in 0..2 {
        assert_eq!(
            chain(&build_dir, &search(&build_dir, &[("DEBUGINFOD_URLS", &urls)])),
            CPP_CHAIN
        );
    }
    let id = hex(build_dir.image("program").build_id());
    let request = format!("GET /buildid/{id}/debuginfo HTTP/1.1");
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [request]);
    let cache = build_dir.path("cache/perftap/debuginfod");
    assert_eq!(cache.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(cache.read_dir().unwrap().count(), 1);
    assert_eq!(chain(&build_dir, &search(&build_dir, &[])), UNNAMED);
}

#[test]
fn a_large_file_and_a_silent_server_are_given_up() {
    let build_dir = build_dir!("g++");
    build_separate(&build_dir, "-Wl,--build-id");
    let (url, _) = serve(Some(build_dir.read("kept.dbg")));
    let capped = search(&build_dir, &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_MAXSIZE", "1000")]);
    assert_eq!(chain(&build_dir, &capped), UNNAMED);

    let (url, requests) = serve(None);
    let short_timeout =
        search(&build_dir, &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_TIMEOUT", "1")]);
    for _ in 0..2 {
        assert_eq!(chain(&build_dir, &short_timeout), UNNAMED);
    }
    requests.recv().unwrap();
    assert_eq!(requests.try_iter().count(), 0);
    assert_eq!(build_dir.path("cache/perftap/debuginfod").read_dir().unwrap().count(), 0);
}
