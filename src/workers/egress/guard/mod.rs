//! Refuses requests that would make the model's provider contact a third party.

mod features;
pub mod organisation;
mod results;
pub mod unneeded;

use super::head::is_websocket;
use super::refusal::Refusal;
use crate::policy::sections::network::ProviderFeature;
use crate::workers::net::Origin;
use crate::workers::strict_json;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode};

/// Checks that a request to one of the agent's hosts uses the expected scheme, and is not a
/// WebSocket.
pub fn check_transport(expected: &Origin, origin: &Origin, head: &Parts) -> Result<(), Refusal> {
    if origin != expected {
        return Err(Refusal::forbidden(format!(
            "this host is reached as {expected} only"
        )));
    }
    if is_websocket(&head.headers) {
        // Agents that try a WebSocket first take this status as the cue to use plain requests.
        let reason = "the model's API is reached by plain requests, which can be checked";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, reason).uncounted());
    }
    Ok(())
}

/// Checks the decoded body of a request to one of the agent's hosts. The status of a refusal is 400,
/// since agents take 403 for a failed login. For a turn of a conversation, returns the ids of the tool
/// calls that have just run.
pub fn check_body(
    headers: &HeaderMap,
    body: &[u8],
    allowed: &[ProviderFeature],
) -> Result<Option<Vec<String>>, Refusal> {
    for content_type in headers.get_all(CONTENT_TYPE) {
        let content_type = String::from_utf8_lossy(content_type.as_bytes()).to_ascii_lowercase();
        // An upload, on a route that the owner opened. No server can read it as JSON.
        if content_type.starts_with("multipart/") && body.starts_with(b"--") {
            return Ok(None);
        }
        let mut charsets = content_type.split("charset").skip(1);
        if charsets.any(|rest| !rest.trim_start_matches(['=', '"']).starts_with("utf-8")) {
            return Err(Refusal::malformed(
                "a request to the model must be in UTF-8",
            ));
        }
    }
    if body.is_empty() {
        return Ok(None);
    }
    let request = strict_json::parse(body).map_err(|error| {
        Refusal::malformed(format!(
            "a request to the model must be plain JSON: {error}"
        ))
    })?;
    refuse_unless_allowed(&features::used(&request), allowed)?;
    Ok(results::latest(&request))
}

/// Checks a route that is a feature in itself, whatever its body says.
pub fn check_route(path: &str, allowed: &[ProviderFeature]) -> Result<(), Refusal> {
    refuse_unless_allowed(features::of_route(path), allowed)
}

fn refuse_unless_allowed(
    used: &[ProviderFeature],
    allowed: &[ProviderFeature],
) -> Result<(), Refusal> {
    let Some(feature) = used.iter().find(|used| !allowed.contains(used)) else {
        return Ok(());
    };
    let name = serde_json::json!(feature);
    Err(Refusal::malformed(format!(
        "the request asks the model's provider to contact others ({name})"
    ))
    .remedy(format!(
        "provider_features = [{name}] under [network] in config.toml"
    )))
}

#[cfg(test)]
mod tests {
    use super::super::head::tests::head;
    use super::*;

    fn passes(content_type: &str, body: &str) -> bool {
        let head = head("POST", "/", &[("content-type", content_type)]);
        check_body(
            &head.headers,
            body.as_bytes(),
            &[ProviderFeature::WebSearch],
        )
        .is_ok()
    }

    #[test]
    fn the_owner_allows_features_one_by_one() {
        let (search, fetch) = (r#"{"type":"web_search"}"#, r#"{"type":"web_fetch_1"}"#);
        assert!(passes(
            "application/json; charset=UTF-8",
            &format!(r#"{{"tools":[{search}]}}"#)
        ));
        assert!(!passes(
            "application/json",
            &format!(r#"{{"tools":[{search},{fetch}]}}"#)
        ));
    }

    #[test]
    fn the_stated_type_hides_nothing() {
        assert!(!passes("multipart/form-data", r#"{"container":"c"}"#));
        assert!(!passes("application/json; charset=utf-7", "{}"));
        assert!(!passes("application/x-protobuf", "\n\x02hi"));
    }
}
