//! JSON-RPC messages, and their framing as lines.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt};

use super::budget::Share;
use super::json::{Object, TopLevel};

pub const MAX_BYTES: usize = 32 << 20;
const MAX_ID_BYTES: usize = 1024;
const MEMBERS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;

/// Keys of `_meta` that stand in for the handshake, from revision 2026-07-28 on.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";

/// A string or a number; `1` and `"1"` differ.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Id(Value);

impl Id {
    /// An id for a request of the gateway's own. It is random, so that it cannot collide with a
    /// client's.
    pub fn random() -> Self {
        Self(format!("blindado-{}", crate::base::token::random(12)).into())
    }

    fn in_member(object: &Object, key: &str) -> Option<Self> {
        object
            .raw(key)
            .filter(|id| id.get().len() <= MAX_ID_BYTES)?;
        let id = object.get::<Value>(key)?;
        (id.is_string() || id.is_number()).then_some(Self(id))
    }
}

/// A request (both are set), a notification (no id) or a response (no method).
#[derive(Clone, Debug)]
pub struct Message {
    pub id: Option<Id>,
    pub method: Option<String>,
    pub members: Object,
    /// None for a message of the gateway's own.
    _share: Option<Arc<Share>>,
}

/// What can be told of a message that is refused.
#[derive(Debug)]
pub struct Invalid {
    pub id: Option<Id>,
    /// It was meant as the response to `id`.
    pub is_response: bool,
    pub code: i32,
    pub reason: String,
}

pub type Frame = Result<Message, Invalid>;

impl Invalid {
    fn new(top_level: &TopLevel, code: i32, reason: String) -> Self {
        let members: Object = serde_json::from_slice(&top_level.kept).unwrap_or_default();
        let has = |key| members.raw(key).is_some();
        Self {
            id: Id::in_member(&members, "id"),
            is_response: !has("method") && (has("result") || has("error")),
            code,
            reason,
        }
    }

    pub fn error(&self) -> Message {
        Message::error(self.id.as_ref(), self.code, &self.reason)
    }
}

impl Message {
    /// Parses a server's message. Most of it stays unparsed, so only its length is charged to the
    /// budget.
    pub fn parse(bytes: &[u8]) -> Frame {
        Self::parse_weighing(bytes, bytes.len())
    }

    /// Parses a client's message. The policy may parse all of it, so its parsed size is charged to
    /// the budget.
    pub fn parse_clients(bytes: &[u8]) -> Frame {
        Self::parse_weighing(bytes, crate::base::json::weight(bytes))
    }

    fn parse_weighing(bytes: &[u8], weight: usize) -> Frame {
        let mut share = Share::default();
        let checked = match share.grow(weight).map(|()| serde_json::from_slice(bytes)) {
            Ok(Ok(members)) => {
                Self::check(members, share).map_err(|why| (INVALID_REQUEST, why.to_owned()))
            }
            Ok(Err(error)) if error.is_data() => Err((
                INVALID_REQUEST,
                "a message is one JSON object, not a batch".to_owned(),
            )),
            Ok(Err(error)) => Err((PARSE_ERROR, format!("a message is not JSON: {error}"))),
            Err(reason) => Err((INVALID_REQUEST, reason)),
        };
        checked.map_err(|(code, reason)| {
            let mut top_level = TopLevel::default();
            top_level.feed(bytes);
            Invalid::new(&top_level, code, reason)
        })
    }

    fn check(members: Object, share: Share) -> Result<Self, &'static str> {
        let has = |key| members.raw(key).is_some();
        let (id, method) = (Id::in_member(&members, "id"), members.get("method"));
        let kinds = [has("method"), has("result"), has("error")];
        if members.get::<String>("jsonrpc").as_deref() != Some("2.0") {
            Err("`jsonrpc` must be \"2.0\"")
        } else if members.has_lookalike(&MEMBERS) {
            Err("a member's name is in the wrong case")
        } else if kinds.into_iter().filter(|&has| has).count() != 1 {
            Err("a message has exactly one of `method`, `result` and `error`")
        } else if has("method") && method.is_none() {
            Err("`method` must be a string")
        } else if id.is_none() && (has("result") || has("method") && has("id")) {
            Err("`id` must be a number or a string of at most 1024 bytes")
        } else {
            Ok(Self {
                id,
                method,
                members,
                _share: Some(Arc::new(share)),
            })
        }
    }

    fn new(id: Option<&Id>, method: Option<&str>, key: &str, value: impl Serialize) -> Self {
        let mut members = Object::default();
        members.set("jsonrpc", "2.0");
        id.inspect(|id| members.set("id", id));
        method.inspect(|method| members.set("method", method));
        members.set(key, value);
        Self {
            id: id.cloned(),
            method: method.map(str::to_owned),
            members,
            _share: None,
        }
    }

    /// A request, or without an id a notification.
    pub fn request(id: Option<&Id>, method: &str, params: impl Serialize) -> Self {
        Self::new(id, Some(method), "params", params)
    }

    pub fn result(id: Option<&Id>, result: Value) -> Self {
        Self::new(id, None, "result", result)
    }

    pub fn error(id: Option<&Id>, code: i32, reason: &str) -> Self {
        let error = json!({"code": code, "message": format!("blindado: {reason}")});
        Self::new(id, None, "error", error)
    }

    pub fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub fn params(&self) -> Object {
        self.members.get("params").unwrap_or_default()
    }

    /// The revision that this request names for itself; none if a handshake settled it.
    pub fn version(&self) -> Option<String> {
        self.params().get::<Object>("_meta")?.get(VERSION_KEY)
    }

    /// What the client calls itself, in the handshake or in a request's `_meta`.
    pub fn client_name(&self) -> Option<String> {
        let params = self.params();
        let in_meta = || params.get::<Object>("_meta")?.get(CLIENT_KEY);
        params
            .get::<Object>("clientInfo")
            .or_else(in_meta)?
            .get("name")
    }

    /// The request that this message cancels.
    pub fn cancels(&self) -> Option<Id> {
        let params = self.is("notifications/cancelled").then(|| self.params())?;
        Id::in_member(&params, "requestId")
    }

    /// One line. Some readers also end a line at a carriage return, so none is left in it.
    pub fn to_line(&self) -> Vec<u8> {
        let mut line = serde_json::to_vec(&self.members).expect("an object has string keys");
        for byte in line.iter_mut().filter(|byte| matches!(byte, b'\r' | b'\n')) {
            *byte = b' ';
        }
        line.push(b'\n');
        line
    }
}

/// Gathers the bytes of one message, up to the limit.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    share: Share,
    /// What is kept of a message that is refused, and why it is.
    overflow: Option<(TopLevel, String)>,
}

impl Buffer {
    pub fn push(&mut self, bytes: &[u8]) {
        if self.overflow.is_none() {
            let Err(reason) = self.make_room(bytes.len()) else {
                return self.bytes.extend_from_slice(bytes);
            };
            let mut top_level = TopLevel::default();
            top_level.feed(&std::mem::take(self).bytes);
            self.overflow = Some((top_level, reason));
        }
        if let Some((top_level, _)) = &mut self.overflow {
            top_level.feed(bytes);
        }
    }

    fn make_room(&mut self, more: usize) -> Result<(), String> {
        if self.bytes.len() + more > MAX_BYTES {
            return Err(format!(
                "a message is over the limit of {} MiB",
                MAX_BYTES >> 20
            ));
        }
        self.share.grow(more)
    }

    /// The bytes so far; none if they are blank.
    pub fn take(&mut self) -> Option<Result<Vec<u8>, Invalid>> {
        let Self {
            bytes, overflow, ..
        } = std::mem::take(self);
        let Some((top_level, reason)) = overflow else {
            return (!bytes.trim_ascii().is_empty()).then_some(Ok(bytes));
        };
        Some(Err(Invalid::new(&top_level, INVALID_REQUEST, reason)))
    }
}

/// The next line that is not blank; none once the stream has ended or broken.
pub async fn read_line(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> Option<Result<Vec<u8>, Invalid>> {
    let mut line = Buffer::default();
    loop {
        let chunk = reader.fill_buf().await.ok()?;
        if chunk.is_empty() {
            return line.take();
        }
        let end = memchr::memchr(b'\n', chunk);
        line.push(&chunk[..end.unwrap_or(chunk.len())]);
        let used = end.map_or(chunk.len(), |end| end + 1);
        reader.consume(used);
        if let Some(line) = end.and_then(|_| line.take()) {
            return Some(line);
        }
    }
}

pub async fn write_line(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &Message,
) -> std::io::Result<()> {
    writer.write_all(&message.to_line()).await?;
    writer.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_carriage_return_cannot_smuggle_a_second_message() {
        let line = b"{\"jsonrpc\":\"2.0\",\"method\":\"x\",\"params\":{\"a\":\r{}\r}}";
        assert!(!Message::parse(line).unwrap().to_line().contains(&b'\r'));
    }

    #[test]
    fn an_error_carries_the_very_number_that_was_the_id() {
        let line = br#"{"id":1555555555555554555555555555555555555555555555555,"method":"m"}"#;
        let error = Message::parse(line).unwrap_err().error();
        assert_eq!(Message::parse(&error.to_line()).unwrap().id, error.id);
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_give_a_message_or_an_error(text in r#"[\[\]{}":,\\0a-e ]{0,40}"#) {
            let line = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"m","params":{text}}}"#);
            let message = Message::parse(line.as_bytes()).unwrap_or_else(|bad| bad.error());
            proptest::prop_assert!(Message::parse(&message.to_line()).is_ok());
        }
    }
}
