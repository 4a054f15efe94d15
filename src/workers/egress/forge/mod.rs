//! The APIs of GitHub, GitLab and their like: what a request does, and whether it stays in the project.

mod graphql;
mod refs;
mod scope;
mod words;

use std::collections::HashSet;
use std::sync::Mutex;

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use serde_json::Value;

pub use words::describe;

use self::graphql::Operation;
use super::authorize::Target;
use super::body::{self, Body};
use super::refusal::Refusal;
use super::{Proxy, intent};
use crate::policy::Intent;

/// A query that is longer than this carries more than reading needs.
const MAX_READING: usize = 16 << 10;
const ID_LIMIT: usize = 100_000;

/// The ids of the objects that the forge has shown for the project's repositories.
#[derive(Default)]
pub struct Ids(Mutex<HashSet<String>>);

pub fn is_graphql(path: &str) -> bool {
    refs::segments(path)
        .last()
        .is_some_and(|last| last == "graphql")
}

/// Whether [`intent_of`] has to see the request's body.
pub fn concerns(target: Target<'_>, head: &Parts) -> bool {
    match is_graphql(target.path) {
        true => {
            target.lent.is_some() || !head.method.is_safe() && (is_json(head) || is_forge(target))
        }
        false => {
            (!head.method.is_safe() || !intent::overrides(head).is_empty())
                && refs::Place::of(target.path).is_some()
        }
    }
}

fn is_json(head: &Parts) -> bool {
    let kinds = Vec::from_iter(head.headers.get_all(CONTENT_TYPE));
    matches!(kinds[..], [only] if only == "application/json" || only.as_bytes().eq_ignore_ascii_case(b"application/json; charset=utf-8"))
}

fn is_forge(target: Target<'_>) -> bool {
    let host = target.origin.endpoint.host.to_string();
    let host = host.strip_prefix("api.").unwrap_or(&host);
    let mut remotes = target.client.proxy.setup.remotes.iter();
    ["github.com", "gitlab.com"].contains(&host)
        || remotes.any(|remote| remote.endpoint.host.to_string() == host)
}

pub fn intent_of(target: Target<'_>, head: &Parts, body: &[u8]) -> Result<Intent, Refusal> {
    let overrides = intent::overrides(head);
    if let Some(place) = refs::Place::of(target.path).filter(|_| !is_graphql(target.path)) {
        let mut methods = overrides
            .iter()
            .map(String::as_str)
            .chain([head.method.as_str()]);
        let forces =
            methods.any(|method| place.is_forced(method, head, is_json(head).then_some(body)));
        return Ok(if forces {
            Intent::ForcePush
        } else {
            Intent::Send
        });
    }
    let is_plain = head.method == Method::POST
        && head.uri.query().is_none()
        && overrides.is_empty()
        && is_json(head);
    let operations = graphql::read(body).and_then(|read| {
        is_plain
            .then_some(read)
            .ok_or("it is not a plain POST of JSON".into())
    });
    if let Some(remotes) = target.lent {
        let ids = target.client.proxy.ids.0.lock().unwrap();
        let checked = operations.as_ref().map_err(Clone::clone).and_then(|all| {
            all.iter()
                .try_for_each(|one| scope::check(one, remotes, &ids))
        });
        checked.map_err(|why| {
            Refusal::forbidden(format!(
                "the owner's login is lent only for the project's repositories, and {why}"
            ))
        })?;
    }
    Ok(match operations {
        // What cannot be read might delete a ref.
        Err(_) if is_forge(target) => Intent::ForcePush,
        Err(_) => Intent::Send,
        Ok(all) if all.iter().any(refs::is_forcing) => Intent::ForcePush,
        Ok(all) if body.len() > MAX_READING || all.iter().any(|one: &Operation| !one.is_query) => {
            Intent::Send
        }
        Ok(_) => Intent::Read,
    })
}

/// Notes the ids in an answer to a request with the owner's login, and takes out the tokens that GitHub and
/// GitLab put into their description of a repository.
pub async fn amend(proxy: &Proxy, response: Response<Body>) -> Result<Response<Body>, Refusal> {
    if !response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| String::from_utf8_lossy(kind.as_bytes()).contains("json"))
    {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let mut bytes = proxy.memory.decoded(&mut head.headers, body).await?;
    if let Ok(mut answer) = serde_json::from_slice::<Value>(&bytes) {
        let starts = answer["data"]
            .as_object()
            .into_iter()
            .flat_map(|data| data.values());
        starts.for_each(|start| note_ids(start, &mut proxy.ids.0.lock().unwrap()));
        if remove_tokens(&mut answer) {
            bytes = answer.to_string().into();
        }
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, body::full(bytes)))
}

fn note_ids(value: &Value, ids: &mut HashSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| note_ids(item, ids)),
        Value::Object(fields) => {
            let id = value["id"]
                .as_str()
                .filter(|id| id.len() <= 200 && ids.len() < ID_LIMIT);
            ids.extend(id.map(Into::into));
            let inner = fields.iter().filter(|(name, _)| !scope::leads_out(name));
            inner.for_each(|(_, field)| note_ids(field, ids));
        }
        _ => {}
    }
}

/// Whether there were any.
fn remove_tokens(value: &mut Value) -> bool {
    match value {
        Value::Array(items) => {
            items
                .iter_mut()
                .map(remove_tokens)
                .filter(|had| *had)
                .count()
                > 0
        }
        Value::Object(fields) => {
            let own =
                ["runners_token", "temp_clone_token"].map(|name| fields.remove(name).is_some());
            fields
                .values_mut()
                .map(remove_tokens)
                .chain(own)
                .filter(|had| *had)
                .count()
                > 0
        }
        _ => false,
    }
}
