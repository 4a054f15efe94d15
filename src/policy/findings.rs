//! What a shell command was found to do. `workers::shell` makes these, and the rules judge them.

use std::path::PathBuf;

use super::Host;

/// A kind of dangerous command. Rules name it in `class = [...]`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Delete,
    /// Overwrites a disk or empties a file.
    Wipe,
    GitDiscard,
    Push,
    /// A forced push, or the deletion of a remote ref.
    ForcePush,
    /// Releases a package, opens a pull request, deploys.
    Publish,
    DownloadAndRun,
    /// Sends data out by web, mail or a remote shell.
    Send,
    Privilege,
    Database,
    Cloud,
    Container,
    /// Touches or prints a secret.
    Secret,
    Kill,
    /// Stops services, or changes the machine.
    System,
    /// Could not be parsed or resolved.
    Unknown,
    /// Past a limit of size or nesting.
    TooLarge,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Finding {
    pub class: Class,
    /// A short phrase for people, such as "deletes src/main.rs". No code may parse it.
    pub what: String,
    pub target: Target,
}

/// What a finding is about, where a decision depends on that.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Target {
    Unknown,
    /// The HTTP request of a [`Class::Send`].
    Request(Request),
    /// The host that a [`Class::Send`] reaches over SSH.
    Host(Host),
    /// The paths of a [`Class::Delete`] are all among [`Analysis::deletes`].
    ListedPaths,
    /// `gh` or `glab` does it, through the proxy.
    Forge,
    /// A [`Class::ForcePush`] only by `--force-with-lease`.
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Request {
    pub method: String,
    #[serde(with = "crate::base::as_text")]
    pub url: url::Url,
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Analysis {
    pub findings: Vec<Finding>,
    /// Each simple command that would run, unwrapped and unquoted, its words joined by spaces.
    pub commands: Vec<String>,
    /// Absolute paths that it plainly reads.
    pub reads: Vec<PathBuf>,
    /// Absolute paths that it plainly writes.
    pub writes: Vec<PathBuf>,
    /// Absolute paths that it plainly removes, disposable or not.
    pub deletes: Vec<PathBuf>,
    /// Those of the above that are spelled with `..`, before it is collapsed. After a link, `..`
    /// leads somewhere else than the collapsed path says.
    pub uncollapsed: Accesses,
}

/// Absolute paths, by what is done to them.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Accesses {
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    pub deletes: Vec<PathBuf>,
}
