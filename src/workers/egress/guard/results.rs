//! Finds the tool calls whose results a request brings to the model, in each provider's dialect.

use crate::workers::strict_json::Node;

/// The agents' tools that never run without a call of the hook.
const HOOKED: &str = "Bash Edit NotebookEdit Read WebFetch Write apply_patch bash edit exec_command \
    read read_file replace run_shell_command write write_file";

/// The ids of the hooked calls that the model made last, and that ran. None if the request is no
/// turn of a conversation.
pub fn latest(request: &Node) -> Option<Vec<String>> {
    let request = field(request, "request").unwrap_or(request);
    let turns = ["messages", "input", "contents"].map(|key| field(request, key));
    let turns = items(turns.into_iter().flatten().next()?);
    let is_models = |turn: &Node| {
        matches!(text(turn, "role"), Some("assistant" | "model"))
            || text(turn, "type").is_some_and(|kind| kind.ends_with("_call"))
    };
    let Some(last) = turns.iter().rposition(is_models) else {
        return Some(Vec::new());
    };
    let results: Vec<_> = turns[last + 1..]
        .iter()
        .flat_map(parts)
        .filter_map(result)
        .collect();
    let calls = parts(&turns[last]).filter_map(hooked_call);
    Some(
        calls
            .filter(|id| results.contains(id))
            .map(Into::into)
            .collect(),
    )
}

/// A turn, and what it is made of.
fn parts(turn: &Node) -> impl Iterator<Item = &Node> {
    let lists = ["content", "parts", "toolcalls"].map(|key| field(turn, key));
    lists.into_iter().flatten().flat_map(items).chain([turn])
}

fn hooked_call(part: &Node) -> Option<&str> {
    let call = field(part, "functioncall").unwrap_or(part);
    let name = text(field(call, "function").unwrap_or(call), "name")?;
    // Codex's newer models call its tools from JavaScript.
    let script = text(call, "input").filter(|_| name == "exec");
    let is_hooked = |hooked: &str| {
        hooked == name || script.is_some_and(|script| script.contains(&format!("tools.{hooked}(")))
    };
    let id = text(call, "callid").or(text(call, "id")).unwrap_or(name);
    HOOKED.split_whitespace().any(is_hooked).then_some(id)
}

/// A call with faulty arguments fails before the hook is asked, so failures do not count.
fn result(part: &Node) -> Option<&str> {
    if let Some(response) = field(part, "functionresponse") {
        let error = field(response, "response").and_then(|body| field(body, "error"));
        return (text(response, "id").or(text(response, "name"))).filter(|_| error.is_none());
    }
    let id = ["tooluseid", "callid", "toolcallid"].map(|key| text(part, key));
    let has_failed = matches!(field(part, "iserror"), Some(Node::Scalar));
    id.into_iter().flatten().next().filter(|_| !has_failed)
}

fn field<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    let Node::Object(fields) = node else {
        return None;
    };
    fields
        .iter()
        .find(|(name, _)| name == key)
        .map(|(_, value)| value)
}

fn text<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    match field(node, key)? {
        Node::Text(text) => Some(text),
        _ => None,
    }
}

fn items(node: &Node) -> &[Node] {
    match node {
        Node::List(items) => items,
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_last_hooked_calls_that_ran_are_found() {
        let call = |id, name| json!({"type": "tool_use", "id": id, "name": name});
        let result =
            |id, failed| json!({"type": "tool_result", "tool_use_id": id, "is_error": failed});
        for request in [
            json!({"messages": [
                {"role": "assistant", "content": [call("old", "Bash")]},
                {"role": "user", "content": [result("old", false)]},
                {"role": "assistant", "content": [call("a", "Bash"), call("b", "Read"), call("c", "Skill")]},
                {"role": "user", "content": [result("a", false), result("b", true), result("c", false)]},
                {"role": "system", "content": "news"}]}),
            json!({"input": [
                {"type": "custom_tool_call", "id": "x", "call_id": "a", "name": "exec", "input": "await tools.apply_patch('')"},
                {"type": "custom_tool_call_output", "call_id": "a"}]}),
            json!({"messages": [
                {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "bash"}}]},
                {"role": "tool", "tool_call_id": "a"}]}),
            json!({"request": {"contents": [
                {"role": "model", "parts": [{"functionCall": {"id": "a", "name": "replace"}}]},
                {"role": "user", "parts": [{"functionResponse": {"id": "a", "response": {"output": ""}}}]}]}}),
        ] {
            let node = crate::workers::strict_json::parse(request.to_string().as_bytes()).unwrap();
            assert_eq!(latest(&node).unwrap(), ["a"], "{request}");
        }
    }
}
