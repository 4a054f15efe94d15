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

/// Runs a line of shell from the owner's settings.
pub async fn run_script(policy: &Policy, script: &str, env: &[(String, String)]) -> Result<String> {
    check(
        policy,
        &shlex::split(script).context("its quotes do not close")?,
    )?;
    run(policy, &["/bin/sh", "-c", script], env, "").await
}

/// Runs a command of the owner's, away from the project: the agent may have changed what is there.
pub async fn run(
    policy: &Policy,
    words: &[impl AsRef<std::ffi::OsStr>],
    env: &[(String, String)],
    input: &str,
) -> Result<String> {
    let mut child = Command::new(&words[0])
        .args(&words[1..])
        .current_dir("/")
        .envs(env.iter().cloned())
        .env("PATH", policy.host_path())
        .envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_ASKPASS", "")])
        .env_remove("GIT_DIR")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start it")?;
    let finish = async {
        let mut stdin = child.stdin.take().context("no stdin")?;
        stdin.write_all(input.as_bytes()).await?;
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
