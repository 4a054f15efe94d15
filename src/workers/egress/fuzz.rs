//! Mutated requests, names, model calls and answers.

use hyper::HeaderMap;
use hyper::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::broker::Scrubber;
use super::intent::{self, Kind};
use super::{guard, head};
use crate::base::fuzz;
use crate::policy::{Endpoint, Intent};
use crate::workers::net::Origin;

/// The head as hyper hands it over, and the body.
fn split(bytes: &[u8]) -> Option<(Parts, &[u8])> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(length) = parsed.parse(bytes).ok()? else {
        return None;
    };
    let mut request = hyper::Request::builder();
    request = request.method(parsed.method?).uri(parsed.path?);
    for header in parsed.headers {
        request = request.header(header.name, header.value);
    }
    Some((request.body(()).ok()?.into_parts().0, &bytes[length..]))
}

#[cfg_attr(not(fuzzing), test)]
fn fuzz_http_requests() {
    let origin: Origin = "a.test".parse().unwrap();
    let samples = [
        "GET https://a.test/%61/b.c?service=git-receive-pack&_method=x HTTP/1.1\r\nHost: a.test\r\n\r\n",
        "GET /a/b HTTP/1.1\r\nHost: A.test.:443\r\nConnection: Upgrade, x\r\nUpgrade: websocket\r\n\r\n",
        "POST /r/git-upload-pack HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 3\r\n\
         Content-Type: application/x-git-upload-pack-request\r\n\r\n0014command=ls-refs\n00010009peel\n0000",
        "POST /r/info/lfs/objects/batch HTTP/1.1\r\nX-Original-URL: /\r\n\
         Content-Type: application/vnd.git-lfs+json\r\n\r\n{\"operation\":\"download\",\"objects\":[]}",
    ];
    fuzz::bytes(5000, &samples, |bytes| {
        let Some((mut head, body)) = split(bytes) else {
            return false;
        };
        let Ok(path) = head::admit(&mut head, &origin) else {
            return false;
        };
        assert!(path.starts_with('/') && path.split('/').all(|part| part != ".."));
        let has = |name| head.headers.contains_key(name);
        assert!(!(has(TRANSFER_ENCODING) && has(CONTENT_LENGTH)));
        for host in head.headers.get_all(HOST) {
            let url = format!("https://{}/", host.to_str().unwrap());
            assert_eq!(Origin::of_url(&url.parse().unwrap()).unwrap(), origin);
        }
        match intent::classify(&head, &path, !body.is_empty()) {
            Kind::Known(Intent::Read) => assert!(body.is_empty() && head.method.is_safe()),
            Kind::ReadIf(reads) => return reads(body),
            _ => {}
        }
        true
    });
}
crate::base::fuzz::target!(fuzz_http_requests);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_host_names() {
    let samples = [
        "Api.Example.com.:8443",
        "añó.example",
        "xn--a-rga.example",
        "0x7f.1",
        "[::ffff:192.0.2.1]:80",
        "[2001:db8::1]",
    ];
    fuzz::text(5000, &samples, |text| {
        let Ok(endpoint) = Endpoint::parse(text, 443) else {
            return false;
        };
        // The name that is decided is the name that is dialled.
        let spelled = endpoint.to_string();
        let plain =
            |c: char| matches!(c, 'a'..='z' | '0'..='9' | '.' | '-' | '_' | ':' | '[' | ']');
        assert!(spelled.chars().all(plain));
        assert_eq!(Endpoint::parse(&spelled, 1).unwrap(), endpoint);
        true
    });
}
crate::base::fuzz::target!(fuzz_host_names);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_model_requests() {
    let samples = [
        r#"{"model":"m","tools":[{"type":"custom","name":"web_fetch","input_schema":{"type":"object"}}],"x_mcp_servers":[{"url":"https://a.test"}]}"#,
        r#"{"messages":[{"content":[{"type":"image","source":{"type":"base64","data":"é"}},{"image_url":{"url":"data:,x"}}]}],"n":-1.5e3}"#,
    ];
    let passes = |body: &[u8]| guard::check_body(&HeaderMap::new(), body, &[]).is_ok();
    fuzz::bytes(3000, &samples, |body| {
        if body.is_empty() || !passes(body) {
            return false;
        }
        // Another parser reads it alike, and nothing in it hides a feature beside it.
        let mut request: serde_json::Value = serde_json::from_slice(body).unwrap();
        assert!(passes(request.to_string().as_bytes()));
        if let Some(members) = request.as_object_mut() {
            members.insert("tools".into(), serde_json::json!([{"type": "web_fetch_1"}]));
            assert!(!passes(request.to_string().as_bytes()));
        }
        true
    });
}
crate::base::fuzz::target!(fuzz_model_requests);

#[cfg_attr(not(fuzzing), test)]
fn fuzz_scrubbed_answers() {
    const SECRETS: [&str; 2] = ["sk-sk-01/3456789", "6789-6789-6789"];
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let runtime = runtime.unwrap();
    let sample = "\x05sk-sk-sk-01/3456789-6789-6789-6789 sk-sk-01\\/3456789 sk-sk-01/345";
    fuzz::bytes(2000, &[sample], |bytes| {
        let size = usize::from(bytes.first().copied().unwrap_or(0)).max(bytes.len() / 50) + 1;
        let mut pieces: Box<dyn AsyncRead + Unpin> = Box::new(tokio::io::empty());
        for piece in bytes.chunks(size) {
            pieces = Box::new(pieces.chain(piece));
        }
        let (scrubber, mut passed) = (Scrubber::new(SECRETS.map(Into::into).into()), Vec::new());
        runtime
            .block_on(scrubber.pump(pieces, &mut passed))
            .unwrap();
        assert_eq!(passed.len(), bytes.len());
        assert!((passed.iter().zip(bytes)).all(|(new, old)| new == old || *new == b'*'));
        let shown = String::from_utf8_lossy(&passed);
        assert!(!SECRETS.iter().any(|secret| shown.contains(secret)));
        passed != bytes
    });
}
crate::base::fuzz::target!(fuzz_scrubbed_answers);
