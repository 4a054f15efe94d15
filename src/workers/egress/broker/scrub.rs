//! Keeps a server that echoes a credential from handing it to the cage.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as HttpBody, Frame};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, HeaderName, HeaderValue, SEC_WEBSOCKET_EXTENSIONS,
    TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Response};
use memchr::memmem;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::workers::egress::body::Body;
use crate::workers::egress::refusal::Refusal;
use crate::workers::egress::relay;

/// A shorter value is a dummy, and would be found in ordinary text.
const MIN_SECRET: usize = 8;
/// A piece that ends in up to this many first bytes of a secret is passed on whole. Holding back
/// every `s` that might start `sk-` would stall streams.
const HARMLESS_START: usize = 3;

/// Overwrites secrets with stars in a stream, which keeps its length.
#[derive(Clone, Default)]
pub struct Scrubber {
    secrets: Vec<String>,
    /// The end of the stream so far, if it could be the start of a secret.
    tail: Vec<u8>,
    /// How much of `tail` has been passed on.
    passed: usize,
}

impl Scrubber {
    pub fn new(mut secrets: Vec<String>) -> Self {
        secrets.retain(|secret| secret.len() >= MIN_SECRET);
        let escaped = |secret: &String| {
            let in_url = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            [secret.clone(), in_url, secret.replace('/', "\\/")]
        };
        let mut secrets: Vec<_> = secrets.iter().flat_map(escaped).collect();
        secrets.sort();
        secrets.dedup();
        Self {
            secrets,
            ..Self::default()
        }
    }

    /// Asks the server not to compress its response, so that the response can be searched.
    pub fn prepare(&self, request: &mut HeaderMap) {
        if !self.secrets.is_empty() {
            request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            request.remove(SEC_WEBSOCKET_EXTENSIONS);
        }
    }

    pub fn response(self, response: Response<Body>) -> Result<Response<Body>, Refusal> {
        if self.secrets.is_empty() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let all_are = |name, plain: &str| {
            let mut values = head.headers.get_all(name).iter();
            values.all(|value| value.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
        };
        let readable =
            all_are(CONTENT_ENCODING, "identity") && all_are(TRANSFER_ENCODING, "chunked");
        if !readable && !body.is_end_stream() {
            return Err(Refusal::failure(
                "the server compressed its answer unasked, so it cannot be checked for the credential",
            ));
        }
        head.extensions.remove::<ReasonPhrase>();
        let lowered: Vec<_> = self
            .secrets
            .iter()
            .map(|secret| secret.to_lowercase())
            .collect();
        let telling =
            |name: &&HeaderName| lowered.iter().any(|secret| name.as_str().contains(secret));
        for name in Vec::from_iter(head.headers.keys().filter(telling).cloned()) {
            head.headers.remove(name);
        }
        for value in head.headers.values_mut() {
            let mut bytes = value.as_bytes().to_vec();
            self.blank(&mut bytes);
            *value = HeaderValue::from_bytes(&bytes).map_err(Refusal::failure)?;
        }
        let body = Scrubbed {
            body,
            scrubber: self,
            ended: false,
        };
        Ok(Response::from_parts(head, body.boxed()))
    }

    /// As [`relay::pump`]. The frames that a WebSocket's server sends are not masked.
    pub async fn pump(
        mut self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        if self.secrets.is_empty() {
            return relay::pump(from, to).await;
        }
        let mut piece = vec![0; 16 * 1024];
        while let count @ 1.. = from.read(&mut piece).await? {
            to.write_all(&self.feed(&piece[..count])).await?;
            to.flush().await?;
        }
        to.write_all(&self.finish()).await?;
        to.shutdown().await
    }

    fn blank(&self, bytes: &mut [u8]) {
        for secret in &self.secrets {
            for start in Vec::from_iter(memmem::find_iter(bytes, secret)) {
                bytes[start..start + secret.len()].fill(b'*');
            }
        }
    }

    /// What may be passed on, now that `piece` has come.
    fn feed(&mut self, piece: &[u8]) -> Bytes {
        let mut bytes = [&self.tail, piece].concat();
        self.blank(&mut bytes);
        let begun = |secret: &String| {
            let secret = secret.as_bytes();
            (1..secret.len())
                .rev()
                .find(|&length| bytes.ends_with(&secret[..length]))
        };
        let open = self.secrets.iter().filter_map(begun).max().unwrap_or(0);
        let (start, tail_start) = (self.passed, bytes.len() - open);
        let end = if open > HARMLESS_START {
            tail_start.max(start)
        } else {
            bytes.len()
        };
        (self.tail, self.passed) = (bytes[tail_start..].to_vec(), end - tail_start);
        Bytes::from(bytes).slice(start..end)
    }

    fn finish(&mut self) -> Bytes {
        self.tail.split_off(self.passed).into()
    }
}

/// A scrubbed body. Its trailers are dropped.
struct Scrubbed {
    body: Body,
    scrubber: Scrubber,
    ended: bool,
}

impl HttpBody for Scrubbed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.ended {
            let bytes = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(frame) => self.scrubber.feed(&frame?.into_data().unwrap_or_default()),
                None => {
                    self.ended = true;
                    self.scrubber.finish()
                }
            };
            if !bytes.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.scrubber.tail.len() == self.scrubber.passed
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const SECRET: &str = "sk-sk-0123456789";

    #[test]
    fn a_piece_that_holds_no_secret_is_not_delayed() {
        let mut scrubber = Scrubber::new(vec![SECRET.into()]);
        assert_eq!(scrubber.feed(b"it works"), "it works");
        assert_eq!(scrubber.feed(b"k-sk-01"), "");
        assert_eq!(scrubber.feed(b"!"), "k-sk-01!");
    }

    proptest! {
        #[test]
        fn however_a_stream_is_cut_only_its_secrets_change(
            text in "(sk-sk-0123456789|sk-|sk-sk-012|s| ){0,8}",
            sizes in vec(1..20usize, 200),
        ) {
            let mut scrubber = Scrubber::new(vec![SECRET.into()]);
            let (mut rest, mut output) = (text.as_bytes(), Vec::new());
            for size in sizes {
                let piece;
                (piece, rest) = rest.split_at(size.min(rest.len()));
                output.extend(scrubber.feed(piece));
            }
            output.extend(scrubber.finish());
            for (start, _) in text.match_indices(SECRET) {
                output[start..start + HARMLESS_START].fill(b'*');
            }
            prop_assert_eq!(String::from_utf8(output).unwrap(), text.replace(SECRET, &"*".repeat(SECRET.len())));
        }
    }
}
