//! Reading and holding git pushes.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::http::request::Parts;

use super::body::{self, Body};
use super::refusal::Refusal;
use crate::audit::Via;
use crate::gate::Gate;
use crate::policy::{Action, Endpoint, Intent};

/// Decides a `git-receive-pack` request, and returns the body to send. A push whose ancestry is
/// unknown counts as forced.
pub async fn review(
    gate: &Arc<Gate>,
    endpoint: &Endpoint,
    path: &str,
    head: &Parts,
    body: Incoming,
) -> Result<Body, Refusal> {
    let action = Action::Request {
        endpoint: endpoint.clone(),
        method: head.method.to_string(),
        path: path.to_owned(),
        intent: Intent::ForcePush,
    };
    Refusal::unless_permitted(gate.decide(Via::Proxy, &action))?;
    Ok(body::streamed(body))
}
