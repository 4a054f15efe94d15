//! Connections that the owner lets pass unread. Only their first bytes are checked, for the host
//! that they name.

use std::io;

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, split};

use super::refusal::Refusal;
use super::relay::pump;
use super::upstream::Upstream;
use crate::policy::{Endpoint, Host};
use crate::workers::net::{MAX_HEAD, Stream};

pub const TLS_HANDSHAKE: u8 = 0x16;
const HTTP_METHODS: [&str; 7] = [
    "GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ",
];

/// What the client's first bytes say about the host that it wants.
#[derive(Debug, PartialEq)]
enum Opening {
    Incomplete,
    Names(Vec<String>),
    Unreadable,
}

pub async fn carry(
    endpoint: &Endpoint,
    client: impl Stream,
    upstream: Upstream,
) -> Result<(), Refusal> {
    let (mut from_client, to_client) = split(client);
    let (from_server, to_server) = split(upstream);
    let outward = async {
        let first = checked_opening(&mut from_client, endpoint).await?;
        pump(first.chain(from_client), to_server).await
    };
    let outcome = tokio::try_join!(outward, pump(from_server, to_client));
    match outcome.map_err(io::Error::downcast) {
        Err(Ok(refusal)) => Err(refusal),
        _ => Ok(()),
    }
}

/// Refuses a TLS server name or a Host header that is not the one that was allowed.
pub fn expect_name(name: &str, endpoint: &Endpoint) -> Result<(), Refusal> {
    let named: Option<Host> = Endpoint::parse(name, 0).ok().map(|named| named.host);
    if named.as_ref() == Some(&endpoint.host) {
        return Ok(());
    }
    Err(Refusal::forbidden(format!(
        "the connection is to {}, but asks for {name:.253}",
        endpoint.host
    )))
}

async fn checked_opening(
    client: &mut (impl AsyncRead + Unpin),
    endpoint: &Endpoint,
) -> io::Result<io::Cursor<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(2048);
    // All the bytes are parsed again after each read, so the number of reads is limited too.
    for _ in 0..4096 {
        let ended = client.read_buf(&mut bytes).await? == 0;
        match opening(&bytes) {
            Opening::Names(names) => {
                let checked = names
                    .iter()
                    .try_for_each(|name| expect_name(name, endpoint));
                checked.map_err(io::Error::other)?;
                return Ok(io::Cursor::new(bytes));
            }
            Opening::Incomplete if !ended && bytes.len() < MAX_HEAD => {}
            Opening::Incomplete | Opening::Unreadable => break,
        }
    }
    Err(io::Error::other(Refusal::malformed(
        "the connection opens like TLS or HTTP, but the name that it asks for cannot be read",
    )))
}

fn opening(bytes: &[u8]) -> Opening {
    let http = |method: &&str| bytes.starts_with(method.as_bytes());
    match bytes {
        [TLS_HANDSHAKE] => Opening::Incomplete,
        [TLS_HANDSHAKE, 3, ..] => tls_opening(bytes),
        _ if HTTP_METHODS.iter().any(http) => http_opening(bytes),
        _ => Opening::Names(Vec::new()),
    }
}

fn tls_opening(mut bytes: &[u8]) -> Opening {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        if acceptor.read_tls(&mut bytes).is_err() {
            return Opening::Unreadable;
        }
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let name = accepted.client_hello().server_name().map(str::to_owned);
                return Opening::Names(Vec::from_iter(name));
            }
            Err(_) => return Opening::Unreadable,
        }
    }
    Opening::Incomplete
}

fn http_opening(bytes: &[u8]) -> Opening {
    let mut headers = [httparse::EMPTY_HEADER; 128];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Partial) => Opening::Incomplete,
        Ok(httparse::Status::Complete(_)) => Opening::Names(
            (request.headers.iter())
                .filter(|header| header.name.eq_ignore_ascii_case("host"))
                .map(|header| String::from_utf8_lossy(header.value).into_owned())
                .collect(),
        ),
        // Other protocols have a GET too.
        Err(_) if request.version.is_none() => Opening::Names(Vec::new()),
        Err(_) => Opening::Unreadable,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;

    fn hello(name: &'static str) -> Vec<u8> {
        let config = rustls::ClientConfig::builder_with_provider(crate::workers::net::crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        let client = rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap());
        let mut bytes = Vec::new();
        client.unwrap().write_tls(&mut bytes).unwrap();
        bytes
    }

    fn names(name: &str) -> Opening {
        Opening::Names(vec![name.into()])
    }

    #[test]
    fn no_part_of_a_hello_passes_before_its_name_is_known() {
        let hello = hello("a.test");
        assert!((1..hello.len()).all(|end| opening(&hello[..end]) == Opening::Incomplete));
        assert_eq!(opening(&hello), names("a.test"));
    }

    #[test]
    fn a_hello_in_many_records_is_read() {
        let record = |piece: &[u8]| [&[TLS_HANDSHAKE, 3, 1, 0, piece.len() as u8], piece].concat();
        let records: Vec<u8> = hello("a.test")[5..].chunks(7).flat_map(record).collect();
        assert_eq!(opening(&records), names("a.test"));
    }

    #[test]
    fn http_names_its_host_and_other_protocols_pass() {
        assert_eq!(
            opening(b"GET / HTTP/1.1\r\nHOST: b.test\r\n\r\n"),
            names("b.test")
        );
        assert_eq!(
            opening(b"GET / HTTP/1.1\r\nHost : b\r\n\r\n"),
            Opening::Unreadable
        );
        for other in [&b"SSH-2.0-x\r\n"[..], b"GET key\r\n", b"\x16\0\0\0", b""] {
            assert_eq!(opening(other), Opening::Names(Vec::new()));
        }
    }

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_tunnel_openings() {
        let request = b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n".to_vec();
        crate::base::fuzz::bytes(3000, &[hello("a.test"), request], |bytes| {
            let Opening::Names(names) = opening(bytes) else {
                return false;
            };
            // No first part of it would have passed with fewer names checked.
            let half = &bytes[..bytes.len().min(8).max(bytes.len() / 2)];
            assert!(!matches!(opening(half), Opening::Names(early) if early != names));
            !names.is_empty()
        });
    }
    crate::base::fuzz::target!(fuzz_tunnel_openings);

    proptest! {
        #[test]
        fn a_damaged_hello_never_names_a_host_that_it_does_not_hold(at in 2..200usize, byte: u8) {
            let mut hello = hello("a.test");
            hello[at] = byte;
            if let Opening::Names(names) = opening(&hello) {
                let text = String::from_utf8_lossy(&hello).to_lowercase();
                prop_assert!(names.iter().all(|name| text.contains(name)));
            }
        }
    }
}
