//! The steps that the proxy cannot take itself, because they need the owner's rights.

use std::fs::File;

use anyhow::Result;
use serde_json::{Map, Value};

use crate::workers::git::wire::{Push, Update};
use crate::workers::monitor::BoxFuture;
use crate::workers::net;

/// What GitHub asks for beside a token. Other forges accept any name.
const DEFAULT_USER: &str = "x-access-token";

pub trait Privileged: Send + Sync {
    /// The real value of a credential, if the owner has one. This may run a command of theirs.
    fn fetch(&self, id: CredentialId) -> BoxFuture<'_, Result<Option<Secret>>>;

    /// Whether a credential is lent, or could be after a question.
    fn is_on_offer(&self, id: CredentialId) -> bool;

    /// The headers that sign a request with a credential whose key never leaves the host.
    fn sign(
        &self,
        id: CredentialId,
        request: Unsigned,
    ) -> BoxFuture<'_, Result<Vec<(String, String)>>>;

    /// The real value of a credential, if it can be had without running anything.
    fn known(&self, id: CredentialId) -> Option<Secret>;

    /// Judges the agent's request to its OAuth token endpoint.
    fn request_token(&self, fields: Fields) -> BoxFuture<'_, Result<TokenStep>>;

    /// A stream to one of git's services, if the project's repository of this name is reached over ssh.
    fn ssh<'a>(
        &'a self,
        repository: &'a str,
        service: Service,
        is_version_2: bool,
    ) -> BoxFuture<'a, Result<Option<std::os::unix::net::UnixStream>>>;

    /// Whether a cage made this branch, and pushed the commit that the update replaces.
    fn is_own_branch(&self, repository: &str, update: &Update) -> bool;

    /// Notes a push that was permitted.
    fn note_push(&self, repository: &str, updates: &[Update]) -> Result<()>;

    /// Keeps the settings that the agent's organisation has sent, for the next start.
    fn keep_organisations(&self, settings: &Fields) -> Result<()>;

    /// An unlinked file in the run's folder.
    fn spool_file(&self) -> Result<File>;

    /// Has a confined git unpack a push, and returns the ids of the commits in the pack, an empty
    /// line, and the commits around the push as `git cat-file --batch` prints them. The offset of
    /// `pack` is at the start of the pack. This blocks.
    fn unpack(&self, push: &Push, pack: &File) -> Result<Vec<u8>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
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
#[derive(Clone, Copy)]
pub struct CredentialId(pub usize);

#[derive(Clone)]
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
pub enum TokenStep {
    /// The stored login is fresh. The cage gets this grant, which holds placeholders.
    Granted(Fields),
    /// There is no login to renew.
    NoLogin,
    /// The request would replace the owner's key or login.
    WouldReplace,
    /// The request is neither a first login nor a renewal of the owner's.
    Foreign,
    /// These fields go to the server, and its answer goes back to the host.
    Forward(Fields, Box<dyn PendingGrant>),
}

/// A request that is on its way to the token endpoint. Other runs cannot change the login until
/// this is dropped.
pub trait PendingGrant: Send + Sync {
    /// The login's present tokens, which the cage must not find in the answer.
    fn old_tokens(&self) -> Vec<String>;

    /// Stores the server's grant, and returns it with placeholders for its tokens.
    fn granted(&self, access_token: String, grant: Fields) -> Result<Fields>;

    /// Notes that the server answered `invalid_grant`.
    fn rejected(&self);
}
