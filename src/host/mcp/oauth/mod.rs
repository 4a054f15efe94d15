//! OAuth logins at remote servers, as MCP's authorization specification has them. The tokens stay in
//! blindado's state folder, and never enter a cage.

mod discovery;
mod flow;

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use url::Url;

pub use flow::Options;

use crate::base::dirs::{self, Dirs};
use crate::base::{text, token};
use crate::policy::{Endpoint, Policy};
use crate::workers::net::{Connector, Grant, Roots};

const VERSION: u32 = 1;
/// A token with less time left than this is renewed.
const MARGIN: Duration = Duration::from_secs(30);

/// The owner's login at the server with this address, whether or not there is one yet.
pub struct Login {
    server: Url,
    folder: PathBuf,
    connector: Connector,
    /// For the addresses that `resolve` pins.
    policy: Policy,
}

#[derive(Deserialize, Serialize)]
struct Saved {
    version: u32,
    token_endpoint: String,
    /// The fields of every request for a token: the client, and the resource.
    fields: Vec<(String, String)>,
    access_token: String,
    refresh_token: Option<String>,
    expires: Option<SystemTime>,
}

impl Login {
    pub fn new(dirs: &Dirs, policy: Policy, server: &Url) -> Result<Self> {
        let name = &token::sha256(server.as_str().as_bytes())[..24];
        Ok(Self {
            server: server.clone(),
            folder: dirs.state.join("logins/mcp").join(name),
            connector: Connector::new(Roots::new(dirs, &policy.sections.network.ca_files)?),
            policy,
        })
    }

    /// Whether there was a login.
    pub fn forget(&self) -> Result<bool> {
        let existed = self.file().exists();
        if existed {
            std::fs::remove_file(self.file())?;
        }
        Ok(existed)
    }

    fn file(&self) -> PathBuf {
        self.folder.join("login.json")
    }

    fn place<'a>(&self, url: &'a Url) -> (&'a Url, Option<std::net::IpAddr>) {
        let endpoint = Endpoint::of_url(url).ok();
        (
            url,
            endpoint.and_then(|endpoint| self.policy.pinned(&endpoint.host)),
        )
    }

    fn load(&self) -> Result<Option<Saved>> {
        match text::read(&self.file(), 1 << 20) {
            Err(error) if text::is_not_found(&error) => Ok(None),
            text => Ok(serde_json::from_str(&text?).context("its saved login is damaged")?),
        }
    }

    /// Asks for a token with `fields` beside the saved ones, and saves the result.
    async fn exchange(&self, saved: &mut Saved, fields: &[(&str, &str)]) -> Result<()> {
        let own = saved.fields.iter().map(|(name, value)| (&**name, &**value));
        let (fields, url) = (
            Vec::from_iter(own.chain(fields.iter().copied())),
            saved.token_endpoint.parse()?,
        );
        let Grant {
            access_token,
            refresh_token,
            expires_in,
        } = self.connector.grant(self.place(&url), &fields).await?;
        saved.access_token = access_token;
        saved.refresh_token = refresh_token.or(saved.refresh_token.take());
        saved.expires =
            expires_in.and_then(|time| SystemTime::now().checked_add(Duration::from_secs(time)));
        dirs::create_private(&self.folder)?;
        dirs::save_private(&self.file(), &serde_json::to_vec(saved)?)
    }

    /// The access token, if the owner has logged in. It is renewed if it has expired, or is `rejected`.
    pub async fn token(&self, rejected: Option<&str>) -> Result<Option<String>> {
        let is_stale = |saved: &Saved| {
            let is_expiring = saved
                .expires
                .is_some_and(|end| end < SystemTime::now() + MARGIN);
            saved.refresh_token.is_some() && (is_expiring || rejected == Some(&saved.access_token))
        };
        loop {
            // A refresh token works once, so only one run at a time may spend it.
            let lock = match self.load()? {
                Some(saved) if is_stale(&saved) => dirs::try_lock(&self.folder)?,
                saved => return Ok(saved.map(|saved| saved.access_token)),
            };
            match self
                .load()?
                .filter(|saved| lock.is_some() && is_stale(saved))
            {
                None => tokio::time::sleep(Duration::from_millis(50)).await,
                Some(mut saved) => {
                    let token = saved.refresh_token.clone().unwrap_or_default();
                    let fields = [("grant_type", "refresh_token"), ("refresh_token", &token)];
                    let renewed = self.exchange(&mut saved, &fields).await;
                    renewed
                        .context("its login cannot be renewed; run `blindado mcp login` again")?;
                    return Ok(Some(saved.access_token));
                }
            }
        }
    }
}
