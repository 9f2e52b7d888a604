//! The subset of HTTP/1.1 that a browser needs. Every length has a limit.

use std::io::{self, BufRead, Read, Write};

const MAX_HEAD_SIZE: u64 = 64 << 10;
const MAX_BODY_SIZE: u64 = 1 << 20;
const MAX_HEADERS: usize = 100;

/// The Content-Security-Policy: the page runs only its own scripts, connects only to us, and cannot
/// turn text into markup.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    headers: Vec<(String, String)>,
    pub(super) body: Vec<u8>,
}

impl Request {
    /// Reads the next request. What is malformed or too long is `InvalidData`.
    pub(super) fn read(stream: &mut impl BufRead) -> io::Result<Self> {
        let invalid = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why);
        let (mut head, mut limited) = (Vec::new(), stream.take(MAX_HEAD_SIZE));
        while !head.ends_with(b"\r\n\r\n") {
            if limited.read_until(b'\n', &mut head)? == 0 {
                return Err(match limited.limit() {
                    0 => invalid("the request's head is too long"),
                    _ => io::ErrorKind::UnexpectedEof.into(),
                });
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(|error| invalid(&error.to_string()))?;
        let text = |it: &httparse::Header| {
            (it.name.to_ascii_lowercase(), String::from_utf8_lossy(it.value).into_owned())
        };
        let mut request = Self {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            headers: parsed.headers.iter().map(text).collect(),
            body: Vec::new(),
        };
        let length = request.header("content-length").map_or(Some(0), |it| it.parse().ok());
        let length = length
            .filter(|&it| it <= MAX_BODY_SIZE && request.header("transfer-encoding").is_none())
            .ok_or_else(|| invalid("a body needs a Content-Length of at most 1 MiB"))?;
        request.body.resize(length as usize, 0);
        stream.read_exact(&mut request.body)?;
        Ok(request)
    }

    /// A header, by its name in lower case.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| &*header.1)
    }
}

pub(super) struct Response {
    pub(super) status: &'static str,
    pub(super) kind: &'static str,
    pub(super) body: String,
}

impl Response {
    pub(super) fn error(status: &'static str, why: &str) -> Self {
        Self { status, kind: "text/plain", body: why.into() }
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { status, kind, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\n\
             Content-Security-Policy: {CSP}\r\nX-Content-Type-Options: nosniff\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\nCache-Control: no-store\r\n\r\n",
            body.len()
        );
        out.write_all(head.as_bytes())?;
        out.write_all(body.as_bytes())
    }
}
