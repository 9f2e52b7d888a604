//! Downloads from a mock server on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{Receiver, channel};

use perftap_binary::names::Search;

use crate::debug_files::{NAMELESS, build_separate};
use crate::workshop::{CPP_CHAIN, Workshop, hex, outline, workshop};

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

fn search(workshop: &Workshop, variables: &[(&str, &str)]) -> Search {
    Search::with_environment(Vec::new(), |name| match name {
        "XDG_CACHE_HOME" => Some(workshop.path("cache").into()),
        _ => variables.iter().find(|variable| variable.0 == name).map(|variable| variable.1.into()),
    })
}

fn chain(workshop: &Workshop, search: &Search) -> Vec<String> {
    outline(&workshop.marked_calls("program", &mut workshop.names("program", search)))
}

#[test]
fn the_right_file_is_downloaded_once_and_kept_private() {
    let workshop = workshop!("g++");
    build_separate(&workshop, "-Wl,--build-id");
    let (wrong, _) = serve(Some(workshop.read("other.dbg")));
    let (right, requests) = serve(Some(workshop.read("kept.dbg")));
    let urls = format!("{wrong} {right}");
    for _ in 0..2 {
        assert_eq!(chain(&workshop, &search(&workshop, &[("DEBUGINFOD_URLS", &urls)])), CPP_CHAIN);
    }
    let id = hex(workshop.image("program").build_id());
    let request = format!("GET /buildid/{id}/debuginfo HTTP/1.1");
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), [request]);
    let cache = workshop.path("cache/perftap/debuginfod");
    assert_eq!(cache.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(cache.read_dir().unwrap().count(), 1);
    assert_eq!(chain(&workshop, &search(&workshop, &[])), NAMELESS);
}

#[test]
fn a_large_file_and_a_silent_server_are_given_up() {
    let workshop = workshop!("g++");
    build_separate(&workshop, "-Wl,--build-id");
    let (url, _) = serve(Some(workshop.read("kept.dbg")));
    let capped = search(&workshop, &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_MAXSIZE", "1000")]);
    assert_eq!(chain(&workshop, &capped), NAMELESS);

    let (url, requests) = serve(None);
    let impatient = search(&workshop, &[("DEBUGINFOD_URLS", &url), ("DEBUGINFOD_TIMEOUT", "1")]);
    for _ in 0..2 {
        assert_eq!(chain(&workshop, &impatient), NAMELESS);
    }
    requests.recv().unwrap();
    assert_eq!(requests.try_iter().count(), 0);
    assert_eq!(workshop.path("cache/perftap/debuginfod").read_dir().unwrap().count(), 0);
}
