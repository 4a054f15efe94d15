//! Finds a server's authorization server (RFC 9728), and that one's endpoints (RFC 8414).

use anyhow::{Context, Result, ensure};
use hyper::Request;
use hyper::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use serde_json::{Value, json};
use url::Url;

use super::Login;

pub struct Authority {
    pub issuer: String,
    /// The name by which tokens are bound to the server (RFC 8707).
    pub resource: String,
    pub scope: Option<String>,
    pub authorization: Url,
    pub token: Url,
    pub registration: Option<Url>,
}

impl Login {
    pub(super) async fn discover(&self) -> Result<Authority> {
        let request = Request::post("/").header(CONTENT_TYPE, "application/json");
        let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}).to_string();
        let refused = self
            .connector
            .fetch_json(self.place(&self.server), request, ping)
            .await?;
        let challenge = refused.headers().get(WWW_AUTHENTICATE);
        let challenge = challenge
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();

        let named = parameter(challenge, "resource_metadata").map(|url| self.secure(url));
        let mut places = Vec::from_iter(named.transpose()?);
        places.extend(well_known(&self.server, "oauth-protected-resource"));
        places.extend(self.server.join("/.well-known/oauth-protected-resource"));
        let about = self.first_of(&places).await.unwrap_or_default();
        let resource = about["resource"].as_str().unwrap_or(self.server.as_str());
        let claimed = Url::parse(resource).context("its `resource` is no address")?;
        ensure!(
            claimed.origin() == self.server.origin()
                && self
                    .server
                    .path()
                    .starts_with(claimed.path().trim_end_matches('/')),
            "it asks for a token that is meant for {resource}"
        );

        // A server of the first revision with OAuth is its own authorization server.
        let own = self.server.origin().ascii_serialization();
        let issuer = about["authorization_servers"][0].as_str().unwrap_or(&own);
        let (url, kinds) = (
            self.secure(issuer)?,
            ["oauth-authorization-server", "openid-configuration"],
        );
        let mut places =
            Vec::from_iter(kinds.into_iter().filter_map(|kind| well_known(&url, kind)));
        places.extend(
            format!(
                "{}/.well-known/openid-configuration",
                issuer.trim_end_matches('/')
            )
            .parse::<Url>(),
        );
        let found = self.first_of(&places).await;
        let found = found.context("it offers no OAuth login; give a token in `headers`")?;
        let stated = found["issuer"].as_str().unwrap_or_default();
        ensure!(
            stated.trim_end_matches('/') == issuer.trim_end_matches('/'),
            "{issuer} calls itself {stated}"
        );
        let methods = found["code_challenge_methods_supported"].as_array();
        ensure!(
            methods.is_some_and(|all| all.contains(&"S256".into())),
            "{issuer} does not support PKCE"
        );

        let endpoint = |name: &str| {
            self.secure(
                found[name]
                    .as_str()
                    .with_context(|| format!("{issuer} has no {name}"))?,
            )
        };
        let scopes = about["scopes_supported"]
            .as_array()
            .filter(|all| !all.is_empty());
        let scopes =
            scopes.map(|all| Vec::from_iter(all.iter().filter_map(Value::as_str)).join(" "));
        Ok(Authority {
            issuer: stated.into(),
            resource: resource.into(),
            scope: parameter(challenge, "scope").map(Into::into).or(scopes),
            authorization: endpoint("authorization_endpoint")?,
            token: endpoint("token_endpoint")?,
            registration: endpoint("registration_endpoint").ok(),
        })
    }

    async fn first_of(&self, places: &[Url]) -> Option<Value> {
        for url in places {
            let fetched =
                self.connector
                    .fetch_json(self.place(url), Request::get("/"), String::new());
            if let Ok(response) = fetched.await
                && response.status().is_success()
                && response.body().is_object()
            {
                return Some(response.into_body());
            }
        }
        None
    }

    /// An address that the server names. It may lack TLS only on a host where the owner's own does.
    fn secure(&self, address: &str) -> Result<Url> {
        let url = Url::parse(address).with_context(|| format!("{address} is no address"))?;
        let is_alike = url.scheme() == self.server.scheme() && url.host() == self.server.host();
        ensure!(
            url.scheme() == "https" || is_alike,
            "{address} does not use TLS"
        );
        Ok(url)
    }
}

/// Puts the well-known name between an address's host and its path.
fn well_known(url: &Url, name: &str) -> Option<Url> {
    let path = url.path().trim_end_matches('/');
    url.join(&format!("/.well-known/{name}{path}")).ok()
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = challenge.split_once(&format!("{name}=\""))?;
    rest.split('"').next()
}
