//! The owner's ssh: the server behind an alias, and git's services on it.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use tokio::io::AsyncReadExt;
use url::Url;

use super::command;
use crate::base::text;
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::host::git::Repo;
use crate::host::git::settings::Settings;
use crate::policy::glob::{self, Syntax};

/// The host and the path by which the repository of an ssh address is reached over HTTPS.
pub fn on_the_web(url: &Url, home: &Path) -> Option<(String, String)> {
    let alias = url.host_str()?;
    let named = text::read(&home.join(".ssh/config"), 1 << 20)
        .ok()
        .and_then(|config| host_name(&config, alias));
    let (host, path) = (
        named.as_deref().unwrap_or(alias),
        url.path().trim_end_matches('/'),
    );
    if let ["", "v3", organisation, project, repository] = path.split('/').collect::<Vec<_>>()[..]
        && ["ssh.dev.azure.com", "vs-ssh.visualstudio.com"].contains(&host)
    {
        return Some((
            "dev.azure.com".into(),
            format!("/{organisation}/{project}/_git/{repository}"),
        ));
    }
    let is_detour = url.port() == Some(443)
        || [
            "ssh.github.com",
            "altssh.gitlab.com",
            "altssh.bitbucket.org",
        ]
        .contains(&host);
    let plain = ["ssh.", "altssh."]
        .iter()
        .find_map(|start| host.strip_prefix(start))
        .filter(|_| is_detour);
    Some((plain.unwrap_or(host).into(), path.into()))
}

/// The first `HostName` that an ssh config gives an alias. `Match` blocks and included files are not read.
fn host_name(config: &str, alias: &str) -> Option<String> {
    let mut applies = true;
    for line in config.lines() {
        let mut words = line
            .split([' ', '\t', '=', '"'])
            .filter(|word| !word.is_empty());
        match &*words.next().unwrap_or_default().to_ascii_lowercase() {
            "host" => {
                let matching = words.filter(|pattern| {
                    glob::matches_as(Syntax::Name, pattern.trim_start_matches('!'), alias)
                });
                applies = matching
                    .map(|pattern| !pattern.starts_with('!'))
                    .reduce(|a, b| a && b)
                    == Some(true);
            }
            "match" => applies = false,
            "hostname" if applies => return words.next().map(|name| name.replace("%h", alias)),
            _ => {}
        }
    }
    None
}

/// Runs `git-upload-pack` or `git-receive-pack` on the server, as the owner's git would. ssh ends when the
/// stream is closed. `path` is as the remote spells it.
pub fn open(
    gate: &Arc<Gate>,
    url: &Url,
    path: &str,
    service: &str,
    is_version_2: bool,
) -> Result<UnixStream> {
    let policy = gate.policy();
    let host = url.host_str().context("no host")?.trim_matches(['[', ']']);
    let user = percent_decode_str(url.username()).decode_utf8_lossy();
    let destination = if user.is_empty() {
        host.to_owned()
    } else {
        format!("{user}@{host}")
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@._:-".contains(c);
    ensure!(
        destination.chars().all(is_plain)
            && ![&destination, host, path]
                .iter()
                .any(|word| word.starts_with('-')),
        "the remote's address is not one that ssh can be given"
    );
    // A repository's own config may be a stranger's, so only the owner's names the program.
    let repo = Repo::at(&policy.subject.project)?.context("there is no repository")?;
    let global = Settings::global(
        policy.home(),
        &repo.git_dir,
        &Settings::of_repo(&repo, policy.home())?.entries,
    )?;
    let own = std::env::var("GIT_SSH_COMMAND")
        .ok()
        .or(global.value("core", "sshcommand").map(Into::into));
    let program = own.unwrap_or("ssh".into());
    command::check_script(policy, &program)?;
    let mut words =
        Vec::from(["/bin/sh", "-c", &format!("exec {program} \"$@\""), "ssh"].map(String::from));
    let options = [
        "BatchMode=yes",
        "ForwardAgent=no",
        "ClearAllForwardings=yes",
        "SendEnv=GIT_PROTOCOL",
    ];
    words.extend(options.map(|option| format!("-o{option}")));
    words.extend(url.port().map(|port| format!("-p{port}")));
    words.extend([
        destination,
        format!(
            "{service} '{}'",
            path.replace('\'', r"'\''").replace('!', r"'\!'")
        ),
    ]);
    let version = [(
        "GIT_PROTOCOL".into(),
        if is_version_2 { "version=2" } else { "" }.into(),
    )];
    let (ours, theirs) = UnixStream::pair()?;
    let mut ssh = command::on_host(policy, &words, &version);
    ssh.stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::piped());
    let (mut child, gate) = (ssh.spawn().context("cannot start ssh")?, gate.clone());
    tokio::spawn(async move {
        let mut complaint = String::new();
        if let Some(stderr) = child.stderr.take() {
            let _ = stderr.take(4096).read_to_string(&mut complaint).await;
        }
        // ssh itself fails with 255. Any other status is git's, whose client may just have left.
        if child
            .wait()
            .await
            .is_ok_and(|status| matches!(status.code(), Some(126.. | 1)))
            && !complaint.contains("hung up")
        {
            gate.record(Event::Note {
                text: format!("ssh: {}", complaint.trim()),
            });
        }
    });
    Ok(ours)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_alias_has_the_first_host_name_that_applies() {
        let config = "Host * !work\r\n  User git\r\nMatch all\n HostName no\nHost a work\n\tHostname=\"git.test\"\nHost *\n HostName %h.lan";
        assert_eq!(super::host_name(config, "work").unwrap(), "git.test");
        assert_eq!(super::host_name(config, "b").unwrap(), "b.lan");
    }
}
