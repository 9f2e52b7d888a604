//! Downloads from a mock server on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use perftap_binary::names::Search;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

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
            sender.send(read_request(&stream).unwrap()).ok();
            match &body {
                Some(body) => respond(&mut stream, body),
                None => kept_waiting.push(stream),
            }
        }
    });
    (url, requests)
}

/// Answers every request with `body` over TLS, with the certificate and the key in `NAME.crt` and
/// `NAME.pk8`. Gives its URL.
fn serve_tls(build_dir: &BuildDir, name: &str, body: Vec<u8>) -> String {
    let certificate = CertificateDer::from(build_dir.read(&format!("{name}.crt")));
    let key = PrivateKeyDer::Pkcs8(build_dir.read(&format!("{name}.pk8")).into());
    #[allow(deprecated, reason = "the client uses ring too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![certificate], key);
    let (config, listener) = (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let mut stream =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
            if read_request(&mut stream).is_some() {
                respond(&mut stream, &body);
            }
        }
    });
    url
}

/// Reads a request's head, and gives its first line.
fn read_request(stream: impl Read) -> Option<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).reduce(|first, _| first)
}

fn respond(stream: &mut impl Write, body: &[u8]) {
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).and_then(|()| stream.flush()).ok();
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

/// Makes two certificate authorities. `private` signs `server` for the loopback address, and
/// `misnamed` for another name.
const MAKE_CERTIFICATES: &str = "
    new_key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    for ca in private unrelated; do
        mkdir $ca
        openssl req -x509 $new_key -keyout $ca.key -out $ca/ca.pem -subj /CN=$ca -days 2
    done
    sign() {
        echo subjectAltName=$2 >$1.ext
        openssl req $new_key -keyout $1.key -out $1.csr -subj /CN=$1
        openssl x509 -req -in $1.csr -CA private/ca.pem -CAkey private.key -set_serial $3 \\
            -days 2 -extfile $1.ext -outform DER -out $1.crt
        openssl pkcs8 -topk8 -nocrypt -in $1.key -outform DER -out $1.pk8
    }
    sign server IP:127.0.0.1 1
    sign misnamed DNS:debuginfod.invalid 2
";

#[test]
fn an_https_server_needs_a_certificate_from_a_trusted_authority() {
    let build_dir = build_dir!("g++", "openssl");
    build_separate(&build_dir, "-Wl,--build-id");
    build_dir.run(MAKE_CERTIFICATES);
    let [server, misnamed] =
        ["server", "misnamed"].map(|name| serve_tls(&build_dir, name, build_dir.read("kept.dbg")));
    let [private, other] =
        ["private", "unrelated"].map(|it| build_dir.path(it).display().to_string());
    let (private_file, other_file) = (format!("{private}/ca.pem"), format!("{other}/ca.pem"));
    let both_folders = format!("{other}:{private}");
    let (file, folder) = ("SSL_CERT_FILE", "SSL_CERT_DIR");
    for (url, variables, is_trusted) in [
        (&server, vec![], false),
        (&server, vec![(file, &*other_file), (folder, &*other)], false),
        (&misnamed, vec![(file, &*private_file)], false),
        (&server, vec![(file, &*private_file)], true),
        (&server, vec![(folder, &*both_folders)], true),
        (&server, vec![(file, "/nonexistent"), (folder, &*private)], true),
    ] {
        build_dir.run("rm -rf cache");
        let variables = [&variables[..], &[("DEBUGINFOD_URLS", url)]].concat();
        let expected: &[&str] = if is_trusted { &CPP_CHAIN } else { &UNNAMED };
        assert_eq!(chain(&build_dir, &search(&build_dir, &variables)), expected, "{variables:?}");
    }
}
