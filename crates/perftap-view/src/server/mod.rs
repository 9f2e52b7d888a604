//! The server. It can start programs, so it answers only its own page, and only with the token.
//!
//! GET serves the page's files, which hold no secret. Everything else is a POST to `/api/NAME` with
//! the token in a header. It is not a cookie, because a browser would send that to every port of
//! the machine.

mod http;

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::http::{Request, Response};
use crate::assets;

/// How long a connection may stay silent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// Answers a call, given its name and its body.
type Api<'a> = dyn Fn(&str, &[u8]) -> Result<Value> + Sync + 'a;

/// A server on the loopback interface.
pub struct Server {
    listener: TcpListener,
    port: u16,
    token: String,
}

impl Server {
    /// Listens on a port, or on a free one for 0.
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("cannot listen on port {port} (choose another with --port)")
        })?;
        Ok(Self { port: listener.local_addr()?.port(), listener, token: crate::random_token()? })
    }

    /// The address that opens the page, on a recording if one is named. It holds the token.
    pub fn address(&self, recording: Option<&str>) -> String {
        let file = recording.map(|name| format!("&file={}", assets::percent_encoded(name)));
        format!("http://127.0.0.1:{}/#token={}{}", self.port, self.token, file.unwrap_or_default())
    }

    /// Serves until the process ends, each connection on a thread of its own.
    pub fn run(&self, api: &Api) {
        thread::scope(|scope| {
            for stream in self.listener.incoming() {
                // An error means that the browser has closed the connection, or let it time out.
                let serve_connection = |stream| move || self.serve_connection(&stream, api).ok();
                let started = stream.and_then(|it| {
                    thread::Builder::new().spawn_scoped(scope, serve_connection(it))
                });
                if started.is_err() {
                    // Out of descriptors or threads, until some connection ends.
                    thread::sleep(Duration::from_millis(100));
                }
            }
        });
    }

    fn serve_connection(&self, mut stream: &TcpStream, api: &Api) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
        stream.set_write_timeout(Some(IDLE_TIMEOUT))?;
        let mut input = BufReader::new(stream);
        loop {
            match Request::read(&mut input) {
                Ok(request) => self.respond(&request, api).write(&mut stream)?,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let response = Response::error("400 Bad Request", &error.to_string());
                    return response.write(&mut stream);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn respond(&self, request: &Request, api: &Api) -> Response {
        if !is_from_our_page(request) {
            return Response::error("403 Forbidden", "perftap answers only as localhost");
        }
        match (&*request.method, request.path.strip_prefix("/api/")) {
            ("GET", None) => {
                let path = request.path.trim_start_matches('/');
                match assets::find(if path.is_empty() { "index.html" } else { path }) {
                    Some((kind, text)) => Response { status: "200 OK", kind, body: text.into() },
                    None => Response::error("404 Not Found", "there is no such page"),
                }
            }
            ("POST", Some(_)) if !self.has_token(request) => Response::error(
                "403 Forbidden",
                "the token is missing or out of date; \
                 open the whole address that `perftap view` printed",
            ),
            ("POST", Some(name)) => {
                // A failed query, such as for a function without code, is not an HTTP error.
                let answer = api(name, &request.body)
                    .unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
                Response { status: "200 OK", kind: "application/json", body: answer.to_string() }
            }
            _ => Response::error("405 Method Not Allowed", "files take GET, and calls take POST"),
        }
    }

    /// Compares in constant time.
    fn has_token(&self, request: &Request) -> bool {
        let given = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        given.is_some_and(|given| {
            let pairs = given.bytes().zip(self.token.bytes());
            given.len() == self.token.len() && pairs.fold(0, |sum, (a, b)| sum | (a ^ b)) == 0
        })
    }
}

/// Prevents DNS rebinding: another host name for our address would let that site read our
/// responses. Any port is accepted, since a tunnel may use a different one.
fn is_from_our_page(request: &Request) -> bool {
    let Some(host) = request.header("host") else { return false };
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    ["127.0.0.1", "localhost", "[::1]"].contains(&name)
        && request.header("origin").is_none_or(|it| it.strip_prefix("http://") == Some(host))
}
