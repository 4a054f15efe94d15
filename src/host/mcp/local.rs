//! A local server: a child `blindado run`, with only what is listed for the server.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;

use super::Entry;
use super::cage_log::CageLog;
use super::inventory::{in_project, own_file};
use crate::base::dirs::{self, Dirs};
use crate::base::{text, token};
use crate::host::agents::hook::spelling;
use crate::host::config::OnDisk;
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::policy::sections::mcp::{ProjectAccess, Server};
use crate::workers::mcp::Redactor;
use crate::workers::mcp::upstream::GRACE;
use crate::workers::mcp::worker::Ended;

/// Holds the server's variables as JSON. The child `blindado run` runs on the host, so variables
/// such as LD_PRELOAD must not be set in its own environment.
const VARIABLES: &str = "BLINDADO_SERVER_VARIABLES";
/// How much of its stderr is kept.
const KEPT_LINES: usize = 12;
const LINE_BYTES: u64 = 300;

/// In the child: ties its life to the gateway's, and returns the variables to set in the cage.
pub fn join_gateway() -> Result<Vec<(String, String)>> {
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
    let json = std::env::var(VARIABLES).context("--mcp-server is for the gateway's own use")?;
    Ok(serde_json::from_str(&json)?)
}

pub struct Program {
    name: String,
    dirs: Dirs,
    project: PathBuf,
    arguments: Vec<OsString>,
    variables: String,
    /// The owner's PATH, less the folders in which the agent could plant a program.
    host_path: OsString,
    /// An empty folder that stands in for the project, if the server does not get that.
    folder: Option<PathBuf>,
    pub has_hosts: bool,
    /// What its arguments and variables name on the host, and its cage does not show.
    pub hidden: Vec<PathBuf>,
}

impl Program {
    pub fn new(
        dirs: &Dirs,
        policy: &Policy,
        entry: &Entry,
        command: &[String],
        variables: Vec<(String, String)>,
    ) -> Result<Self> {
        let settings = &entry.settings;
        let writes = settings.project == Some(ProjectAccess::Write) && policy.project_writable();
        let mut arguments: Vec<OsString> = ["--agent=none", "--negar", "--quiet"]
            .map(Into::into)
            .into();
        arguments.push(flag("profile", if writes { "escritor" } else { "lector" }));
        arguments.extend(writes.then(|| "--live".into()));
        arguments.extend(policy.named_files.iter().map(|file| flag("policy", file)));

        let script = own_file(command).filter(|file| !in_project(policy, file));
        let script = script
            .filter(|file| !file.ends_with(&command[0]))
            .map(with_its_packages);
        let mut shown = Vec::new();
        for (name, path) in (script
            .iter()
            .chain(&settings.allow_read)
            .map(|path| ("allow-read", path)))
        .chain(
            settings
                .allow_write
                .iter()
                .map(|path| ("allow-write", path)),
        ) {
            let path = out_of_reach(dirs, policy, path)?;
            arguments.push(flag(name, &path));
            shown.push(path);
        }
        let project =
            (settings.project != Some(ProjectAccess::None)).then_some(&policy.subject.project);
        shown.extend(project.cloned());
        let named = command[1..]
            .iter()
            .chain(variables.iter().map(|(_, value)| value));
        let named = named.filter_map(|word| dirs.expand(word.rsplit('=').next()?.as_ref()).ok());
        let is_hidden = |path: &PathBuf| {
            path.starts_with(&dirs.home)
                && path.exists()
                && !shown.iter().any(|folder| path.starts_with(folder))
        };
        let hidden = named.filter(is_hidden).collect();
        // What a server knows of one project must not reach another.
        let is_projects =
            project.is_some() || matches!(entry.scope, super::Scope::Local | super::Scope::Project);
        let state = if is_projects {
            dirs.project_state(&policy.subject.project)
        } else {
            dirs.state.clone()
        };
        // A server that is named after its script may share that name with another.
        let script = command
            .iter()
            .find(|word| word.starts_with('/') && word.contains(&entry.name));
        let data = state.join("mcp-data").join(data_name(&format!(
            "{}{}",
            entry.name,
            script.map_or("", String::as_str)
        )));
        arguments.push(flag("mcp-home", data));
        let hosts = host_flags(settings);
        let has_hosts = !hosts.is_empty();
        arguments.extend(hosts);
        arguments.push("--".into());
        arguments.extend(command.iter().map(Into::into));

        let folder = dirs
            .home
            .join(".cache/blindado/mcp")
            .join(folder_name(&entry.name, command));
        Ok(Self {
            name: entry.name.clone(),
            dirs: dirs.clone(),
            project: policy.subject.project.clone(),
            arguments,
            variables: serde_json::to_string(&variables)?,
            folder: (settings.project == Some(ProjectAccess::None)).then_some(folder),
            host_path: policy.host_path(),
            has_hosts,
            hidden,
        })
    }

    /// `session` gets the server's output and input.
    pub async fn run<F: Future<Output = Result<Ended>>>(
        &self,
        session: impl FnOnce(Vec<OwnedFd>) -> F,
        redactor: &Redactor,
        gate: Option<&Arc<Gate>>,
    ) -> Result<Ended> {
        let tag = token::random(8);
        let mut child = self.spawn(&tag)?;
        let _reported = gate.map(|gate| CageLog {
            dirs: &self.dirs,
            project: self.folder.as_ref().unwrap_or(&self.project),
            server: &self.name,
            tag,
            gate,
        });
        let pipes = child.stdin.take().zip(child.stdout.take());
        let ((stdin, stdout), stderr) = pipes.zip(child.stderr.take()).context("no pipes")?;
        let session = session(vec![stdout.into_owned_fd()?, stdin.into_owned_fd()?]);
        let talk = async {
            let ended = session.await;
            (
                end(
                    &mut child,
                    ended.as_ref().map_or(true, |ended| ended.is_stubborn),
                )
                .await,
                ended,
            )
        };
        let ((status, ended), last_words) = tokio::join!(talk, last_lines(stderr, redactor));
        match status? {
            Some(status) if !status.success() => bail!(
                "it failed ({status}). Its cage has only the files and hosts that are listed \
                 under [mcp.servers.{}]. Its last words:\n{last_words}",
                self.name
            ),
            _ => ended,
        }
    }

    fn spawn(&self, tag: &str) -> Result<Child> {
        // By its path, the executable could be one that the agent has replaced since.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("blindado")
            .arg("run")
            .arg(flag("mcp-server", tag));
        if let Some(folder) = &self.folder {
            dirs::create_private(folder)?;
            command.current_dir(folder).env("PATH", &self.host_path);
        }
        command
            .args(&self.arguments)
            .env(VARIABLES, &self.variables);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        // In a group of its own, it gets no Ctrl-C that is meant for the agent.
        command.stderr(Stdio::piped()).process_group(0);
        command.spawn().context("cannot start its cage")
    }
}

/// The name of the folder that stands in for a server's project. Its logs and caches are kept under
/// that project, so the spelling that is hashed here must not change.
fn folder_name(server: &str, command: &[String]) -> String {
    let words: Vec<_> = command
        .iter()
        .map(|word| serde_json::json!(word).to_string())
        .collect();
    let identity = format!("{server} [{}]", words.join(", "));
    token::sha256(identity.as_bytes())[..16].to_owned()
}

/// The name of the folder that a server has for its home.
fn data_name(server: &str) -> String {
    match spelling(server) {
        plain if plain == server => plain,
        plain => format!("{plain}-{}", &token::sha256(server.as_bytes())[..8]),
    }
}

/// A script in an npm package needs the packages that were installed with it.
fn with_its_packages(script: PathBuf) -> PathBuf {
    let installed = script
        .ancestors()
        .filter(|dir| dir.ends_with("node_modules"));
    installed.last().unwrap_or(&script).to_owned()
}

/// Refuses a path that the agent can write. It could put a symlink there, and so give the server
/// any file.
fn out_of_reach(dirs: &Dirs, policy: &Policy, path: &Path) -> Result<PathBuf> {
    let relative = |_| policy.subject.project.join(path);
    let path = dirs.expand(path).unwrap_or_else(relative);
    let shown = || text::printable_path(&path);
    let real = path.canonicalize().with_context(shown)?;
    for path in [&path, &real] {
        ensure!(
            !in_project(policy, path),
            "{} is in the project, which a server gets as a whole: \
             use `project = \"read\"` or `\"write\"` (the flag is --project)",
            shown()
        );
        let below = |dir: &PathBuf| path.starts_with(dir) && path != dir;
        ensure!(
            !policy.writable.iter().any(below),
            "{} is inside a folder that the agent can write; list that whole folder",
            shown()
        );
    }
    Ok(path)
}

/// Spells `--name=value` as one word, so that the value cannot be taken for a flag.
fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value.into());
    flag
}

fn host_flags(settings: &Server) -> Vec<OsString> {
    let ports = settings.host_port.iter().map(u16::to_string).collect();
    let lists = [
        ("allow-host", &settings.allow_host),
        ("allow-send", &settings.allow_send),
        ("tunnel", &settings.tunnel),
        ("resolve", &settings.resolve),
        ("host-port", &ports),
    ];
    let flags = lists.map(|(name, values)| values.iter().map(move |value| flag(name, value)));
    flags.into_iter().flatten().collect()
}

/// The status, if the server ended by itself.
async fn end(child: &mut Child, stubborn: bool) -> Result<Option<ExitStatus>> {
    if !stubborn && let Ok(status) = timeout(GRACE, child.wait()).await {
        return Ok(Some(status?));
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, Signal::TERM)?;
    }
    if timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await?;
    }
    Ok(None)
}

/// Reads a server's stderr to its end, and returns the last lines. It is not passed on, because it
/// would be written over the agent's screen.
async fn last_lines(stderr: ChildStderr, redactor: &Redactor) -> String {
    let (mut stderr, mut lines) = (BufReader::new(stderr), VecDeque::new());
    loop {
        let mut line = Vec::new();
        let mut piece = (&mut stderr).take(LINE_BYTES);
        if !matches!(piece.read_until(b'\n', &mut line).await, Ok(1..)) {
            let all = redactor.hide(lines.into_iter().flatten().collect());
            return text::printable_block(&String::from_utf8_lossy(&all));
        }
        lines.push_back(line);
        lines.drain(..lines.len().saturating_sub(KEPT_LINES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_keeps_the_folder_that_it_had_in_the_first_release() {
        let command = ["npx", "-y", "a \"é\""].map(String::from);
        assert_eq!(folder_name("forge", &command), "b52851fa60f63e2a");
    }
}
