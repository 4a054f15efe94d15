//! Decides which logins and renewals the agent may ask for, and keeps their tokens out of the cage.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use url::Url;

use super::agent::LoginAccess;
use super::login_store::{Saved, Store, now_ms, unsigned};
use crate::base::dirs::Dirs;
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::egress::TokenEndpoint;
use crate::workers::egress::privileged::{Fields, TokenStep};
use crate::workers::net::Origin;

/// Agents refresh some minutes early, so a token with less time left than this is renewed.
const FRESH_MS: u64 = 10 * 60 * 1000;
/// The least time between two renewals. Each one invalidates the refresh token that the owner's
/// other sessions hold.
const RENEWAL_PAUSE: Duration = Duration::from_secs(300);

pub struct Login {
    pub(super) store: Store,
    pub endpoint: TokenEndpoint,
    /// The agent has an API key for its model.
    has_key: bool,
    /// The access token for which this run's cage was last given a placeholder.
    told: Mutex<Option<String>>,
    /// When this run last renewed the login.
    renewed: Mutex<Option<Instant>>,
    /// A refresh token that the provider has rejected.
    rejected: Mutex<Option<String>>,
}

/// A request that is on its way to the token endpoint. Other runs cannot change the login until this is dropped.
pub struct Pending {
    login: Arc<Login>,
    gate: Arc<Gate>,
    /// The login that is being renewed, or none for a first login.
    old: Option<Saved>,
    _lock: File,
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
            endpoint: TokenEndpoint {
                origin: Origin::of_url(&url)?,
                path: url.path().to_owned(),
            },
            has_key,
            told: Mutex::new(saved.map(|saved| saved.access)),
            renewed: Mutex::default(),
            rejected: Mutex::default(),
        })
    }

    /// Judges a request for a token, once no other run is changing this login.
    pub async fn request(
        self: &Arc<Self>,
        gate: &Arc<Gate>,
        asked: Fields,
    ) -> Result<(TokenStep, Option<Pending>)> {
        let lock = self.store.lock().await?;
        let saved = self.store.load()?;
        let forward = |fields, old: Option<Saved>| {
            let tokens = old
                .iter()
                .flat_map(|old| old.refresh.iter().chain([&old.access]));
            let step = TokenStep::Forward {
                fields,
                old_tokens: tokens.cloned().collect(),
            };
            (
                step,
                Some(Pending {
                    login: self.clone(),
                    gate: gate.clone(),
                    old,
                    _lock: lock,
                }),
            )
        };
        let text = |name| asked.get(name).and_then(Value::as_str);
        Ok(match text("grant_type") {
            Some("refresh_token")
                if text("refresh_token") == Some(&self.store.refresh_placeholder()) =>
            {
                let Some((token, saved)) =
                    saved.and_then(|saved| Some((saved.refresh.clone()?, saved)))
                else {
                    return Ok((TokenStep::NoLogin, None));
                };
                match self.fresh_grant(&saved) {
                    Some(grant) => (
                        TokenStep::Granted(self.with_placeholders(saved.access, grant)),
                        None,
                    ),
                    None => forward(self.renewal(asked, token), Some(saved)),
                }
            }
            Some("authorization_code")
                if !self.has_key && !saved.is_some_and(|saved| self.works(&saved)) =>
            {
                forward(asked, None)
            }
            // Otherwise the cage could put the attacker's account in the place of the owner's.
            Some("authorization_code") => (TokenStep::WouldReplace, None),
            _ => (TokenStep::Foreign, None),
        })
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

    /// A grant that describes the stored login, if that was renewed lately and has time left.
    fn fresh_grant(&self, saved: &Saved) -> Option<Fields> {
        let expires = self.store.expires_ms(saved);
        let left = expires.map(|end| end.saturating_sub(now_ms()));
        let renewed_elsewhere = self.told.lock().unwrap().as_ref() != Some(&saved.access);
        let just_renewed =
            (self.renewed.lock().unwrap()).is_some_and(|at| at.elapsed() < RENEWAL_PAUSE);
        let fresh = (renewed_elsewhere || just_renewed) && left.is_none_or(|left| left > FRESH_MS);
        fresh.then(|| {
            let mut grant = Fields::from_iter([("token_type".into(), "Bearer".into())]);
            grant.extend(left.map(|left| ("expires_in".into(), (left / 1000).into())));
            let scope = self.store.scope(saved);
            grant.extend(scope.map(|scope| ("scope".into(), scope.into())));
            grant
        })
    }

    /// The request that renews the login. Of the cage's fields only those that the preset lists go
    /// with the real token, so that the cage cannot spoil the login.
    fn renewal(&self, mut asked: Fields, refresh_token: String) -> Fields {
        let oauth = &self.store.oauth;
        asked.retain(|name, _| oauth.client_from_agent.contains(name));
        let identity = oauth.client.iter();
        asked.extend(identity.map(|(name, value)| (name.clone(), json!(value))));
        asked.insert("grant_type".into(), "refresh_token".into());
        asked.insert("refresh_token".into(), refresh_token.into());
        asked
    }

    /// A grant as the cage gets it.
    fn with_placeholders(&self, access: String, mut grant: Fields) -> Fields {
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
        grant
    }
}

impl Pending {
    pub fn granted(&self, access_token: String, grant: Fields) -> Result<Fields> {
        let Self { login, old, .. } = self;
        let text = match old {
            None => "the agent logged in; its later runs use that account",
            Some(old) if old.borrowed => {
                "the login was renewed, in the agent's own file outside the cage"
            }
            Some(_) => "the login was renewed",
        };
        self.gate.record(Event::Note { text: text.into() });
        *login.renewed.lock().unwrap() = old.is_some().then(Instant::now);
        login.store.save(old.as_ref(), &grant)?;
        Ok(login.with_placeholders(access_token, grant))
    }

    pub fn rejected(&self) {
        if let Some(token) = self.old.as_ref().and_then(|old| old.refresh.clone()) {
            *self.login.rejected.lock().unwrap() = Some(token);
        }
    }
}
