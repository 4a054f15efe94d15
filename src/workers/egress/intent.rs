//! What a request does to its host.

use hyper::Method;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use serde::de::IgnoredAny;

use super::head::{is_among, is_websocket, query_pairs};
use crate::policy::Intent;
use crate::workers::git::pktline::{self, Packet};

const METHOD_OVERRIDES: [&str; 3] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];
/// How the lines of a fetch start, in versions 0 to 2 of git's protocol.
const FETCH_WORDS: &str = "agent command=bundle-uri command=fetch command=ls-refs deepen \
    deepen-not deepen-relative deepen-since done filter have include-tag no-progress object-format \
    ofs-delta packfile-uris peel promisor-remote ref-prefix server-option session-id shallow \
    sideband-all symrefs thin-pack unborn wait-for-done want want-ref";

/// What reading needs at most: of a request's address and headers, of a fetch's lines other than ids, and of
/// its ids and an LFS batch's objects.
const MAX_HEAD: usize = 16 << 10;
const MAX_WORDS: usize = 32 << 10;
const MAX_IDS: usize = 20_000;
const MAX_OBJECTS: usize = 1000;

/// A request's intent, as far as its head shows it.
pub enum Kind {
    Known(Intent),
    /// It counts as a read only if its body passes this test.
    ReadIf(fn(&[u8]) -> bool),
    Push,
}

pub fn classify(head: &Parts, path: &str, has_body: bool) -> Kind {
    let safe = [Method::GET, Method::HEAD, Method::OPTIONS].contains(&head.method);
    let plain = !is_websocket(&head.headers) && overrides(head).is_empty();
    let push = |text: &str| text.to_ascii_lowercase().contains("git-receive-pack");
    let mut content_types = head.headers.get_all(CONTENT_TYPE).iter();
    if has_body
        && (push(path) || content_types.any(|kind| push(&String::from_utf8_lossy(kind.as_bytes()))))
    {
        return Kind::Push;
    }
    let head_size = head.uri.to_string().len()
        + head
            .headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len())
            .sum::<usize>();
    let plain = plain && head_size <= MAX_HEAD;
    if safe && plain && !has_body {
        let discovery = query_pairs(head).any(|(name, value)| name == "service" && push(&value));
        return Kind::Known(if discovery {
            Intent::PushDiscovery
        } else {
            Intent::Read
        });
    }
    let posts = |suffix: &str, content_type: &str| {
        // Under a second type, a server could read the same bytes as a form.
        let sent = Vec::from_iter(head.headers.get_all(CONTENT_TYPE));
        let with_charset = format!("{content_type}; charset=utf-8");
        (head.method == Method::POST && plain && head.uri.query().is_none())
            && path.ends_with(suffix)
            && matches!(sent[..], [only] if only == content_type || *only == with_charset)
    };
    if posts("/git-upload-pack", "application/x-git-upload-pack-request") {
        Kind::ReadIf(is_git_fetch)
    } else if posts("/info/lfs/objects/batch", "application/vnd.git-lfs+json") {
        Kind::ReadIf(is_lfs_download)
    } else if posts("/info/lfs/locks/verify", "application/vnd.git-lfs+json") {
        Kind::ReadIf(is_lock_list)
    } else {
        Kind::Known(Intent::Send)
    }
}

/// The methods that a request asks its server to use in place of its own.
pub fn overrides(head: &Parts) -> Vec<String> {
    let in_headers = (head.headers.iter())
        .filter(|(name, _)| is_among(name, &METHOD_OVERRIDES))
        .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let in_query = query_pairs(head)
        .filter(|(name, _)| ["_method", "$httpmethod"].contains(&&*name.to_ascii_lowercase()))
        .map(|(_, value)| value);
    let methods = in_headers.chain(in_query);
    methods.map(|method| method.trim().to_uppercase()).collect()
}

fn is_git_fetch(mut body: &[u8]) -> bool {
    let (mut ids, mut words) = (0, 0);
    while !body.is_empty() {
        let line = match pktline::read(&mut body) {
            Ok(Packet::Data(line)) => line,
            Ok(_) => Vec::new(),
            Err(_) => return false,
        };
        let known = |word: &str| {
            let rest = line.strip_prefix(word.as_bytes());
            matches!(rest, Some([] | [b' ' | b'=' | b'\n', ..]))
        };
        let is_id = |id: &[u8]| matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
        match line
            .trim_ascii_end()
            .splitn(2, |&byte| byte == b' ')
            .nth(1)
            .is_some_and(is_id)
        {
            true => ids += 1,
            false => words += 4 + line.len(),
        }
        if ids > MAX_IDS || words > MAX_WORDS {
            return false;
        }
        if !line.is_empty() && (line.len() > 1024 || !FETCH_WORDS.split(' ').any(known)) {
            return false;
        }
    }
    true
}

/// Whether a body is a Git LFS download, with no other field. A JSON API that ignores the end of
/// its path could act on an extra field.
fn is_lfs_download(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only their presence and types are checked")]
    struct Batch {
        operation: String,
        objects: Vec<Object>,
        transfers: Option<Vec<String>>,
        r#ref: Option<IgnoredAny>,
        hash_algo: Option<String>,
    }
    #[derive(serde::Deserialize)]
    struct Object {
        oid: String,
    }
    let is_id = |object: &Object| {
        object.oid.len() <= 64 && object.oid.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    serde_json::from_slice(body).is_ok_and(|batch: Batch| {
        let is_small =
            batch.objects.len() <= MAX_OBJECTS && body.len() <= 1024 + 128 * batch.objects.len();
        batch.operation == "download" && is_small && batch.objects.iter().all(is_id)
    })
}

/// Whether a body only asks for the locks that concern a ref, as git-lfs does before each push.
fn is_lock_list(body: &[u8]) -> bool {
    let fields = serde_json::from_slice::<serde_json::Map<String, serde_json::Value>>(body);
    body.len() <= 512
        && fields.is_ok_and(|fields| {
            fields
                .keys()
                .all(|name| ["ref", "cursor", "limit"].contains(&&**name))
        })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::head::tests::head;
    use super::*;

    fn intent(method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Intent {
        let head = head(method, target, headers);
        match classify(&head, head.uri.path(), !body.is_empty()) {
            Kind::Known(intent) => intent,
            Kind::ReadIf(reads) if reads(body.as_bytes()) => Intent::Read,
            Kind::ReadIf(_) => Intent::Send,
            Kind::Push => Intent::Push,
        }
    }

    #[test]
    fn only_a_plain_request_without_a_body_reads() {
        assert_eq!(intent("GET", "/a?b=c", &[], ""), Intent::Read);
        for sends in [
            intent("GET", "/", &[], "data"),
            intent("get", "/", &[], ""),
            intent("DELETE", "/", &[], ""),
            intent("TRACE", "/", &[], ""),
            intent("GET", "/?a=1&%5Fmethod=delete", &[], ""),
            intent("GET", "/", &[("X_HTTP_Method_Override", "PUT")], ""),
            intent("GET", "/", &[("upgrade", "WebSocket")], ""),
        ] {
            assert_eq!(sends, Intent::Send);
        }
    }

    #[test]
    fn git_is_told_apart_by_what_it_sends() {
        let git = [("content-type", "application/x-git-upload-pack-request")];
        let fetch = |body| intent("POST", "/r/git-upload-pack", &git, body);
        assert_eq!(
            fetch("0014command=ls-refs\n00010009peel\n0000"),
            Intent::Read
        );
        assert_eq!(fetch("000astolen0000"), Intent::Send);
        assert_eq!(fetch("0000PACK"), Intent::Send);
        assert_eq!(fetch("0010want&title=x"), Intent::Send);
        let form = ("content-type", "application/x-www-form-urlencoded");
        let joined = format!("{}, {}", git[0].1, form.1);
        for types in [&[git[0], form][..], &[("content-type", &joined)]] {
            let sent = intent("POST", "/r/git-upload-pack", types, "0012agent=&title=x");
            assert_eq!(sent, Intent::Send);
        }
        let discovery = intent("GET", "/r/info/refs?service=git%2Dreceive-pack", &[], "");
        assert_eq!(discovery, Intent::PushDiscovery);
        assert_eq!(
            intent("PUT", "/r/GIT-receive-pack/", &[], "x"),
            Intent::Push
        );
    }

    #[test]
    fn a_large_file_may_be_fetched_but_not_offered() {
        let lfs = [(
            "content-type",
            "application/vnd.git-lfs+json; charset=utf-8",
        )];
        let batch = |body| intent("POST", "/r/info/lfs/objects/batch", &lfs, body);
        let real = r#"{"operation":"download","objects":[{"oid":"4d7a","size":1}],
            "transfers":["lfs-standalone-file","basic","ssh"],"ref":{"name":"refs/heads/main"},"hash_algo":"sha256"}"#;
        assert_eq!(batch(real), Intent::Read);
        assert_eq!(
            batch(r#"{"operation":"download","objects":[],"query":"mutation {}"}"#),
            Intent::Send
        );
        assert_eq!(
            batch(r#"{"operation":"download","objects":[],"operation":"upload"}"#),
            Intent::Send
        );
    }

    proptest! {
        #[test]
        fn bytes_without_a_word_of_git_are_no_fetch(body in "(00[0-9a-f]{2}|X|é){0,20}X") {
            prop_assert!(!is_git_fetch(body.as_bytes()));
        }
    }
}
