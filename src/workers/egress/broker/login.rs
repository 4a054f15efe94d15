//! Requests to the agent's OAuth token endpoint. The host decides each one, and keeps the tokens.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::timeout;
use url::form_urlencoded;

use super::Scrubber;
use crate::workers::egress::body::{self, Body};
use crate::workers::egress::exchange::Client;
use crate::workers::egress::privileged::{Fields, TokenStep};
use crate::workers::egress::refusal::Refusal;
use crate::workers::net::Origin;

/// The longest wait for the token endpoint. Other runs wait for the login's lock during it.
const EXCHANGE_TIME: Duration = Duration::from_secs(45);
const MAX_REQUEST: usize = 64 * 1024;

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct TokenEndpoint {
    pub origin: Origin,
    pub path: String,
}

/// A request to the token endpoint, as JSON or as a form.
struct Asked {
    head: Parts,
    fields: Fields,
    is_json: bool,
}

impl TokenEndpoint {
    pub fn serves(&self, origin: &Origin, path: &str) -> bool {
        self.origin == *origin && self.path.eq_ignore_ascii_case(path.trim_end_matches('/'))
    }

    pub(in crate::workers::egress) async fn exchange(
        self,
        client: Arc<Client>,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        let bytes = client.proxy.memory.decoded(&mut head.headers, body).await?;
        let asked = Asked::parse(head, &bytes)?;
        // This runs in a task of its own. Otherwise a client that hung up would cancel it, and a
        // token that was just renewed would be lost.
        let task = tokio::spawn(async move { self.answer(&client, asked).await });
        task.await.map_err(Refusal::failure)?
    }

    async fn answer(&self, client: &Client, mut asked: Asked) -> Result<Response<Body>, Refusal> {
        let step = client
            .proxy
            .privileged
            .request_token(std::mem::take(&mut asked.fields));
        let step = step.await.map_err(Refusal::failure)?;
        match step.value {
            TokenStep::Granted(grant) => Ok(reply(StatusCode::OK, Value::from(grant).to_string())),
            TokenStep::NoLogin => Ok(reply(
                StatusCode::BAD_REQUEST,
                json!({"error": "invalid_grant"}).to_string(),
            )),
            TokenStep::WouldReplace => Err(Refusal::forbidden(
                "a key or a login is in use, and the cage may not replace it",
            )
            .remedy("remove it on the host first, as docs/credentials.md describes")),
            TokenStep::Foreign => Err(Refusal::forbidden(
                "only the owner's own login can be renewed",
            )),
            TokenStep::Forward { fields, old_tokens } => {
                let forwarding = self.forward(client, Asked { fields, ..asked }, old_tokens);
                timeout(EXCHANGE_TIME, forwarding)
                    .await
                    .map_err(Refusal::failure)?
            }
        }
    }

    async fn forward(
        &self,
        client: &Client,
        asked: Asked,
        mut secrets: Vec<String>,
    ) -> Result<Response<Body>, Refusal> {
        let request = asked.into_request(&self.path).map_err(Refusal::failure)?;
        let (head, body) = request.into_parts();
        let (head, body) = client.send(&self.origin, head, body).await?.into_parts();
        let (status, mut headers) = (head.status, head.headers);
        let memory = &client.proxy.memory;
        let bytes = memory.decoded(&mut headers, body).await?;
        let answer: Fields = serde_json::from_slice(&bytes).unwrap_or_default();
        let text = |name| answer.get(name).and_then(Value::as_str).map(str::to_owned);
        let pending = &client.proxy.privileged;
        secrets.extend(
            ["access_token", "refresh_token"]
                .into_iter()
                .filter_map(text),
        );
        let response = match text("access_token") {
            Some(access) if status.is_success() => {
                let grant = pending.granted(access, answer).map_err(Refusal::failure)?;
                reply(StatusCode::OK, Value::from(grant).to_string())
            }
            _ if status.is_success() => {
                return Err(Refusal::failure("the login server's answer holds no token"));
            }
            _ => {
                if text("error").as_deref() == Some("invalid_grant") {
                    pending.rejected();
                }
                reply(status, bytes)
            }
        };
        Scrubber::new(secrets).response(response)
    }
}

impl Asked {
    fn parse(head: Parts, body: &[u8]) -> Result<Self, Refusal> {
        if body.len() > MAX_REQUEST {
            return Err(Refusal::malformed(
                "this is too long for a request for a token",
            ));
        }
        let json = serde_json::from_slice(body).ok();
        let form = || {
            form_urlencoded::parse(body)
                .map(|(name, value)| (name.into(), json!(value)))
                .collect()
        };
        Ok(Self {
            head,
            is_json: json.is_some(),
            fields: json.unwrap_or_else(form),
        })
    }

    #[cfg(test)]
    fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }

    /// Serialises the request again, so that the server reads exactly the fields that were checked.
    fn into_request(self, path: &str) -> hyper::http::Result<Request<Body>> {
        let (content_type, text) = if self.is_json {
            ("application/json", Value::from(self.fields).to_string())
        } else {
            let pairs = self
                .fields
                .iter()
                .map(|(name, value)| (name, value.as_str().unwrap_or("")));
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs)
                .finish();
            ("application/x-www-form-urlencoded", form)
        };
        let mut request = Request::post(path)
            .header(CONTENT_TYPE, content_type)
            .header(ACCEPT, "application/json");
        if let Some(agent) = self.head.headers.get(USER_AGENT) {
            request = request.header(USER_AGENT, agent);
        }
        request.body(body::full(text))
    }
}

fn reply(status: StatusCode, json: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(body::full(json));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;

    use super::*;

    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_token_requests() {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        let runtime = runtime.unwrap();
        let parse = |body: &[u8]| Asked::parse(Request::new(()).into_parts().0, body).ok();
        let samples = [
            r#"{"grant_type":"refresh_token","code":"é","grant_type":"authorization_code"}"#,
            "grant_type=refresh_token&code=a%26b+c&grant%5ftype=authorization_code",
        ];
        crate::base::fuzz::bytes(1000, &samples, |body| {
            let asked = parse(body).unwrap();
            let checked = asked.text("grant_type").map(str::to_owned);
            let sent = asked.into_request("/").unwrap().into_body().collect();
            // The server reads the grant that was checked.
            if let Some(read) = parse(&runtime.block_on(sent).unwrap().to_bytes()) {
                assert_eq!(read.text("grant_type"), checked.as_deref());
            }
            checked.is_some()
        });
    }
    crate::base::fuzz::target!(fuzz_token_requests);
}
