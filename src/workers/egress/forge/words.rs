//! A request of JSON in words, for the owner who has to approve it.

use serde_json::Value;

use super::graphql::{self, Field};
use super::{is_graphql, refs};
use crate::workers::strict_json;

const MAX_BODY: usize = 64 << 10;
/// The fields that a person wants to read first, and last.
const FIRST: [&str; 7] = [
    "title",
    "headRefName",
    "head",
    "source_branch",
    "baseRefName",
    "base",
    "target_branch",
];
const LAST: [&str; 2] = ["body", "description"];

/// Every value of the request is in these lines. None if it is not a forge's, or cannot be put so.
pub fn describe(method: &str, path: &str, body: &[u8]) -> Option<Vec<String>> {
    let json: Value = Some(body)
        .filter(|body| body.len() <= MAX_BODY)
        .and_then(strict_json::value)?;
    if is_graphql(path) {
        // Any other part of the text could carry something that these lines do not show.
        let text = json["query"]
            .as_str()
            .filter(|text| !text.contains('#') && !text.contains("fragment "))?;
        let mut variables = json["variables"].as_object().into_iter().flatten();
        variables
            .all(|(name, _)| text.matches(&format!("${name}")).count() > 1)
            .then_some(())?;
        let operations = graphql::read(body).ok()?;
        let [operation] = &operations[..] else {
            return None;
        };
        return (!operation.is_query).then(|| operation.fields.iter().flat_map(mutation).collect());
    }
    let segments = refs::segments(path);
    segments
        .iter()
        .find(|name| ["repos", "projects"].contains(&name.as_str()))?;
    let deed = match (method, &**segments.last()?) {
        ("POST", "pulls" | "merge_requests") => "opens a pull request",
        ("POST", "issues") => "opens an issue",
        ("POST", "comments" | "notes") => "adds a comment",
        ("PUT", "merge") => "merges a pull request",
        _ => "sends this",
    };
    Some(lines(deed, json.as_object()?))
}

fn mutation(field: &Field) -> Vec<String> {
    let deed = match &*field.name {
        "createPullRequest" => "opens a pull request",
        "updatePullRequest" => "edits a pull request",
        "mergePullRequest" => "merges a pull request",
        "createIssue" => "opens an issue",
        "addComment" => "adds a comment",
        "addPullRequestReview" => "reviews a pull request",
        other => &format!("runs the mutation {other}"),
    };
    let arguments = field.arguments.as_object().cloned().unwrap_or_default();
    let input = field.arguments["input"]
        .as_object()
        .filter(|_| arguments.len() == 1);
    lines(deed, input.unwrap_or(&arguments))
}

fn lines(deed: &str, fields: &serde_json::Map<String, Value>) -> Vec<String> {
    let mut fields = Vec::from_iter(fields);
    fields.sort_by_key(|(name, _)| {
        (
            LAST.contains(&name.as_str()),
            FIRST
                .iter()
                .position(|first| first == name)
                .unwrap_or(FIRST.len()),
        )
    });
    let mut lines = vec![format!("It {deed}.")];
    for (name, value) in fields {
        let name = match &**name {
            "headRefName" | "head" | "source_branch" => "from",
            "baseRefName" | "base" | "target_branch" => "into",
            "body" | "description" => "text",
            other => other,
        };
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        // Each line of a text has a margin, so that it cannot pose as another field.
        match text.contains('\n') {
            true => lines.extend(
                [format!("{name}:")]
                    .into_iter()
                    .chain(text.lines().map(|line| format!("  | {line}"))),
            ),
            false => lines.push(format!("{name}: {text}")),
        }
    }
    lines
}
