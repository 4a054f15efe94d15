//! The headers in which Streamable HTTP repeats parts of a request, from revision 2026-07-28 on.

use base64::Engine as _;
use serde_json::Value;

use super::Outgoing;

pub fn mirrored(outgoing: &Outgoing) -> Vec<(String, String)> {
    let Outgoing { message, tool } = outgoing;
    let (Some(version), Some(method)) = (message.version(), &message.method) else {
        return Vec::new();
    };
    let params = message.params();
    let name = match method.as_str() {
        "tools/call" | "prompts/get" => params.text("name"),
        "resources/read" => params.text("uri"),
        method if method.starts_with("tasks/") => params.text("taskId"),
        _ => None,
    };
    let mut headers = vec![
        ("mcp-protocol-version".into(), version),
        ("mcp-method".into(), method.clone()),
    ];
    headers.extend(name.map(|name| ("mcp-name".into(), encode(&name))));
    if let Some((tool, arguments)) = tool.as_ref().zip(params.get("arguments")) {
        parameters(&tool["inputSchema"], &arguments, &mut headers);
    }
    headers
}

fn parameters(schema: &Value, arguments: &Value, headers: &mut Vec<(String, String)>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let text = match &arguments[key] {
            Value::String(text) => encode(text),
            plain @ (Value::Bool(_) | Value::Number(_)) => plain.to_string(),
            nested => {
                parameters(property, nested, headers);
                continue;
            }
        };
        if let Some(name) = property["x-mcp-header"].as_str() {
            headers.push((format!("mcp-param-{name}"), text));
        }
    }
}

fn encode(text: &str) -> String {
    let plain = text.trim() == text && text.bytes().all(|byte| (0x20..0x7f).contains(&byte));
    if plain && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        return text.to_owned();
    }
    let encoded = base64::engine::general_purpose::STANDARD.encode(text);
    format!("=?base64?{encoded}?=")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_mirrored_headers() {
        let schema = serde_json::json!({"inputSchema": {"properties": {
            "a": {"x-mcp-header": "A"}, "b": {"properties": {"c": {"x-mcp-header": "C"}}}}}});
        let tool = Some(std::sync::Arc::new(schema));
        let sample = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"t\n",
            "arguments":{"a":" é\r","b":{"c":1}},"_meta":{"io.modelcontextprotocol/protocolVersion":"v"}}}"#;
        crate::base::fuzz::bytes(2000, &[sample], |bytes| {
            let Ok(message) = crate::workers::mcp::message::Message::parse_clients(bytes) else {
                return false;
            };
            let tool = tool.clone();
            let headers = mirrored(&Outgoing { message, tool });
            // hyper refuses a version or a method that is no header's value.
            let mut encoded = headers.iter().skip(2).flat_map(|(_, value)| value.bytes());
            assert!(encoded.all(|byte| (0x20..0x7f).contains(&byte)));
            headers.len() > 2
        });
    }
    crate::base::fuzz::target!(fuzz_mirrored_headers);

    #[test]
    fn a_value_cannot_leave_its_header() {
        assert_eq!(encode("eu west"), "eu west");
        assert_eq!(encode("a\r\nb"), "=?base64?YQ0KYg==?=");
        assert_eq!(encode(" a"), "=?base64?IGE=?=");
        assert_ne!(encode("=?base64?x?="), "=?base64?x?=");
    }
}
