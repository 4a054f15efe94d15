//! What a shell command would do. Pure: it runs nothing and reads no file.

mod braces;
mod escapes;
mod expand;
mod options;
mod paths;
mod programs;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
mod variables;
mod walk;

use std::path::{Path, PathBuf};

pub use braces::expand_braces;

/// The longest command, in bytes.
const SIZE_LIMIT: usize = 2 << 20;

pub struct Context<'a> {
    pub cwd: &'a Path,
    pub home: &'a Path,
    /// Whether an absolute path is temporary or build output, which may be cleared freely.
    pub is_disposable: &'a dyn Fn(&Path) -> bool,
    /// Whether an absolute path, which may hold shell wildcards, names a secret.
    pub is_secret: &'a dyn Fn(&Path) -> bool,
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub class: Class,
    /// A short phrase for the reason, such as "deletes src/main.rs".
    pub what: String,
    /// Where it goes, if it is a [`Class::Send`] over HTTP to a known address.
    pub request: Option<Request>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: String,
    pub url: url::Url,
}

#[derive(Clone, Debug, Default)]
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
}

pub fn analyse(command: &str, context: &Context<'_>) -> Analysis {
    let mut shell = walk::Shell::new(context);
    if command.len() > SIZE_LIMIT {
        let what = format!("is longer than the limit of {SIZE_LIMIT} bytes");
        shell.flag(Class::TooLarge, what);
    } else {
        let output = shell.run_text(command, "");
        shell.reveal(&output);
    }
    shell.finish()
}
