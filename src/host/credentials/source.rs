//! Where the real value of a credential comes from.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

use super::command::run;
use super::lease::Leases;
use super::login::Login;
use crate::base::text;
use crate::policy::Policy;
use crate::workers::egress::privileged::Secret;

pub const MAX_VALUE: u64 = 16 * 1024;

/// How a value is obtained.
pub enum Supply {
    Env(String),
    File(PathBuf),
    Command(Vec<String>),
    Given(Secret),
    /// What the owner's git has stored for this URL, if anything.
    Git(String),
    /// Read for every request, since another run may have refreshed it.
    Login(Arc<Login>),
    /// Fetched again whenever it is about to expire.
    Leased(Box<Leases>),
}

pub struct Source {
    supply: Supply,
    user: Option<String>,
    value: OnceCell<Option<Secret>>,
}

impl Source {
    pub fn new(supply: Supply, user: Option<String>) -> Self {
        Self {
            supply,
            user,
            value: OnceCell::new(),
        }
    }

    /// A value that has been read already, from what `name` names.
    pub fn of_value(value: &str, name: &str) -> Result<Self> {
        let source = Self::new(Supply::Env(name.into()), None);
        source.value.set(Some(source.secret(value, name)?)).ok();
        Ok(source)
    }

    /// Reads a variable or a file now, so that a mistake stops the run at its start. A command is
    /// run only when its value is first needed.
    pub fn read_now(&self) -> Result<()> {
        if let Supply::Env(_) | Supply::File(_) = self.supply {
            self.value.set(self.read()?).ok();
        }
        Ok(())
    }

    pub fn leases(&self) -> Option<&Leases> {
        match &self.supply {
            Supply::Leased(leases) => Some(leases),
            _ => None,
        }
    }

    /// The value, if no command has to be run for it.
    pub fn known(&self) -> Option<Secret> {
        match &self.supply {
            Supply::Login(_) => self.read().ok()?,
            Supply::Leased(leases) => self.secret(&leases.last()?.value, "").ok(),
            _ => self.value.get()?.clone(),
        }
    }

    pub async fn get(&self, policy: &Policy) -> Result<Option<Secret>> {
        let fetch = || async {
            match &self.supply {
                Supply::Command(words) => {
                    let name = format!("the credential command `{}`", words[0]);
                    let output = run(policy, words, &[], "").await.context(name.clone())?;
                    self.secret(&output, &name).map(Some)
                }
                Supply::Git(url) => Ok(ask_git(policy, url).await),
                _ => self.read(),
            }
        };
        match &self.supply {
            Supply::Login(_) => self.read(),
            Supply::Leased(leases) => {
                let lease = leases.current(policy).await?;
                self.secret(&lease.value, leases.name()).map(Some)
            }
            _ => self.value.get_or_try_init(fetch).await.cloned(),
        }
    }

    fn read(&self) -> Result<Option<Secret>> {
        let (value, name) = match &self.supply {
            Supply::Env(name) => {
                let value = std::env::var(name).ok();
                (
                    value.with_context(|| format!("{name} is not set"))?,
                    name.clone(),
                )
            }
            Supply::File(path) => (text::read(path, MAX_VALUE)?, text::printable_path(path)),
            Supply::Login(login) => match login.store.access_token()? {
                Some(token) => (token, "the login".into()),
                None => return Ok(None),
            },
            Supply::Given(secret) => return Ok(Some(secret.clone())),
            Supply::Command(_) | Supply::Git(_) | Supply::Leased(_) => return Ok(None),
        };
        self.secret(&value, &name).map(Some)
    }

    fn secret(&self, text: &str, name: &str) -> Result<Secret> {
        let value = text.trim();
        ensure!(!value.is_empty(), "{name} gives an empty value");
        ensure!(
            value.bytes().all(|b| b.is_ascii_graphic() || b == b' '),
            "{name} must give the credential alone, as one line of ASCII"
        );
        Ok(Secret {
            user: self.user.clone(),
            value: value.to_owned(),
        })
    }
}

/// Asks `git credential fill`. If it has nothing, the request goes without a credential, which
/// works for a public repository.
async fn ask_git(policy: &Policy, url: &str) -> Option<Secret> {
    let words = [
        "git",
        "-c",
        "credential.interactive=false",
        "credential",
        "fill",
    ]
    .map(String::from);
    let output = run(policy, &words, &[], format!("url={url}\n\n"))
        .await
        .ok()?;
    let field = |name| {
        output
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map(str::to_owned)
    };
    Some(Secret {
        user: field("username="),
        value: field("password=")?,
    })
}
