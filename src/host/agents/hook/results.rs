//! What a tool gave back: marked as data for the model, and reported to the supervisor.

use serde_json::Value;

use super::call::Call;
use super::wire::Report;
use crate::base::marking;

/// The most bytes of a result that are reported; Claude Code shows its model far fewer.
const REPORT_LIMIT: usize = 1 << 20;

/// The result in its own shape, with its text inside a boundary, if it came from the web or MCP.
pub fn marked(call: &Call) -> Option<Value> {
    let origin = match call.tool.as_str() {
        "WebFetch" => call.required("url").unwrap_or("the web").to_owned(),
        "WebSearch" => "a web search".to_owned(),
        "ReadMcpResourceTool" => "an MCP resource".to_owned(),
        _ => format!("the MCP server {}", call.mcp()?.0),
    };
    let seal = |value: &mut Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        *value = marking::boundary(&text, &origin).into();
    };
    let seal_blocks = |blocks: &mut Vec<Value>| {
        for block in blocks {
            if let Some(text) = block.get_mut("text") {
                seal(text);
            } else if let Some(text) = block.pointer_mut("/resource/text") {
                seal(text);
            }
        }
    };
    let mut result = call.response.clone();
    match (call.tool.as_str(), &mut result) {
        (_, Value::Null) => return None,
        ("WebFetch", Value::Object(page)) => seal(page.get_mut("result")?),
        ("WebSearch", Value::Object(search)) => {
            search
                .get_mut("results")?
                .as_array_mut()?
                .iter_mut()
                .for_each(seal);
        }
        ("ReadMcpResourceTool", Value::Object(resource)) => {
            seal_blocks(resource.get_mut("contents")?.as_array_mut()?);
        }
        (_, Value::Array(blocks)) => seal_blocks(blocks),
        (_, whole) => seal(whole),
    }
    Some(result)
}

pub fn report(call: &Call) -> Report {
    let mut output = String::new();
    gather(&call.response, &mut output);
    let mut trouble = call.error.clone();
    if call.tool == "Bash" && trouble.is_empty() {
        // A pipeline or a list succeeds although a part of it failed.
        trouble = std::mem::take(&mut output);
    }
    for text in [&mut output, &mut trouble] {
        text.truncate(text.floor_char_boundary(REPORT_LIMIT));
    }
    Report { output, trouble }
}

fn gather(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| gather(item, text)),
        Value::Object(fields) => {
            // An edit's result carries the whole file, which the model is not shown.
            let shown = fields.iter().filter(|(key, _)| *key != "originalFile");
            shown.for_each(|(_, field)| gather(field, text));
        }
        _ => {}
    }
}
