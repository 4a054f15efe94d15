//! Signing commits and tags for the cage, with the owner's key and the owner's own program.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::command;
use crate::base::git_config::{self, Entry};
use crate::base::token;
use crate::cage::signer::{PROGRAM, SIGNED};
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::host::git::Repo;
use crate::host::git::settings::{Settings, expand};
use crate::policy::{Grant, Policy};

const MAX_OBJECT: u64 = 1 << 20;
const TRANSFER: Duration = Duration::from_secs(10);
/// What makes git sign without being told to.
const SWITCHES: [(&str, &str); 3] = [
    ("commit", "gpgsign"),
    ("tag", "gpgsign"),
    ("tag", "forcesignannotated"),
];

pub struct Signer {
    /// The owner's global settings, which alone may name a program.
    global: Vec<Entry>,
    /// Those, and then the repository's.
    all: Vec<Entry>,
}

impl Signer {
    /// None if the owner does not sign in this project.
    pub fn find(policy: &Policy) -> Option<Self> {
        let repo = Repo::at(&policy.subject.project).ok()??;
        let local = Settings::of_repo(&repo, policy.home()).ok()?.entries;
        let global = Settings::global(policy.home(), &repo.git_dir, &local)
            .ok()?
            .entries;
        let signer = Self {
            all: [&global[..], &local].concat(),
            global,
        };
        (signer.is_default() || signer.value("user", "signingkey").is_some()).then_some(signer)
    }

    fn value(&self, section: &str, key: &str) -> Option<&str> {
        git_config::value(&self.all, section, key)
    }

    fn is_on(&self, (section, key): (&str, &str)) -> bool {
        let last = self.all.iter().rfind(|entry| entry.is(section, key));
        last.is_some_and(|entry| {
            entry
                .value
                .as_ref()
                .is_none_or(|value| ["true", "yes", "on", "1"].contains(&&*value.to_lowercase()))
        })
    }

    /// Whether the owner's git signs without being told to.
    pub fn is_default(&self) -> bool {
        SWITCHES.into_iter().any(|switch| self.is_on(switch))
    }

    pub fn git_config(&self) -> Vec<(String, String)> {
        let switches = SWITCHES.map(|switch| {
            (
                format!("{}.{}", switch.0, switch.1),
                self.is_on(switch).to_string(),
            )
        });
        let program = [("gpg.format", "openpgp"), ("gpg.openpgp.program", PROGRAM)]
            .map(|(name, value)| (name.into(), value.into()));
        switches.into_iter().chain(program).collect()
    }

    /// Signs one object at a time, until it is dropped.
    pub async fn serve(
        self,
        listener: std::os::unix::net::UnixListener,
        gate: Arc<Gate>,
    ) -> Result<()> {
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let answer = match self.consider(&mut stream, &gate).await {
                Ok(signature) => format!("{SIGNED}{signature}"),
                Err(error) => {
                    gate.record(Event::Refusal {
                        via: crate::host::audit::Via::Workspace,
                        resource: "a signature".into(),
                        reason: format!("{error:#}"),
                        remediation: None,
                        count: 1,
                    });
                    format!("nothing was signed: {error:#}")
                }
            };
            let _ = tokio::time::timeout(TRANSFER, stream.write_all(answer.as_bytes())).await;
        }
    }

    async fn consider(&self, stream: &mut UnixStream, gate: &Arc<Gate>) -> Result<String> {
        let mut object = Vec::new();
        tokio::time::timeout(
            TRANSFER,
            stream.take(MAX_OBJECT + 1).read_to_end(&mut object),
        )
        .await??;
        ensure!(
            object.len() as u64 <= MAX_OBJECT,
            "the object is larger than 1 MiB"
        );
        let what = describe(&String::from_utf8_lossy(&object))
            .context("only a commit or a tag is signed")?;
        ensure!(
            gate.request(vec![Grant::Signing]).await,
            "the owner has not agreed to signing; `blindado allow --signing` does, and --no-gpg-sign does without"
        );
        let signature = self
            .sign(&object, gate)
            .await
            .context("the owner's key cannot sign; unlock it on the host")?;
        gate.record(Event::Note {
            text: format!("signed {what} (SHA-256 {})", token::sha256(&object)),
        });
        Ok(signature)
    }

    async fn sign(&self, object: &[u8], gate: &Gate) -> Result<String> {
        let (policy, format) = (
            gate.policy(),
            self.value("gpg", "format").unwrap_or("openpgp"),
        );
        let names_program = |entry: &&Entry| {
            entry.section == "gpg"
                && entry.key == "program"
                && entry.subsection.as_deref().unwrap_or("openpgp") == format
        };
        let own = self
            .global
            .iter()
            .rfind(names_program)
            .and_then(|entry| entry.value.as_deref());
        let program = |usual| {
            expand(own.unwrap_or(usual), policy.home())
                .to_string_lossy()
                .into_owned()
        };
        let key = self.value("user", "signingkey");
        let folder = tempfile::tempdir_in(&gate.run().dir)?;
        let (payload, public_key) = (folder.path().join("object"), folder.path().join("key.pub"));
        let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
        let words = match format {
            "ssh" => {
                let key = key.context("user.signingkey is not set")?;
                let mut words = Vec::from(
                    [&program("ssh-keygen"), "-Y", "sign", "-n", "git", "-f"].map(String::from),
                );
                match key
                    .strip_prefix("key::")
                    .or(key.starts_with("ssh-").then_some(key))
                {
                    Some(literal) => {
                        std::fs::write(&public_key, literal)?;
                        words.extend([text(&public_key), "-U".into()]);
                    }
                    None => words.push(text(&expand(key, policy.home()))),
                }
                std::fs::write(&payload, object)?;
                words.push(text(&payload));
                words
            }
            "openpgp" | "x509" => {
                let signer = key
                    .or(self.value("user", "email"))
                    .context("user.signingkey is not set")?;
                vec![
                    program(if format == "x509" { "gpgsm" } else { "gpg" }),
                    "--status-fd=2".into(),
                    "-bsau".into(),
                    signer.into(),
                ]
            }
            other => bail!("gpg.format is {other}"),
        };
        command::check(policy, &words)?;
        // A passphrase cannot be asked for on a terminal that the agent draws on.
        let env = [("GPG_TTY", "/dev/null"), ("SSH_ASKPASS_REQUIRE", "force")]
            .map(|(name, value)| (name.into(), value.into()));
        let printed = command::run(
            policy,
            &words,
            &env,
            if format == "ssh" { &[][..] } else { object },
        )
        .await?;
        match format {
            "ssh" => Ok(std::fs::read_to_string(payload.with_extension("sig"))?),
            _ => Ok(printed),
        }
    }
}

/// Words for the log, if `object` has the headers of a commit or of a tag, in git's order.
fn describe(object: &str) -> Option<String> {
    let (head, message) = object.split_once("\n\n")?;
    let mut headers = head
        .split('\n')
        .map(|line| line.split_once(' ').unwrap_or(("", "")))
        .peekable();
    let is_id =
        |id: &str| matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let (first, id) = headers.next().filter(|(_, id)| is_id(id))?;
    while first == "tree"
        && headers
            .next_if(|(name, id)| *name == "parent" && is_id(id))
            .is_some()
    {}
    let mut take = |wanted| {
        headers
            .next()
            .filter(|(name, _)| *name == wanted)
            .map(|(_, value)| value)
    };
    let subject = message.lines().next().unwrap_or_default();
    match first {
        "tree" => take("author")
            .and(take("committer"))
            .map(|_| format!("the commit \"{subject:.100}\" of the tree {id}")),
        "object" => take("type")
            .and(take("tag"))
            .filter(|_| take("tagger").is_some())
            .map(|name| format!("the tag {name:.100} on {id}")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    #[cfg_attr(not(fuzzing), test)]
    fn fuzz_objects_to_sign() {
        let id = "a".repeat(40);
        let commit = format!(
            "tree {id}\nparent {id}\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n\nText\n"
        );
        let tag = format!("object {id}\ntype commit\ntag v1\ntagger A <a> 1 +0000\n\nText\n");
        assert!(super::describe(&commit).is_some() && super::describe(&tag).is_some());
        crate::base::fuzz::text(2000, &[&commit, &tag], |text| {
            let is_signed = super::describe(text).is_some();
            assert!(!is_signed || text.contains("\ncommitter ") || text.contains("\ntagger "));
            is_signed
        });
    }
    crate::base::fuzz::target!(fuzz_objects_to_sign);
}
