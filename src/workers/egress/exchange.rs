//! One request: its checks, its credentials, and the relaying of the server's answer.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::split;
use tokio::sync::{Mutex, OwnedSemaphorePermit};

use super::authorize::Target;
use super::body::{self, Body};
use super::broker::Scrubber;
use super::privileged::Unsigned;
use super::refusal::Refusal;
use super::relay::pump;
use super::tips::Tips;
use super::upstream::Link;
use super::{Proxy, Scope, forge, guard, head, lfs, repository};
use crate::base::token;
use crate::workers::monitor::Report;
use crate::workers::net::Origin;

/// One connection from the cage, and the connection upstream that its requests reuse.
pub struct Client {
    pub proxy: Arc<Proxy>,
    link: Mutex<Option<Link>>,
    _permit: OwnedSemaphorePermit,
}

impl Client {
    pub fn new(proxy: Arc<Proxy>, permit: OwnedSemaphorePermit) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            link: Mutex::default(),
            _permit: permit,
        })
    }

    pub async fn hang_up(&self) {
        *self.link.lock().await = None;
    }

    pub async fn exchange(
        self: &Arc<Self>,
        origin: &Origin,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let outcome = self.try_exchange(origin, request).await;
        outcome.unwrap_or_else(|refusal| refusal.answer(&self.proxy.monitor, &origin.endpoint))
    }

    async fn try_exchange(
        self: &Arc<Self>,
        origin: &Origin,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Refusal> {
        let proxy = &self.proxy;
        let (mut head, body) = request.into_parts();
        let path = head::admit(&mut head, origin)?;
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| head::is_websocket(&head.headers));
        guard::unneeded::check(proxy, &origin.endpoint, &head, &path)?;
        let agent = proxy.agent_origin(&origin.endpoint);
        let allowed = &proxy.setup.provider_features;
        if let Some(expected) = &agent {
            guard::check_transport(expected, origin, &head)?;
            guard::check_route(&path, allowed)?;
        }
        let claims = proxy.broker.claims(origin, &path, &mut head)?;
        let lent = claims
            .iter()
            .find_map(|claim| match &claim.credential.scope {
                Scope::Api(remotes) => Some(&remotes[..]),
                _ => None,
            });
        let target = Target {
            client: self,
            origin,
            path: &path,
            lent,
        };
        let mut body = target.authorize(&mut head, body).await?;
        if let Some(endpoint) = &proxy.setup.token_endpoint
            && endpoint.serves(origin, &path)
        {
            return endpoint.clone().exchange(self.clone(), head, body).await;
        }
        let mut bytes = Bytes::new();
        if agent.is_some() && !body.is_end_stream() {
            bytes = proxy.memory.decoded(&mut head.headers, body).await?;
            if let Some(calls) = guard::check_body(&head.headers, &bytes, allowed)? {
                proxy.monitor.report(Report::Turn(calls));
            }
            body = body::full(bytes.clone());
        }
        let is_organisations = agent.is_some() && path == guard::organisation::PATH;
        if is_organisations {
            guard::organisation::prepare(&mut head.headers);
        }
        let (method, uri) = (&head.method, &head.uri);
        let unsigned = move || {
            Some(Unsigned {
                method: method.to_string(),
                host: proxy.outside_name(origin).authority(),
                path: uri.path().to_owned(),
                query: uri.query().unwrap_or_default().to_owned(),
                body_sha256: token::sha256(&bytes),
            })
        };
        let mut secrets = proxy
            .broker
            .fill(origin, claims, &mut head.headers, unsigned)
            .await?;
        secrets.extend(proxy.setup.company_login.clone().filter(|_| !origin.tls));
        let scrubber = Scrubber::new(secrets);
        scrubber.prepare(&mut head.headers);
        let tips = Tips::expect(&origin.endpoint, &path, &mut head, &proxy.monitor);

        let mut response = match proxy.remote_at(origin, &path) {
            Some((_, rest)) if rest.starts_with("/info/lfs/") => {
                lfs::send(self, origin, &path, head, body).await?
            }
            _ => self.send(origin, head, body).await?,
        };
        if lent.is_some() {
            response = forge::amend(proxy, response).await?;
        }
        let switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if switched {
            let upgrade = upgrade.filter(|_| head::is_websocket(response.headers()));
            let ours =
                upgrade.ok_or_else(|| Refusal::failure("the server switched protocols unasked"))?;
            let theirs = hyper::upgrade::on(&mut response);
            tokio::spawn(self.clone().websocket(ours, theirs, scrubber.clone()));
        }
        head::strip_hop(response.headers_mut(), switched);
        proxy.broker.drop_session(origin, response.headers_mut());
        let response = scrubber.response(response)?;
        match tips {
            Some(tips) => Ok(tips.watch(response)),
            None if is_organisations => guard::organisation::amend(response, proxy).await,
            None => Ok(response),
        }
    }

    /// Sends a permitted request.
    pub async fn send(
        &self,
        origin: &Origin,
        head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        let path = head.uri.path().to_owned();
        match self.proxy.remote_at(origin, &path) {
            Some(found) => repository::send(self, origin, found, head, body).await,
            None => self.send_over_http(origin, head, body).await,
        }
    }

    pub async fn send_over_http(
        &self,
        origin: &Origin,
        head: Parts,
        body: Body,
    ) -> Result<Response<Body>, Refusal> {
        let mut link = self.link.lock().await;
        let response = Link::send(&mut link, &self.proxy, origin, head, body).await?;
        Ok(response.map(body::streamed))
    }

    /// `self` keeps the connection counted.
    async fn websocket(self: Arc<Self>, ours: OnUpgrade, theirs: OnUpgrade, scrubber: Scrubber) {
        let Ok((client, server)) = tokio::try_join!(ours, theirs) else {
            return;
        };
        let (from_client, to_client) = split(TokioIo::new(client));
        let (from_server, to_server) = split(TokioIo::new(server));
        let _ = tokio::try_join!(
            pump(from_client, to_server),
            scrubber.pump(from_server, to_client)
        );
    }
}
