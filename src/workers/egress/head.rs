//! The head of a message: what is checked in it, and what does not travel past the proxy.

use hyper::HeaderMap;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, EXPECT, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Method, Version};
use percent_encoding::percent_decode_str;

use super::refusal::Refusal;
use super::tunnel::expect_name;
use crate::policy::Endpoint;
use crate::workers::net::Origin;

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];
/// Headers with which a front server can be steered to another host or path than the one decided.
const REROUTING: [&str; 7] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "x-http-host-override",
    "x-original-url",
    "x-rewrite-url",
];

/// Checks that a request is for `origin` and has one meaning, and removes what only concerns this hop.
/// Returns the path by which it is decided.
pub fn admit(head: &mut Parts, origin: &Origin) -> Result<String, Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::forbidden("a host may not be used as a proxy"));
    }
    check_host(head, origin)?;
    let mut encodings = head.headers.get_all(TRANSFER_ENCODING).iter();
    if let Some(encoding) = encodings.next() {
        if !encoding.as_bytes().eq_ignore_ascii_case(b"chunked") || encodings.next().is_some() {
            return Err(Refusal::malformed("the only transfer encoding is chunked"));
        }
        head.headers.remove(CONTENT_LENGTH);
    }
    let websocket = head.method == Method::GET && is_websocket(&head.headers);
    strip_hop(&mut head.headers, websocket);
    head.headers.remove(EXPECT);
    let rerouting = |name: &&HeaderName| is_among(name, &REROUTING);
    for name in Vec::from_iter(head.headers.keys().filter(rerouting).cloned()) {
        head.headers.remove(name);
    }
    head.version = Version::HTTP_11;
    decided_path(head.uri.path())
}

fn check_host(head: &Parts, origin: &Origin) -> Result<(), Refusal> {
    let headers = head.headers.get_all(HOST);
    if headers.iter().count() > 1 {
        return Err(Refusal::malformed("there is more than one Host header"));
    }
    let in_header = headers.iter().map(|value| value.to_str().unwrap_or(""));
    let in_target = head.uri.authority().map(|authority| authority.as_str());
    for name in in_header.chain(in_target) {
        expect_name(name, &origin.endpoint)?;
        if !Endpoint::parse(name, origin.endpoint.port).is_ok_and(|named| named == origin.endpoint)
        {
            return Err(Refusal::forbidden(format!(
                "it asks for another port: {name}"
            )));
        }
    }
    Ok(())
}

/// Whether a header is one of `names`. Many servers read `_` in a name as `-`.
pub fn is_among(name: &HeaderName, names: &[&str]) -> bool {
    let dashed = || {
        name.as_str()
            .bytes()
            .map(|b| if b == b'_' { b'-' } else { b })
    };
    names.iter().any(|known| dashed().eq(known.bytes()))
}

pub fn is_websocket(headers: &HeaderMap) -> bool {
    let protocol = headers.get(UPGRADE).map(HeaderValue::as_bytes);
    protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

/// Removes the headers of one hop. No upgrade survives but that to a WebSocket.
pub fn strip_hop(headers: &mut HeaderMap, websocket: bool) {
    let named: Vec<HeaderName> = (headers.get_all(CONNECTION).iter())
        .flat_map(|value| value.as_bytes().split(|&b| b == b','))
        .filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok())
        .collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// A path with needless escapes undone, so that rules see what the server will. One that servers
/// could resolve to somewhere else is refused.
fn decided_path(path: &str) -> Result<String, Refusal> {
    let once = percent_decode_str(path).decode_utf8_lossy();
    let twice = percent_decode_str(&once).decode_utf8_lossy();
    let dots = |segment: &str| matches!(segment.split([';', '\0']).next(), Some("." | ".."));
    if !path.starts_with('/') || path.contains('\\') || twice.split(['/', '\\']).any(dots) {
        return Err(Refusal::malformed(
            "a path starts with /, and holds no backslash and no . or .. segment",
        ));
    }
    let mut pieces = path.split('%');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let byte = piece
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok());
        match byte.filter(|b| b.is_ascii_alphanumeric() || b"-._~".contains(b)) {
            Some(byte) => plain.extend([char::from(byte)].into_iter().chain(piece[2..].chars())),
            None => plain.extend(["%", piece]),
        }
    }
    Ok(plain)
}

/// The decoded names and values in a request's query.
pub fn query_pairs(head: &Parts) -> impl Iterator<Item = (String, String)> {
    let parts = head.uri.query().unwrap_or("").split(';');
    parts.flat_map(|part| url::form_urlencoded::parse(part.as_bytes()).into_owned())
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    pub fn head(method: &str, target: &str, headers: &[(&str, &str)]) -> Parts {
        let mut request = hyper::Request::builder().method(method).uri(target);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request.body(()).unwrap().into_parts().0
    }

    fn admitted(target: &str, headers: &[(&str, &str)]) -> Option<Parts> {
        let mut head = head("GET", target, headers);
        admit(&mut head, &"a.test".parse().unwrap())
            .ok()
            .map(|_| head)
    }

    #[test]
    fn every_spelling_of_another_host_is_refused() {
        for host in ["a.test", "A.Test.", "a.test:443"] {
            assert!(admitted("/", &[("host", host)]).is_some(), "{host}");
        }
        for host in [
            "b.test",
            "a.test:80",
            "a.test@b.test",
            "a.test b.test",
            "a.test,b.test",
            "",
        ] {
            assert!(admitted("/", &[("host", host)]).is_none(), "{host}");
        }
        assert!(admitted("/", &[("host", "a.test"), ("host", "a.test")]).is_none());
        assert!(admitted("https://b.test/", &[("host", "a.test")]).is_none());
    }

    #[test]
    fn other_upgrades_and_rerouting_headers_are_dropped() {
        let headers = [
            ("connection", "Upgrade, HTTP2-Settings"),
            ("upgrade", "h2c"),
            ("http2-settings", "x"),
            ("x_original_url", "/admin"),
            ("proxy-authorization", "x"),
        ];
        assert!(admitted("/", &headers).unwrap().headers.is_empty());
    }

    #[test]
    fn paths_have_one_meaning() {
        assert_eq!(decided_path("/%61/@x%2fy/%").unwrap(), "/a/@x%2fy/%");
        for path in [
            "/a/../b",
            "/a/%2e%2E/b",
            "/a/..%2fb",
            "/a/..;/b",
            "/%252e%252e/",
            "/a\\b",
            "*",
        ] {
            assert!(decided_path(path).is_err(), "{path}");
        }
    }

    proptest! {
        #[test]
        fn a_decided_path_has_no_dot_segment(path in "/(%2e|%2f|%25|%|2|e|é|\\.|/|a){0,12}") {
            if let Ok(plain) = decided_path(&path) {
                prop_assert!(plain.split('/').all(|segment| segment != ".." && segment != "."));
            }
        }
    }
}
