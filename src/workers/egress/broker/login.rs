//! The agent's OAuth token endpoint: logging in and refreshing, with the tokens kept outside.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use serde_json::{Map, Value, json};
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use super::Scrubber;
use crate::base::dirs::Dirs;
use crate::host::audit::Event;
use crate::host::credentials::login_store::{Saved, Store, now_ms, unsigned};
use crate::policy::Policy;
use crate::workers::egress::body::{self, Body};
use crate::workers::egress::exchange::Client;
use crate::workers::egress::refusal::Refusal;
use crate::workers::egress::{LoginAccess, Origin};

/// Other runs wait for the lock meanwhile.
const EXCHANGE_TIME: Duration = Duration::from_secs(45);
/// Agents refresh some minutes early; a token with less left is not worth handing on.
const FRESH_MS: u64 = 10 * 60 * 1000;
/// Each renewal spends the token that the owner's other sessions hold.
const RENEWAL_PAUSE: Duration = Duration::from_secs(300);
const MAX_REQUEST: usize = 64 * 1024;

type Fields = Map<String, Value>;

pub struct Login {
    pub store: Store,
    origin: Origin,
    path: String,
    has_key: bool,
    /// The access token that this run's cage was last told of.
    told: Mutex<Option<String>>,
    /// When this run last renewed the login.
    renewed: Mutex<Option<Instant>>,
    /// A refresh token that the provider has rejected.
    rejected: Mutex<Option<String>>,
}

/// A request to the token endpoint, as JSON or as a form.
struct Asked {
    head: Parts,
    fields: Fields,
    is_json: bool,
}

impl Login {
    pub fn new(
        dirs: &Dirs,
        policy: &Policy,
        agent: &str,
        access: &LoginAccess,
        has_key: bool,
    ) -> Result<Self> {
        let url = Url::parse(&access.oauth.token_url).context("login.token_url")?;
        let store = Store::new(dirs, policy, agent, access);
        let saved = store.load()?;
        store.show(saved.as_ref(), &access.state_folder)?;
        Ok(Self {
            store,
            origin: Origin::of_url(&url)?,
            path: url.path().to_owned(),
            has_key,
            told: Mutex::new(saved.map(|saved| saved.access)),
            renewed: Mutex::default(),
            rejected: Mutex::default(),
        })
    }

    pub fn serves(&self, origin: &Origin, path: &str) -> bool {
        self.origin == *origin && self.path.eq_ignore_ascii_case(path.trim_end_matches('/'))
    }

    pub async fn exchange(
        self: &Arc<Self>,
        client: Arc<Client>,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        let bytes = client.proxy.memory.decoded(&mut head.headers, body).await?;
        let asked = Asked::parse(head, &bytes)?;
        let login = self.clone();
        // A task of its own: if the client hung up, a token that was just renewed would be lost.
        let task = tokio::spawn(async move {
            let _lock = login.store.lock().await.map_err(Refusal::failure)?;
            timeout(EXCHANGE_TIME, login.grant(&client, asked))
                .await
                .map_err(Refusal::failure)?
        });
        task.await.map_err(Refusal::failure)?
    }

    async fn grant(&self, client: &Client, asked: Asked) -> Result<Response<Body>, Refusal> {
        let saved = self.store.load().map_err(Refusal::failure)?;
        match asked.text("grant_type") {
            Some("refresh_token")
                if asked.text("refresh_token") == Some(&self.store.refresh_placeholder()) =>
            {
                self.refresh(client, asked, saved).await
            }
            Some("authorization_code")
                if !self.has_key && !saved.is_some_and(|saved| self.works(&saved)) =>
            {
                self.forward(client, asked, None).await
            }
            // Otherwise the cage could put the attacker's account in the place of the owner's.
            Some("authorization_code") => Err(Refusal::forbidden(
                "a key or a login is in use, and the cage may not replace it",
            )
            .remedy("remove it on the host first, as docs/credentials.md describes")),
            _ => Err(Refusal::forbidden(
                "only the owner's own login can be renewed",
            )),
        }
    }

    fn works(&self, saved: &Saved) -> bool {
        match &saved.refresh {
            Some(token) => self.rejected.lock().unwrap().as_ref() != Some(token),
            None => self
                .store
                .expires_ms(saved)
                .is_none_or(|end| end > now_ms()),
        }
    }

    async fn refresh(
        &self,
        client: &Client,
        mut asked: Asked,
        saved: Option<Saved>,
    ) -> Result<Response<Body>, Refusal> {
        let Some((token, saved)) = saved.and_then(|saved| Some((saved.refresh.clone()?, saved)))
        else {
            return Ok(reply(
                StatusCode::BAD_REQUEST,
                json!({"error": "invalid_grant"}).to_string(),
            ));
        };
        let left = self
            .store
            .expires_ms(&saved)
            .map(|end| end.saturating_sub(now_ms()));
        let renewed_elsewhere = self.told.lock().unwrap().as_ref() != Some(&saved.access);
        let just_renewed =
            (self.renewed.lock().unwrap()).is_some_and(|at| at.elapsed() < RENEWAL_PAUSE);
        if (renewed_elsewhere || just_renewed) && left.is_none_or(|left| left > FRESH_MS) {
            let mut grant = Fields::from_iter([("token_type".into(), "Bearer".into())]);
            grant.extend(left.map(|left| ("expires_in".into(), (left / 1000).into())));
            grant.extend(
                self.store
                    .scope(&saved)
                    .map(|scope| ("scope".into(), scope.into())),
            );
            return Ok(self.tell(saved.access, grant));
        }
        // Nothing else that the cage wrote goes with the real token, so it cannot spoil the login.
        let oauth = &self.store.oauth;
        (asked.fields).retain(|name, _| oauth.client_from_agent.contains(name));
        let identity = oauth.client.iter();
        (asked.fields).extend(identity.map(|(name, value)| (name.clone(), json!(value))));
        asked
            .fields
            .insert("grant_type".into(), "refresh_token".into());
        asked.fields.insert("refresh_token".into(), token.into());
        self.forward(client, asked, Some(saved)).await
    }

    async fn forward(
        &self,
        client: &Client,
        asked: Asked,
        old: Option<Saved>,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = asked
            .into_request(&self.path)
            .map_err(Refusal::failure)?
            .into_parts();
        let (head, body) = client.send(&self.origin, head, body).await?.into_parts();
        let (status, mut headers) = (head.status, head.headers);
        let bytes = client
            .proxy
            .memory
            .decoded(&mut headers, body::streamed(body))
            .await?;
        let answer: Fields = serde_json::from_slice(&bytes).unwrap_or_default();
        let text = |name| answer.get(name).and_then(Value::as_str).map(str::to_owned);
        let spent = old.as_ref().and_then(|old| old.refresh.clone());
        let mut secrets = Vec::from_iter(
            [spent.clone(), text("access_token"), text("refresh_token")]
                .into_iter()
                .flatten(),
        );
        secrets.extend(old.as_ref().map(|old| old.access.clone()));
        let response = match text("access_token") {
            Some(access) if status.is_success() => {
                let text = match &old {
                    None => "the agent logged in; its later runs use that account",
                    Some(old) if old.borrowed => {
                        "the login was renewed, in the agent's own file outside the cage"
                    }
                    Some(_) => "the login was renewed",
                };
                client.proxy.gate.record(Event::Note { text: text.into() });
                *self.renewed.lock().unwrap() = old.is_some().then(Instant::now);
                self.store.save(old, &answer).map_err(Refusal::failure)?;
                self.tell(access, answer)
            }
            _ if status.is_success() => {
                return Err(Refusal::failure("the login server's answer holds no token"));
            }
            _ => {
                if spent.is_some() && text("error").as_deref() == Some("invalid_grant") {
                    *self.rejected.lock().unwrap() = spent;
                }
                reply(status, bytes)
            }
        };
        Scrubber::new(secrets).response(response)
    }

    /// Gives the cage a grant, with placeholders for its tokens.
    fn tell(&self, access: String, mut grant: Fields) -> Response<Body> {
        *self.told.lock().unwrap() = Some(access);
        if let Some(token) = grant.get_mut("id_token") {
            *token = unsigned(token);
        }
        grant.insert(
            "access_token".into(),
            self.store.access_placeholder().into(),
        );
        grant.insert(
            "refresh_token".into(),
            self.store.refresh_placeholder().into(),
        );
        reply(StatusCode::OK, Value::from(grant).to_string())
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

    fn text(&self, name: &str) -> Option<&str> {
        self.fields.get(name)?.as_str()
    }

    /// The request written anew, so that the server reads the fields that were checked.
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

    #[test]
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
}
