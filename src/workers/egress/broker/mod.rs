//! The credential broker. The cage holds placeholders; real values are put into requests here, for
//! the host and the header that they belong to, and taken out of responses.

mod claims;
mod credential;
mod login;
mod scrub;

use hyper::HeaderMap;
use hyper::header::{COOKIE, HeaderName, HeaderValue, SET_COOKIE};
use hyper::http::request::Parts;

pub use credential::{Credential, Scope};
pub use login::TokenEndpoint;
pub use scrub::Scrubber;

use self::claims::{Claim, Form};
use super::privileged::{Privileged, Secret, Unsigned};
use super::refusal::Refusal;
use crate::policy::Endpoint;
use crate::workers::net::Origin;

pub struct Broker {
    credentials: Vec<Credential>,
    /// The agent's model and login hosts. No foreign credential goes to them, even if the owner has
    /// none for them.
    agent_hosts: Vec<Endpoint>,
    host: Privileged,
}

impl Broker {
    pub fn new(agent_hosts: Vec<Endpoint>, credentials: Vec<Credential>, host: Privileged) -> Self {
        Self {
            credentials,
            agent_hosts,
            host,
        }
    }

    /// The credentials that a request asks for. On a brokered host, any other is refused, and
    /// cookies are dropped: either could be the way into an account of the attacker's.
    pub fn claims(
        &self,
        origin: &Origin,
        path: &str,
        head: &mut Parts,
    ) -> Result<Vec<Claim<'_>>, Refusal> {
        let here = || {
            self.credentials
                .iter()
                .filter(|one| one.guards(&origin.endpoint, path) && self.host.is_on_offer(one.id))
        };
        let agent_host = self.agent_hosts.contains(&origin.endpoint);
        if !agent_host && here().next().is_none() {
            return Ok(Vec::new());
        }
        head.headers.remove(COOKIE);
        claims::check_query(head, &self.credentials, agent_host)?;
        claims::move_key_to_header(head, &self.credentials)?;
        let mut claims = claims::in_headers(&head.headers, &self.credentials)?;
        let usable = |credential: &Credential| {
            credential.origins.contains(origin) && credential.guards(&origin.endpoint, path)
        };
        claims.retain(|claim| usable(claim.credential));
        if !agent_host {
            claims.extend(
                here()
                    .filter(|one| usable(one))
                    .find_map(|one| Claim::for_git(one, path, head)),
            );
        }
        Ok(claims)
    }

    /// Puts in the real values. Returns every value that a response from `origin` must not hold.
    pub async fn fill(
        &self,
        origin: &Origin,
        claims: Vec<Claim<'_>>,
        headers: &mut HeaderMap,
        unsigned: impl Fn() -> Option<Unsigned>,
    ) -> Result<Vec<String>, Refusal> {
        let mut secrets = Vec::new();
        for Claim {
            credential,
            header,
            form,
        } in claims
        {
            if credential.signs {
                let request =
                    unsigned().ok_or_else(|| Refusal::failure("this request cannot be signed"))?;
                let signed = self.host.sign(credential.id, request).await;
                secrets.extend(set_signed(headers, signed.map_err(Refusal::failure)?)?);
                continue;
            }
            let fetched = self.host.fetch(credential.id).await;
            let Some(secret) = fetched.map_err(Refusal::failure)? else {
                continue;
            };
            let text = match form {
                Form::After(scheme) => format!("{scheme}{}", secret.value),
                Form::User if matches!(credential.scope, Scope::AnyHeader) => {
                    let pair = crate::workers::net::basic(&secret.value, "");
                    secrets.push(pair.clone());
                    format!("Basic {pair}")
                }
                Form::Basic | Form::User => format!("Basic {}", secret.basic()),
            };
            let mut value = HeaderValue::try_from(text).map_err(Refusal::failure)?;
            value.set_sensitive(true);
            headers.insert(header, value);
            secrets.extend([secret.basic(), secret.value]);
        }
        for secret in self.known_at(origin) {
            secrets.extend([secret.basic(), secret.value]);
        }
        Ok(secrets)
    }

    /// Removes Set-Cookie from a response: a session cookie would give the cage the same access as
    /// the credential.
    pub fn drop_session(&self, origin: &Origin, headers: &mut HeaderMap) {
        if self.known_at(origin).next().is_some() {
            headers.remove(SET_COOKIE);
        }
    }

    /// The real values that may already have been sent to this host.
    fn known_at(&self, origin: &Origin) -> impl Iterator<Item = Secret> {
        self.credentials
            .iter()
            .filter(|one| one.is_for(&origin.endpoint) && !one.signs)
            .filter_map(|one| self.host.known(one.id))
    }
}

/// Puts a signature's headers in the place of the cage's. Returns the values that are secret.
fn set_signed(
    headers: &mut HeaderMap,
    signed: Vec<(String, String)>,
) -> Result<Vec<String>, Refusal> {
    // Amazon refuses a request with a header of its own that the signature leaves out.
    let is_amazons = |name: &&HeaderName| name.as_str().starts_with("x-amz-");
    for name in Vec::from_iter(headers.keys().filter(is_amazons).cloned()) {
        headers.remove(name);
    }
    for (name, value) in &signed {
        let name = HeaderName::try_from(name).map_err(Refusal::failure)?;
        headers.insert(name, value.try_into().map_err(Refusal::failure)?);
    }
    let secret = signed.into_iter().filter(|(name, _)| name != "x-amz-date");
    Ok(secret.map(|(_, value)| value).collect())
}
