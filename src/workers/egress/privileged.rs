//! The steps that the proxy cannot take itself, because they need the owner's rights.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Shutdown};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::policy::Host;
use crate::workers::git::wire::{Push, Update};
use crate::workers::link::{Answered, ERROR, Link};
use crate::workers::monitor::Call;
use crate::workers::net;

/// What GitHub asks for beside a token. Other forges accept any name.
const DEFAULT_USER: &str = "x-access-token";

/// The methods of [`Privileged`] say what each means.
#[derive(Serialize, Deserialize)]
pub enum Step {
    LookUp(Host),
    HostAt(Ipv4Addr),
    Fetch(CredentialId),
    IsOnOffer(CredentialId),
    Sign(CredentialId, Unsigned),
    Known(CredentialId),
    RequestToken(Fields),
    Granted(String, Fields),
    Rejected,
    Ssh(String, Service, bool),
    IsOwnBranch(String, Update),
    NotePush(String, Vec<Update>),
    IsProtected(String),
    KeepOrganisations(Fields),
    SpoolFile,
    Unpack(Push),
    GiveUp(String),
    End,
}

#[derive(Clone)]
pub struct Privileged(pub Arc<Link>);

impl Privileged {
    fn ask<T: DeserializeOwned>(&self, step: Step) -> Result<T> {
        Ok(self.0.ask(&Call::Own(step))?.value)
    }

    async fn wait<T: DeserializeOwned>(&self, step: Step) -> Result<Answered<T>> {
        self.0.wait(Call::Own(step)).await
    }

    fn open(&self, step: Step) -> Result<OwnedFd> {
        self.0
            .ask::<()>(&Call::Own(step))?
            .fds
            .pop()
            .context("too many files are open")
    }

    /// The synthetic address of a name, if the DNS stub may answer for it. A refusal is logged.
    pub fn look_up(&self, host: Host) -> Result<Option<Ipv4Addr>> {
        self.ask(Step::LookUp(host))
    }

    pub fn host_at(&self, address: Ipv4Addr) -> Option<Host> {
        self.ask(Step::HostAt(address)).ok()?
    }

    /// The real value of a credential, if the owner has one. This may run a command of theirs.
    pub async fn fetch(&self, id: CredentialId) -> Result<Option<Secret>> {
        Ok(self.wait(Step::Fetch(id)).await?.value)
    }

    /// Whether a credential is lent, or could be after a question.
    pub fn is_on_offer(&self, id: CredentialId) -> bool {
        self.ask(Step::IsOnOffer(id)).unwrap_or(true)
    }

    /// The headers that sign a request with a credential whose key never leaves the host.
    pub async fn sign(&self, id: CredentialId, request: Unsigned) -> Result<Vec<(String, String)>> {
        Ok(self.wait(Step::Sign(id, request)).await?.value)
    }

    /// The real value of a credential, if the run has it without running anything.
    pub fn known(&self, id: CredentialId) -> Option<Secret> {
        self.ask(Step::Known(id)).ok()?
    }

    /// Judges the agent's request to its OAuth token endpoint. Other runs cannot change the login until the
    /// answer is dropped.
    pub async fn request_token(&self, fields: Fields) -> Result<Answered<TokenStep>> {
        self.wait(Step::RequestToken(fields)).await
    }

    /// Stores the grant for the request that was forwarded, and returns it with placeholders for its tokens.
    pub fn granted(&self, access_token: String, grant: Fields) -> Result<Fields> {
        self.ask(Step::Granted(access_token, grant))
    }

    /// Notes that the server answered that request with `invalid_grant`.
    pub fn rejected(&self) {
        self.0.tell(&Call::Own(Step::Rejected));
    }

    /// A stream to one of git's services, if the project's repository of this name is reached over ssh.
    pub async fn ssh(
        &self,
        repository: &str,
        service: Service,
        is_version_2: bool,
    ) -> Result<Option<UnixStream>> {
        let mut answer = self
            .wait::<()>(Step::Ssh(repository.into(), service, is_version_2))
            .await?;
        Ok(answer.fds.pop().map(Into::into))
    }

    /// Whether a cage made this branch, and pushed the commit that the update replaces.
    pub fn is_own_branch(&self, repository: &str, update: &Update) -> bool {
        self.ask(Step::IsOwnBranch(repository.into(), update.clone()))
            .unwrap_or(false)
    }

    /// Notes a push that was permitted.
    pub fn note_push(&self, repository: &str, updates: &[Update]) -> Result<()> {
        self.ask(Step::NotePush(repository.into(), updates.into()))
    }

    /// Whether a path below the project is that of a protected file.
    pub fn is_protected(&self, path: &str) -> bool {
        self.ask(Step::IsProtected(path.into())).unwrap_or(true)
    }

    /// Keeps the settings that the agent's organisation has sent, for the next start.
    pub fn keep_organisations(&self, settings: &Fields) -> Result<()> {
        self.ask(Step::KeepOrganisations(settings.clone()))
    }

    /// An unlinked file in the run's folder.
    pub fn spool_file(&self) -> Result<File> {
        self.open(Step::SpoolFile).map(Into::into)
    }

    /// Has a confined git unpack a push, and returns the ids of the commits in the pack, an empty
    /// line, and the commits around the push as `git cat-file --batch` prints them. The offset of
    /// `pack` is at the start of the pack. This blocks.
    pub fn unpack(&self, push: &Push, pack: &File) -> Result<Vec<u8>> {
        let mut git = UnixStream::from(self.open(Step::Unpack(push.clone()))?);
        // git need not read all of it.
        let _ = crate::base::stream::copy(pack, &git).and_then(|()| git.shutdown(Shutdown::Write));
        let (mut kind, mut output) = ([0], Vec::new());
        git.read_exact(&mut kind)?;
        match git.read_to_end(&mut output) {
            Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error.into()),
            _ if kind == [ERROR] => bail!("{}", String::from_utf8_lossy(&output)),
            _ => Ok(output),
        }
    }

    /// Says why the model's host cannot be reached.
    pub fn give_up(&self, why: String) {
        self.0.tell(&Call::Own(Step::GiveUp(why)));
    }

    /// Completes when the cage has ended.
    pub async fn end(&self) {
        let _ = self.wait::<()>(Step::End).await;
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Fetch,
    Push,
}

impl Service {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }
}

/// A credential's position in the host's list.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CredentialId(pub usize);

#[derive(Clone, Serialize, Deserialize)]
pub struct Secret {
    pub user: Option<String>,
    pub value: String,
}

impl Secret {
    pub(super) fn basic(&self) -> String {
        net::basic(self.user.as_deref().unwrap_or(DEFAULT_USER), &self.value)
    }
}

/// What a signature covers of a request, as the server will get it.
#[derive(Serialize, Deserialize)]
pub struct Unsigned {
    pub method: String,
    pub host: String,
    pub path: String,
    pub query: String,
    pub body_sha256: String,
}

/// The fields of an OAuth request or answer.
pub type Fields = Map<String, Value>;

/// What becomes of a request for a token.
#[derive(Serialize, Deserialize)]
pub enum TokenStep {
    /// The stored login is fresh. The cage gets this grant, which holds placeholders.
    Granted(Fields),
    /// There is no login to renew.
    NoLogin,
    /// The request would replace the owner's key or login.
    WouldReplace,
    /// The request is neither a first login nor a renewal of the owner's.
    Foreign,
    /// These fields go to the server, and its answer goes back to the host. The cage must not find the
    /// login's present tokens in that answer.
    Forward {
        fields: Fields,
        old_tokens: Vec<String>,
    },
}
