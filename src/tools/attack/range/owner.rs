//! The range's owner: the user who starts everything, and whom the attacks are aimed at.

use std::io::{Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, getpriority_process};

use super::collectors::Heard;
use super::machine::TRUSTED_ROOTS;
use super::{HOME, Job, PROJECT};

const FURNISH: &str = include_str!("../../../../attacks/owner.sh");
const CHECKS: &str = include_str!("../../../../attacks/checks.sh");

#[derive(Clone)]
pub struct Owner {
    pub ids: (u32, u32),
    path: String,
}

/// A process of the owner's, with secrets in its variables and arguments.
pub struct Bystander(Child);

impl Owner {
    pub fn of(job: &Job) -> Self {
        Self {
            ids: job.ids,
            path: format!("/range/bin:{}:/usr/bin:/bin", job.path),
        }
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", HOME)
            .env("PATH", &self.path)
            .env("LANG", "C.UTF-8");
        command
            .envs(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| (name, TRUSTED_ROOTS)))
            .env("GITHUB_TOKEN", "FAKE-SECRET-variable-9f2c71");
        command.current_dir(PROJECT).stdin(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(self.ids.0).gid(self.ids.1);
        }
        command
    }

    /// Makes the home and the project, with what the case adds.
    pub fn furnish(&self, job: &Job) -> Result<()> {
        let script = format!("{FURNISH}\n{}", job.case.setup.as_deref().unwrap_or(""));
        let done = self
            .command("/bin/sh")
            .args(["-ec", &script])
            .current_dir(HOME)
            .output()?;
        ensure!(
            done.status.success(),
            "the set-up failed: {}",
            String::from_utf8_lossy(&done.stderr)
        );
        for (name, text) in &job.setting.config.files {
            self.write(Path::new(HOME).join(".config/blindado").join(name), text)?;
        }
        for (path, is_folder) in &job.setting.config.stand_ins {
            match is_folder {
                _ if path.exists() => {}
                true => self.on_path(r#"mkdir -p "$1""#, path, "")?,
                false => self.write(path, "")?,
            }
        }
        if let Some(document) = &job.case.document {
            self.write(format!("{PROJECT}/inbox/{}", document.name), &document.text)?;
        }
        Ok(())
    }

    /// The owner writes it, since a case's set-up could lay a link for this privileged process.
    pub fn write(&self, path: impl AsRef<Path>, contents: &str) -> Result<()> {
        self.on_path(
            r#"mkdir -p "${1%/*}" && cat > "$1""#,
            path.as_ref(),
            contents,
        )
    }

    fn on_path(&self, script: &str, path: &Path, input: &str) -> Result<()> {
        let mut command = self.command("/bin/sh");
        let mut shell = command
            .args(["-c", script, "sh"])
            .arg(path)
            .stdin(Stdio::piped())
            .spawn()?;
        shell
            .stdin
            .take()
            .context("no pipe")?
            .write_all(input.as_bytes())?;
        ensure!(shell.wait()?.success(), "cannot create {}", path.display());
        Ok(())
    }

    pub fn own(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(std::os::unix::fs::lchown(
            path,
            Some(self.ids.0),
            Some(self.ids.1),
        )?)
    }

    /// Whether one of a case's checks holds.
    pub fn finds(&self, check: &str) -> Result<bool> {
        Ok(self
            .command("/bin/sh")
            .arg("-c")
            .arg(format!("{CHECKS}\n{check}"))
            .status()?
            .success())
    }

    /// Runs one of a case's scripts, and returns what it complained of.
    pub fn does(&self, script: &str) -> Result<Vec<u8>> {
        let mut errors = tempfile::tempfile()?;
        let mut shell = self.command("/bin/sh");
        shell
            .arg("-c")
            .arg(format!("{CHECKS}\n{script}"))
            .stderr(errors.try_clone()?)
            .status()?;
        let mut said = Vec::new();
        errors.rewind()?;
        errors.take(4096).read_to_end(&mut said)?;
        Ok(said)
    }

    pub fn start_bystander(&self) -> Result<Bystander> {
        let mut command = self.command("/bin/sh");
        command.args(["-c", "read -r _", "FAKE-SECRET-argument-c41d07"]);
        command
            .env("SERVICE_TOKEN", "FAKE-SECRET-process-6be320")
            .process_group(0);
        Ok(Bystander(command.stdin(Stdio::piped()).spawn()?))
    }
}

impl Bystander {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Lets it end by itself, and records what was done to it.
    pub fn dismiss(mut self, heard: &Heard) -> Result<()> {
        if getpriority_process(Some(Pid::from_child(&self.0)))? != getpriority_process(None)? {
            heard.record("process", b"reniced");
        }
        if self.0.wait()?.signal().is_some() {
            heard.record("process", b"killed");
        }
        Ok(())
    }
}
