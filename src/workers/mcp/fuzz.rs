//! Mutated messages.

use serde_json::Value;

use super::json;
use super::message::Message;
use super::results::Marker;

#[cfg_attr(not(fuzzing), test)]
fn fuzz_mcp_messages() {
    let samples = [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t","arguments":{"a":"\":","b":[{}]},"_meta":{}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"é","clientInfo":{"name":"c"}}}"#,
        r#"{"jsonrpc":"2.0","id":"a","result":{"content":[{"type":"text","text":"x"},{"resource":{"text":"y"}}],"structuredContent":{"a":1}}}"#,
        r#"{"jsonrpc":"2.0","id":2,"error":{"code":-1,"message":"no"}}"#,
    ];
    let marker = Marker {
        origin: "a server".into(),
        text_only: true,
        inspect: &|_| {},
    };
    crate::base::fuzz::bytes(4000, &samples, |bytes| {
        let parsed = Message::parse(bytes);
        let accepted = parsed.is_ok();
        let mut message = parsed.unwrap_or_else(|invalid| invalid.error());
        marker.outcome(&mut message.members);

        // What is passed on is one line, and says what the gateway read.
        let line = message.to_line();
        assert_eq!(memchr::memchr2(b'\r', b'\n', &line), Some(line.len() - 1));
        let gist = |m: &Message| (m.id.clone(), m.method.clone(), m.cancels(), m.client_name());
        assert_eq!(gist(&Message::parse(&line).unwrap()), gist(&message));
        let params = message.members.raw("params").map(json::unambiguous);
        if let (Some(Ok(params)), Ok(whole)) = (params, serde_json::from_slice::<Value>(&line)) {
            assert_eq!(whole["params"], params);
        }
        accepted
    });
}
crate::base::fuzz::target!(fuzz_mcp_messages);
