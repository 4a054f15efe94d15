//! The owner's commands that print a credential. They run on the host.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::source::MAX_VALUE;
use crate::base::text;
use crate::host::config::OnDisk;
use crate::policy::Policy;

/// Long enough to unlock a password manager.
const COMMAND_TIME: Duration = Duration::from_secs(60);

/// Refuses a command that names a file which the cage can change.
pub fn check(policy: &Policy, words: &[String]) -> Result<()> {
    for word in words {
        let in_home = ["~/", "$HOME/", "${HOME}/"].map(|home| word.strip_prefix(home));
        let path = match in_home.into_iter().flatten().next() {
            Some(rest) => policy.home().join(rest),
            None => Path::new(word).to_owned(),
        };
        ensure!(
            !(path.is_absolute() && policy.cage_may_change(&path)),
            "the cage can change {}, which would run on the host",
            path.display()
        );
    }
    Ok(())
}

/// Whether a folder that the cage can change is spelled anywhere in `text`.
fn names_changeable(policy: &Policy, text: &str) -> bool {
    let home = format!("{}/", policy.home().display());
    let text = ["~/", "$HOME/", "${HOME}/"]
        .iter()
        .fold(text.to_owned(), |text, short| text.replace(short, &home));
    policy.changeable().any(|folder| {
        let folder = folder.to_string_lossy();
        let mut after = text.split(&*folder).skip(1);
        after.any(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || "-_.".contains(c)))
    })
}

/// A program of the owner's, to run away from the project: the agent may have changed what is there. So
/// it gets no variable that leads there either, such as `PYTHONPATH` or `NODE_OPTIONS`.
pub fn on_host(
    policy: &Policy,
    words: &[impl AsRef<std::ffi::OsStr>],
    env: &[(String, String)],
) -> Command {
    let given = env.iter().map(|(name, value)| (name.into(), value.into()));
    let all = std::env::vars_os().chain(given);
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir("/")
        .env_clear()
        .envs(all.filter(|(_, value)| !names_changeable(policy, &value.to_string_lossy())))
        .env("PATH", policy.host_path())
        .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")])
        .env_remove("GIT_DIR")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    command
}

/// As [`check`], for a line of shell.
pub fn check_script(policy: &Policy, script: &str) -> Result<()> {
    check(
        policy,
        &shlex::split(script).context("its quotes do not close")?,
    )?;
    ensure!(
        !names_changeable(policy, script),
        "it names a folder that the cage can change, and would run on the host"
    );
    Ok(())
}

/// Runs a line of shell from the owner's settings.
pub async fn run_script(policy: &Policy, script: &str, env: &[(String, String)]) -> Result<String> {
    check_script(policy, script)?;
    run(policy, &["/bin/sh", "-c", script], env, "").await
}

/// Runs a command of the owner's, and returns what it prints.
pub async fn run(
    policy: &Policy,
    words: &[impl AsRef<std::ffi::OsStr>],
    env: &[(String, String)],
    input: impl AsRef<[u8]>,
) -> Result<String> {
    let mut child = on_host(policy, words, env)
        .spawn()
        .context("cannot start it")?;
    let finish = async {
        let mut stdin = child.stdin.take().context("no stdin")?;
        stdin.write_all(input.as_ref()).await?;
        drop(stdin);
        let (stdout, mut output) = (child.stdout.take().context("no stdout")?, Vec::new());
        stdout.take(MAX_VALUE + 1).read_to_end(&mut output).await?;
        ensure!(
            output.len() as u64 <= MAX_VALUE,
            "it prints more than {MAX_VALUE} bytes"
        );
        let status = child.wait().await?;
        ensure!(status.success(), "it failed ({status})");
        text::decode(&output)
    };
    match timeout(COMMAND_TIME, finish).await {
        Ok(output) => output,
        Err(_) => bail!("it took more than {COMMAND_TIME:?}"),
    }
}
