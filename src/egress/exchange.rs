//! One request, from the cage's words to the server's answer.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::split;
use tokio::sync::{Mutex, OwnedSemaphorePermit};

use super::body::{self, Body};
use super::broker::Scrubber;
use super::intent::{self, Kind};
use super::refusal::Refusal;
use super::relay::pump;
use super::upstream::Link;
use super::{Proxy, Site, guard, head, push};
use crate::audit::Via;
use crate::gate::Particulars;
use crate::policy::{Action, Endpoint, Intent, Verdict};

/// One connection from the cage, and the connection upstream that its requests reuse.
pub struct Client {
    pub proxy: Arc<Proxy>,
    link: Mutex<Option<Link>>,
    _seat: OwnedSemaphorePermit,
}

impl Client {
    pub fn new(proxy: Arc<Proxy>, seat: OwnedSemaphorePermit) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            link: Mutex::default(),
            _seat: seat,
        })
    }

    pub async fn hang_up(&self) {
        *self.link.lock().await = None;
    }

    pub async fn exchange(
        self: &Arc<Self>,
        site: &Site,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let outcome = self.try_exchange(site, request).await;
        outcome.unwrap_or_else(|refusal| refusal.answer(&self.proxy.gate, &site.endpoint))
    }

    async fn try_exchange(
        self: &Arc<Self>,
        site: &Site,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let proxy = &self.proxy;
        let (mut head, body) = request.into_parts();
        let path = head::admit(&mut head, site)?;
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| head::is_websocket(&head.headers));
        let agent = proxy.agent_at(&site.endpoint);
        if let Some(agent) = agent {
            guard::check_transport(&agent.site(&site.endpoint), site, &head)?;
        }
        let claims = proxy.broker.claims(site, &path, &mut head)?;
        let mut body = authorize(self, site, &path, &mut head, body).await?;
        if let Some(login) = proxy.broker.login_at(site, &path) {
            return login.exchange(self.clone(), head, body).await;
        }
        if agent.is_some() && !body.is_end_stream() {
            let bytes = proxy.memory.decoded(&mut head.headers, body).await?;
            let allowed = &proxy.gate.policy().sections.network.provider_features;
            guard::check_body(&head.headers, &bytes, allowed)?;
            body = body::full(bytes);
        }
        let mut secrets = proxy
            .broker
            .fill(proxy.gate.policy(), site, claims, &mut head.headers)
            .await?;
        secrets.extend(proxy.dialer.secrets_sent_to(site));
        let scrubber = Scrubber::new(secrets);
        scrubber.prepare(&mut head.headers);

        let mut response = self.send(site, head, body).await?;
        let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switched {
            let upgrade = upgrade.filter(|_| head::is_websocket(response.headers()));
            let ours =
                upgrade.ok_or_else(|| Refusal::failure("the server switched protocols unasked"))?;
            let theirs = hyper::upgrade::on(&mut response);
            let endpoint = site.endpoint.clone();
            tokio::spawn(
                self.clone()
                    .websocket(endpoint, ours, theirs, scrubber.clone()),
            );
        }
        head::strip_hop(response.headers_mut(), switched);
        proxy.broker.drop_session(site, response.headers_mut());
        scrubber.response(response.map(body::streamed))
    }

    /// Sends a permitted request.
    pub async fn send(
        &self,
        site: &Site,
        head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Refusal> {
        let mut link = self.link.lock().await;
        Link::send(&mut link, &self.proxy, site, head, body).await
    }

    async fn websocket(
        self: Arc<Self>,
        endpoint: Endpoint,
        ours: OnUpgrade,
        theirs: OnUpgrade,
        scrubber: Scrubber,
    ) {
        let Ok((client, server)) = tokio::try_join!(ours, theirs) else {
            return;
        };
        let (from_client, to_client) = split(TokioIo::new(client));
        let (from_server, to_server) = split(TokioIo::new(server));
        let both = async {
            tokio::try_join!(
                pump(from_client, to_server),
                scrubber.pump(from_server, to_client)
            )
        };
        tokio::select! {
            _ = both => {}
            () = self.proxy.gate.closed(&endpoint) => {}
        }
    }
}

/// Asks the gate, and waits out a hold. Returns the body to send.
async fn authorize(
    client: &Client,
    site: &Site,
    path: &str,
    head: &mut Parts,
    body: Incoming,
) -> Result<Body, Refusal> {
    let (proxy, endpoint) = (&client.proxy, &site.endpoint);
    let gate = &proxy.gate;
    let action = |method: &str, intent| Action::Request {
        endpoint: endpoint.clone(),
        method: method.to_owned(),
        path: path.to_owned(),
        intent,
    };
    // The server may obey an override or ignore it, so both methods have to be permitted.
    match &intent::overrides(head)[..] {
        [] => {}
        [method] => {
            Refusal::unless_permitted(gate.decide(Via::Proxy, &action(method, Intent::Send)))?
        }
        _ => {
            return Err(Refusal::malformed(
                "the method is overridden more than once",
            ));
        }
    }
    let (intent, body) = match intent::classify(head, path, !body.is_end_stream()) {
        Kind::Push => return push::review(client, site, path, head, body).await,
        Kind::Known(intent) => (intent, body::streamed(body)),
        Kind::ReadIf(reads) => {
            let bytes = proxy
                .memory
                .decoded(&mut head.headers, body::streamed(body))
                .await?;
            let intent = if reads(&bytes) {
                Intent::Read
            } else {
                Intent::Send
            };
            (intent, body::full(bytes))
        }
    };
    let action = action(head.method.as_str(), intent);
    if gate.preview(&action).verdict != Verdict::Hold {
        return Refusal::unless_permitted(gate.decide(Via::Proxy, &action)).map(|()| body);
    }
    let bytes = proxy.memory.collect(body).await?;
    let decision = gate
        .authorize(Via::Proxy, &action, &particulars(head, &bytes))
        .await;
    Refusal::unless_permitted(decision).map(|()| body::full(bytes))
}

/// What the owner is shown of a held request. The digest covers its query, headers and body.
fn particulars(head: &Parts, body: &Bytes) -> Particulars {
    let mut digest = blake3::Hasher::new();
    digest.update(format!("{}\n", head.uri).as_bytes());
    for (name, value) in &head.headers {
        digest.update(&[name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"].concat());
    }
    digest.update(b"\n").update(body);

    let mut lines = Vec::from_iter(head.uri.query().map(|query| format!("query: {query}")));
    if head::is_websocket(&head.headers) {
        lines.push("opens a WebSocket: what it then sends is not asked about".into());
    }
    if !body.is_empty() {
        let kind = head
            .headers
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        lines.push(format!(
            "body: {} bytes of {}",
            body.len(),
            kind.unwrap_or("no stated type")
        ));
        let start = String::from_utf8_lossy(&body[..body.len().min(400)]);
        lines.push(format!("starts: {start}"));
    }
    Particulars {
        lines,
        payload_digest: digest.finalize().to_hex().to_string(),
    }
}
