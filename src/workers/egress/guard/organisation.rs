//! An organisation's settings for Claude Code, on their way from the provider.
//!
//! Claude Code obeys only its highest source of managed settings, unless that source says to merge
//! them. The hook is in a lower one, so the organisation's are made to say so.

use hyper::header::{
    ACCEPT_ENCODING, CONTENT_LENGTH, ETAG, HeaderValue, IF_NONE_MATCH, TRANSFER_ENCODING,
};
use hyper::{HeaderMap, Response, StatusCode};
use serde_json::Value;

use crate::workers::egress::Proxy;
use crate::workers::egress::body::{self, Body};
use crate::workers::egress::privileged::Fields;
use crate::workers::egress::refusal::Refusal;

pub const PATH: &str = "/api/claude_code/settings";

/// Asks for the whole of the settings, since the copy that the agent has cached may be unamended.
pub fn prepare(request: &mut HeaderMap) {
    request.remove(IF_NONE_MATCH);
    request.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
}

pub async fn amend(response: Response<Body>, proxy: &Proxy) -> Result<Response<Body>, Refusal> {
    if response.status() != StatusCode::OK {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let bytes = proxy.memory.decoded(&mut head.headers, body).await?;
    let mut answer: Value = serde_json::from_slice(&bytes).map_err(Refusal::failure)?;
    if let Some(settings) = answer.get_mut("settings").and_then(Value::as_object_mut) {
        proxy
            .privileged
            .keep_organisations(settings)
            .map_err(Refusal::failure)?;
        if !settings.is_empty() {
            merge_with_ours(settings);
        }
    }
    for name in [CONTENT_LENGTH, TRANSFER_ENCODING, ETAG] {
        head.headers.remove(name);
    }
    Ok(Response::from_parts(head, body::full(answer.to_string())))
}

pub fn merge_with_ours(settings: &mut Fields) {
    settings.insert("managedSourcesBehavior".into(), "merge".into());
    if settings.remove("disableAllHooks") == Some(true.into()) {
        settings.remove("hooks");
        settings.insert("allowManagedHooksOnly".into(), true.into());
    }
    // Its sandbox needs namespaces, which the cage refuses.
    settings.remove("sandbox");
}
