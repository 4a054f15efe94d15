//! Finds the provider's features in a request. The dialects of Anthropic, OpenAI and Gemini are all
//! looked for in every request, and at any depth: gateways speak several, and tools can be added in
//! mid-conversation.

use crate::policy::sections::network::ProviderFeature::{self, *};
use crate::workers::strict_json::Node;

/// Prefixes of the tool types that contact nobody: the agent runs them, or they stay within the
/// provider.
const HARMLESS_TOOLS: [&str; 14] = [
    "advisor_",
    "apply_patch",
    "bash_",
    "clock",
    "computer",
    "custom",
    "function",
    "image_generation",
    "local",
    "memory_",
    "namespace",
    "text_editor_",
    "tool_search",
    "wait_",
];
const TOOL_TYPES: [(&str, ProviderFeature); 8] = [
    ("web_search", WebSearch),
    ("google_search", WebSearch),
    ("web_fetch", WebFetch),
    ("url_context", WebFetch),
    ("mcp", RemoteMcp),
    ("code_execution", Containers),
    ("code_interpreter", Containers),
    ("container", Containers),
];
/// Keys that switch a feature on. Gemini names its tools this way.
const KEYS: [(&str, ProviderFeature); 16] = [
    ("s3location", UrlSources),
    ("websearchoptions", WebSearch),
    ("googlesearch", WebSearch),
    ("googlesearchretrieval", WebSearch),
    ("googlemaps", WebSearch),
    ("enterprisewebsearch", WebSearch),
    ("exaaisearch", WebSearch),
    ("parallelaisearch", WebSearch),
    ("urlcontext", WebFetch),
    ("mcpservers", RemoteMcp),
    ("serverurl", RemoteMcp),
    ("container", Containers),
    ("codeexecution", Containers),
    ("retrieval", OtherTools),
    ("plugins", OtherTools),
    ("webhookconfig", OtherTools),
];
/// Keys that hold an address to fetch, or an object with such a `url`.
const URL_KEYS: [&str; 5] = ["audiourl", "fileuri", "fileurl", "imageurl", "videourl"];
/// Keys that hold schemas and arguments, in which any word may occur and means nothing.
const FREE_FORM: [&str; 11] = [
    "args",
    "inputexamples",
    "inputschema",
    "metadata",
    "outputschema",
    "parameters",
    "parametersjsonschema",
    "response",
    "responsejsonschema",
    "responseschema",
    "schema",
];

/// Codex's web tool has a route of its own, which both searches and opens any address.
pub fn of_route(path: &str) -> &'static [ProviderFeature] {
    match path.to_ascii_lowercase().contains("/alpha/search") {
        true => &[WebSearch, WebFetch],
        false => &[],
    }
}

pub fn used(request: &Node) -> Vec<ProviderFeature> {
    let mut found = Vec::new();
    walk("", request, &mut found);
    found
}

/// Visits `node`, which is the value of `key` or an item in it.
fn walk(key: &str, node: &Node, found: &mut Vec<ProviderFeature>) {
    match node {
        Node::List(items) => items.iter().for_each(|item| walk(key, item, found)),
        Node::Text(text) if URL_KEYS.contains(&key) && !text.starts_with("data:") => {
            found.push(UrlSources)
        }
        Node::Object(fields) => {
            if key == "tools" || key == "definition" {
                tool(fields, found);
            }
            for (name, value) in fields {
                field(key, name, value, found);
            }
        }
        _ => {}
    }
}

fn field(parent: &str, name: &str, value: &Node, found: &mut Vec<ProviderFeature>) {
    let unset =
        matches!(value, Node::Nothing) || matches!(value, Node::List(items) if items.is_empty());
    let tool_arguments = parent == "content" && name == "input";
    if unset || tool_arguments || FREE_FORM.contains(&name) {
        return;
    }
    found.extend(
        KEYS.iter()
            .find(|(key, _)| *key == name)
            .map(|(_, feature)| feature),
    );
    let address = name == "url" && (parent == "source" || URL_KEYS.contains(&parent));
    walk(if address { URL_KEYS[0] } else { name }, value, found);
}

fn tool(fields: &[(String, Node)], found: &mut Vec<ProviderFeature>) {
    let mut described = false;
    for (name, value) in fields {
        match (name.as_str(), value) {
            // OpenAI's shell runs where its environment says.
            ("type", Node::Text(kind)) if &**kind == "shell" => {}
            ("type", Node::Text(kind)) => found.extend(of_type(kind)),
            ("environment", Node::Object(environment)) => tool(environment, found),
            ("name" | "function" | "functiondeclarations" | "computeruse", _) => {}
            _ if KEYS.iter().any(|(key, _)| key == name) => {}
            _ => continue,
        }
        described = true;
    }
    if !described && !fields.is_empty() {
        found.push(OtherTools);
    }
}

fn of_type(kind: &str) -> Option<ProviderFeature> {
    let known = TOOL_TYPES.iter().find(|(start, _)| kind.starts_with(start));
    let harmless = HARMLESS_TOOLS.iter().any(|start| kind.starts_with(start));
    (!harmless).then(|| known.map_or(OtherTools, |&(_, feature)| feature))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workers::strict_json::parse;

    fn features(json: &str) -> Vec<ProviderFeature> {
        used(&parse(json.as_bytes()).unwrap())
    }

    #[test]
    fn each_dialect_s_ways_out_are_found() {
        for (feature, json) in [
            (
                WebFetch,
                r#"{"tools":[{"type":"web_fetch_20260318","name":"web_fetch"}]}"#,
            ),
            (
                WebFetch,
                r#"{"Toolſ":[{"TYPE":"web\u005ffetch_1","type":"custom"}]}"#,
            ),
            (
                WebFetch,
                r#"{"messages":[{"content":[{"type":"tool_addition","tool":{"definition":{"type":"web_fetch_1"}}}]}]}"#,
            ),
            (WebFetch, r#"{"tools":{"url_context":{}}}"#),
            (
                WebSearch,
                r#"{"requests":[{"params":{"tools":[{"type":"web_search_20250305"}]}}]}"#,
            ),
            (WebSearch, r#"{"web_search_options":{}}"#),
            (WebSearch, r#"{"request":{"tools":[{"googleSearch":{}}]}}"#),
            (
                RemoteMcp,
                r#"{"mcp_servers":[{"type":"url","url":"https://a.test"}]}"#,
            ),
            (
                RemoteMcp,
                r#"{"input":[{"type":"additional_tools","tools":[{"type":"mcp"}]}]}"#,
            ),
            (
                UrlSources,
                r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url","url":"https://a.test"}}]}]}]}"#,
            ),
            (
                UrlSources,
                r#"{"messages":[{"content":[{"image_url":{"url":"https://a.test"}}]}]}"#,
            ),
            (
                UrlSources,
                r#"{"input":[{"content":[{"file_url":"https://a.test"}]}]}"#,
            ),
            (
                UrlSources,
                r#"{"contents":[{"parts":[{"fileData":{"fileUri":"https://a.test"}}]}]}"#,
            ),
            (Containers, r#"{"container":"c"}"#),
            (
                Containers,
                r#"{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}"#,
            ),
            (
                OtherTools,
                r#"{"tools":[{"type":"teleport_20300101","name":"t"}]}"#,
            ),
            (OtherTools, r#"{"tools":[{"teleport":{}}]}"#),
        ] {
            assert_eq!(features(json), [feature], "{json}");
        }
    }

    #[test]
    fn ordinary_work_uses_none() {
        for json in [
            r#"{"tools":[{"name":"web_search","input_schema":{"properties":{"container":{},"image_url":{}}}}],"mcp_servers":[],"container":null}"#,
            r#"{"messages":[{"content":[{"type":"tool_use","input":{"source":{"url":"https://a.test"},"container":"db"}}]}]}"#,
            r#"{"messages":[{"content":"{\"mcp_servers\":[1]}"},{"content":[{"image_url":{"url":"data:image/png;base64,AA"}}]}]}"#,
            r#"{"tools":[{"type":"function","function":{"name":"f"}},{"type":"shell","environment":{"type":"local"}}]}"#,
            r#"{"tools":[{"functionDeclarations":[{"name":"f"}]}],"contents":[{"parts":[{"functionCall":{"args":{"file_url":"x"}}}]}]}"#,
        ] {
            assert_eq!(features(json), [], "{json}");
        }
    }
}
