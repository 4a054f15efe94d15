//! Credentials that expire: a helper's keys, and the tokens of the clouds.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{Variables, aws, azure, command, google};
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::config::OnDisk;
use crate::policy::{Endpoint, Policy};
use crate::workers::net::{Connector, Roots};

/// A lease with less time left than this is renewed, so that it outlasts a request.
const MARGIN: Duration = Duration::from_secs(60);
/// How long a token is used whose issuer does not say when it expires.
pub const UNSTATED: Duration = Duration::from_secs(300);

/// Who gives the owner a credential.
#[derive(Clone)]
pub enum Issuer {
    /// A line of shell that prints a key, and how long the key is used.
    Helper(String, Duration),
    Aws(aws::Account),
    Google,
    Azure,
}

#[derive(Clone)]
pub struct Lease {
    pub value: String,
    /// With AWS, `value` is the secret key, and this is the rest.
    pub aws: Option<aws::Identity>,
    pub renew_at: SystemTime,
}

impl Lease {
    pub fn token(value: &str, used_for: Duration) -> Self {
        Self {
            value: value.trim().to_owned(),
            aws: None,
            renew_at: SystemTime::now() + used_for.min(Duration::from_secs(86_400)),
        }
    }

    pub fn expiring(self, at: SystemTime) -> Self {
        let renew_at = at.checked_sub(MARGIN).unwrap_or(at);
        Self { renew_at, ..self }
    }
}

pub struct Leases {
    pub issuer: Issuer,
    variables: Variables,
    dirs: Dirs,
    last: Mutex<Option<Lease>>,
    renewing: tokio::sync::Mutex<()>,
}

/// What an issuer works with.
pub struct Owner<'a> {
    pub dirs: &'a Dirs,
    pub variables: &'a Variables,
    pub policy: &'a Policy,
}

impl Leases {
    pub fn new(issuer: Issuer, variables: &Variables, dirs: &Dirs) -> Self {
        Self {
            issuer,
            variables: variables.clone(),
            dirs: dirs.clone(),
            last: Mutex::default(),
            renewing: tokio::sync::Mutex::default(),
        }
    }

    pub fn name(&self) -> &'static str {
        match self.issuer {
            Issuer::Helper(..) => "the key helper",
            Issuer::Aws(_) => "AWS",
            Issuer::Google => "Google Cloud",
            Issuer::Azure => "Microsoft Entra ID",
        }
    }

    pub fn last(&self) -> Option<Lease> {
        self.last.lock().ok()?.clone()
    }

    pub async fn current(&self, policy: &Policy) -> Result<Lease> {
        let _turn = self.renewing.lock().await;
        if let Some(lease) = self.last().filter(|last| last.renew_at > SystemTime::now()) {
            return Ok(lease);
        }
        let owner = Owner {
            dirs: &self.dirs,
            variables: &self.variables,
            policy,
        };
        let lease = match &self.issuer {
            Issuer::Helper(script, used_for) => {
                (owner.script(script).await).map(|key| Lease::token(&key, *used_for))
            }
            Issuer::Aws(account) => account.lease(&owner).await,
            Issuer::Google => google::lease(&owner).await,
            Issuer::Azure => azure::lease(&owner).await,
        };
        let lease = lease.with_context(|| format!("no credential from {}", self.name()))?;
        *self.last.lock().expect("nothing panics under this lock") = Some(lease.clone());
        Ok(lease)
    }
}

impl Owner<'_> {
    pub async fn script(&self, script: &str) -> Result<String> {
        command::run_script(self.policy, script, &self.clouds_variables()).await
    }

    /// Runs a cloud's own program, such as `aws`.
    pub async fn program(&self, line: &str) -> Result<String> {
        let words: Vec<_> = line.split(' ').collect();
        let output = command::run(self.policy, &words, &self.clouds_variables(), "").await;
        output.with_context(|| format!("`{line}`"))
    }

    /// The text of a file of credentials, which must be out of the cage's sight.
    pub fn file(&self, path: &Path) -> Result<Option<String>> {
        let path = std::path::absolute(path)?;
        let text = match text::read(&path, 1 << 20) {
            Err(error) if text::is_not_found(&error) => return Ok(None),
            text => text?,
        };
        let is_masked = self.policy.treatment(&path, false) == crate::policy::Treatment::Masked;
        ensure!(
            is_masked && !path.is_symlink() || !self.policy.cage_may_see(&path),
            "the cage can see {}; keep it outside the project",
            path.display()
        );
        Ok(Some(text))
    }

    pub async fn grant(&self, endpoint: &str, fields: &[(&str, &str)]) -> Result<Lease> {
        let url = Url::parse(endpoint).context("the address of the token endpoint")?;
        let pinned = self.policy.pinned(&Endpoint::of_url(&url)?.host);
        let roots = Roots::new(self.dirs, &self.policy.sections.network.ca_files)?;
        let grant = Connector::new(roots).grant((&url, pinned), fields).await?;
        let life = grant.expires_in.map_or(UNSTATED, Duration::from_secs);
        Ok(Lease::token(
            &grant.access_token,
            life.saturating_sub(MARGIN),
        ))
    }

    /// The settings for the clouds' programs that the agent's files add to the exported ones.
    fn clouds_variables(&self) -> Vec<(String, String)> {
        let starts = ["AWS_", "AZURE_", "CLOUDSDK_", "GOOGLE_"];
        let all = self.variables.over.iter().rev();
        all.filter(|(name, _)| starts.iter().any(|start| name.starts_with(start)))
            .cloned()
            .collect()
    }
}
