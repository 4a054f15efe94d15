//! Git LFS, for the project's own repositories.
//!
//! A server answers a batch with an address and often a token for each object. The proxy keeps both, and
//! gives the cage an address in the repository. git-lfs uploads before git pushes, so objects whose upload
//! needs a yes are kept here until their push has one.

use std::collections::HashMap;
use std::sync::Mutex;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use serde_json::{Value, json};

use super::authorize::Target;
use super::body::{self, Body};
use super::exchange::Client;
use super::push::Spool;
use super::refusal::Refusal;
use crate::workers::monitor::{Monitor, Report};
use crate::workers::net::Origin;

pub const BATCH: &str = "/info/lfs/objects/batch";
const OURS: &str = "/info/lfs/blindado/";
const KEPT: &str = "/kept";
const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const MAX_BATCH: usize = 4 << 20;
const ADDRESS_LIMIT: usize = 50_000;
const KEPT_LIMIT: usize = 2000;
const KEPT_BYTES: u64 = 8 << 30;
/// Each step of a transfer, with its method.
const STEPS: [(&str, Method); 3] = [
    ("download", Method::GET),
    ("upload", Method::PUT),
    ("verify", Method::POST),
];

#[derive(Default)]
pub struct Lfs {
    /// What the server said of each step, by the address that the cage was given for it.
    steps: Mutex<HashMap<String, Value>>,
    kept: Mutex<Vec<Object>>,
}

/// An object that waits for its push.
pub struct Object {
    repository: String,
    pub id: String,
    pub contents: Spool,
}

fn id_of(object: &Value) -> Option<&str> {
    object["oid"]
        .as_str()
        .filter(|id| id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

impl Lfs {
    pub fn take(&self, repository: &str) -> Vec<Object> {
        self.kept
            .lock()
            .unwrap()
            .extract_if(.., |object| object.repository == repository)
            .collect()
    }

    /// Called when the run ends.
    pub fn tell_unsent(&self, monitor: &Monitor) {
        if let count @ 1.. = self.kept.lock().unwrap().len() {
            monitor.report(Report::Refusal {
                resource: format!("{count} LFS objects"),
                reason: "they are sent only together with a push that is approved".into(),
                remediation: None,
            });
        }
    }
}

/// For a batch that asks to upload: the answer that has git-lfs hand its objects to the proxy.
pub fn offer_to_keep(target: Target<'_>, batch: &[u8]) -> Option<Refusal> {
    let repository = target.path.strip_suffix(BATCH)?;
    target.client.proxy.remote_at(target.origin, target.path)?;
    let batch: Value = serde_json::from_slice(batch)
        .ok()
        .filter(|_| batch.len() <= MAX_BATCH)?;
    let objects = batch["objects"].as_array().filter(|_| batch["operation"] == "upload")?.iter().map(|object| {
        let href = format!("{}{repository}{OURS}{}{KEPT}", target.origin, id_of(object)?);
        Some(json!({"oid": object["oid"], "size": object["size"], "authenticated": true, "actions": {"upload": {"href": href}}}))
    });
    let answer = json!({"transfer": "basic", "objects": objects.collect::<Option<Vec<_>>>()?});
    Some(Refusal::answered(MEDIA_TYPE, answer.to_string().into()))
}

pub fn is_to_keep(path: &str) -> bool {
    path.contains(OURS) && path.ends_with(KEPT)
}

pub async fn keep(target: Target<'_>, body: Incoming) -> Result<Refusal, Refusal> {
    let proxy = &target.client.proxy;
    let found = proxy.remote_at(target.origin, target.path);
    let (remote, id) = found
        .and_then(|(remote, rest)| Some((remote, rest.strip_prefix(OURS)?.strip_suffix(KEPT)?)))
        .ok_or_else(|| Refusal::malformed("it names no object"))?;
    let _turn = super::push::SPOOLS
        .acquire()
        .await
        .map_err(Refusal::failure)?;
    let contents = Spool::receive(body, &proxy.privileged)
        .await
        .map_err(|error| Refusal::malformed(format!("the object cannot be read: {error:#}")))?;
    let hashed =
        tokio::task::spawn_blocking(move || contents.sha256().map(|hash| (hash, contents))).await;
    let (hash, contents) = hashed
        .map_err(Refusal::failure)?
        .map_err(Refusal::failure)?;
    if hash != id {
        return Err(Refusal::malformed("the object is not what its id says"));
    }
    let mut kept = proxy.lfs.kept.lock().unwrap();
    kept.retain(|object| object.id != id);
    if kept.len() >= KEPT_LIMIT
        || kept.iter().map(|object| object.contents.size).sum::<u64>() + contents.size > KEPT_BYTES
    {
        let reason = format!(
            "more than {KEPT_LIMIT} LFS objects or {} GiB wait for a push; push fewer commits at a time",
            KEPT_BYTES >> 30
        );
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    kept.push(Object {
        repository: remote.name(),
        id: hash,
        contents,
    });
    Ok(Refusal::answered(MEDIA_TYPE, Vec::new()))
}

/// Uploads the objects of a push that was approved. `login` has the owner's credential for the repository.
pub async fn send_kept(
    client: &Client,
    origin: &Origin,
    repository: &str,
    login: &HeaderMap,
    objects: Vec<Object>,
) -> Result<(), Refusal> {
    let request = |method: Method, path: &str| {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, MEDIA_TYPE)
            .header(CONTENT_TYPE, MEDIA_TYPE);
        let mut head = request.body(()).map_err(Refusal::failure)?.into_parts().0;
        head.headers.extend(
            login
                .get(AUTHORIZATION)
                .map(|value| (AUTHORIZATION, value.clone())),
        );
        Ok::<_, Refusal>(head)
    };
    let finish = async |response: Response<Body>| match response.status() {
        status if status.is_success() => client.proxy.memory.collect(response.into_body()).await,
        status => Err(Refusal::failure(format!("the LFS server said {status}"))),
    };
    for object in objects {
        let named = json!({"oid": object.id, "size": object.contents.size});
        let batch = json!({"operation": "upload", "transfers": ["basic"], "objects": [named]});
        let head = request(
            Method::POST,
            &format!("{}.git{BATCH}", repository.trim_end_matches(".git")),
        )?;
        let answer = finish(
            client
                .send(origin, head, body::full(batch.to_string()))
                .await?,
        )
        .await?;
        let answer: Value = serde_json::from_slice(&answer).map_err(Refusal::failure)?;
        let answer = &answer["objects"][0];
        if let Some(message) = answer["error"]["message"].as_str() {
            return Err(Refusal::failure(format!(
                "the LFS server said: {message:.200}"
            )));
        }
        let mut upload = request(Method::PUT, "/")?;
        upload.headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/octet-stream"),
        );
        let steps = [
            ("upload", upload, object.contents.boxed()),
            (
                "verify",
                request(Method::POST, "/")?,
                body::full(named.to_string()),
            ),
        ];
        // An object that the server has already comes with no steps.
        for (name, head, body) in steps
            .into_iter()
            .filter(|(name, ..)| answer["actions"][name].is_object())
        {
            finish(take_step(client, origin, &answer["actions"][name], head, body).await?).await?;
        }
    }
    Ok(())
}

/// Sends a permitted request of a repository's LFS. Any other is given back.
pub async fn send(
    client: &Client,
    origin: &Origin,
    path: &str,
    head: Parts,
    body: Body,
) -> Result<Response<Body>, Refusal> {
    let lfs = &client.proxy.lfs;
    if path.contains(OURS) {
        let step = lfs
            .steps
            .lock()
            .unwrap()
            .get(&format!("{} {origin}{path}", head.method))
            .cloned();
        let step = step.ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "no batch has named this object").uncounted()
        })?;
        return take_step(client, origin, &step, head, body).await;
    }
    let response = client.send(origin, head, body).await?;
    let Some(repository) = path
        .strip_suffix(BATCH)
        .filter(|_| response.status() == StatusCode::OK)
    else {
        return Ok(response);
    };
    let (mut head, body) = response.into_parts();
    let bytes = client.proxy.memory.decoded(&mut head.headers, body).await?;
    let mut answer: Value = serde_json::from_slice(&bytes).map_err(Refusal::failure)?;
    let mut steps = lfs.steps.lock().unwrap();
    if steps.len() > ADDRESS_LIMIT {
        steps.clear();
    }
    let objects = answer.get_mut("objects").and_then(Value::as_array_mut);
    for object in objects.into_iter().flatten() {
        let Some(id) = id_of(object).map(str::to_owned) else {
            continue;
        };
        for (name, method) in STEPS {
            if let Some(step) = object.pointer_mut(&format!("/actions/{name}")) {
                let href = format!("{origin}{repository}{OURS}{id}/{name}");
                steps.insert(
                    format!("{method} {href}"),
                    std::mem::replace(step, json!({"href": href})),
                );
            }
        }
        object["authenticated"] = true.into();
    }
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, body::full(answer.to_string())))
}

/// Sends a request to where the server said. The owner's credential goes only to the repository's own origin.
async fn take_step(
    client: &Client,
    origin: &Origin,
    step: &Value,
    mut head: Parts,
    body: Body,
) -> Result<Response<Body>, Refusal> {
    let url =
        url::Url::parse(step["href"].as_str().unwrap_or_default()).map_err(Refusal::failure)?;
    let store = Origin::of_url(&url).map_err(Refusal::failure)?;
    if store != *origin {
        head.headers.remove(AUTHORIZATION);
        if origin.tls && !store.tls || !client.proxy.monitor.may_follow(&store.endpoint) {
            return Err(Refusal::forbidden(format!(
                "the LFS server keeps its objects at {store}, which is closed"
            )));
        }
    }
    head.uri = url[url::Position::BeforePath..url::Position::AfterQuery]
        .parse()
        .map_err(Refusal::failure)?;
    for (name, value) in step["header"].as_object().into_iter().flatten() {
        let value = value
            .as_str()
            .unwrap_or_default()
            .try_into()
            .map_err(Refusal::failure)?;
        head.headers
            .insert(HeaderName::try_from(name).map_err(Refusal::failure)?, value);
    }
    client.send_over_http(&store, head, body).await
}
