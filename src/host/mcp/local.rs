//! A local server: a child `blindado run`, with only what is listed for the server.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::cage_log::CageLog;
use crate::base::dirs::{self, Dirs};
use crate::base::{text, token};
use crate::host::gate::Gate;
use crate::host::mcp::inventory::{in_project, own_file};
use crate::policy::Policy;
use crate::policy::sections::mcp::{ProjectAccess, Server};
use crate::workers::mcp::upstream::{Arrivals, Credentials, GRACE, Outgoing};
use crate::workers::mcp::{Entry, message};

/// Carries the server's variables past the child, which runs on the host and must not obey them.
const VARIABLES: &str = "BLINDADO_SERVER_VARIABLES";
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
            arguments.push(flag(name, out_of_reach(dirs, policy, path)?));
        }
        let hosts = host_flags(settings);
        let has_hosts = !hosts.is_empty();
        arguments.extend(hosts);
        arguments.push("--".into());
        arguments.extend(command.iter().map(Into::into));

        let identity = token::sha256(format!("{} {command:?}", entry.name).as_bytes());
        let folder = dirs.home.join(".cache/blindado/mcp").join(&identity[..16]);
        Ok(Self {
            name: entry.name.clone(),
            dirs: dirs.clone(),
            project: policy.subject.project.clone(),
            arguments,
            variables: serde_json::to_string(&variables)?,
            folder: (settings.project == Some(ProjectAccess::None)).then_some(folder),
            host_path: policy.host_path(),
            has_hosts,
        })
    }

    pub async fn run(
        &self,
        outgoing: mpsc::Receiver<Outgoing>,
        arrivals: Arrivals,
        gate: Option<&Arc<Gate>>,
    ) -> Result<()> {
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
        let talk = async {
            let overdue = async {
                write(outgoing, stdin).await;
                sleep(GRACE).await;
            };
            let stubborn = tokio::select! {
                () = read(stdout, &arrivals) => false,
                () = overdue => true,
            };
            end(&mut child, stubborn).await
        };
        let (status, last_words) = tokio::join!(talk, last_lines(stderr, &arrivals.credentials));
        match status? {
            Some(status) if !status.success() => bail!(
                "it failed ({status}). Its cage has only the files and hosts that are listed \
                 under [mcp.servers.{}]. Its last words:\n{last_words}",
                self.name
            ),
            _ => Ok(()),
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

/// A script in an npm package needs the packages that were installed with it.
fn with_its_packages(script: PathBuf) -> PathBuf {
    let installed = script
        .ancestors()
        .filter(|dir| dir.ends_with("node_modules"));
    installed.last().unwrap_or(&script).to_owned()
}

/// The agent could put a link in place of a path that it can write, and so aim the server anywhere.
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

/// With `=`, so that a value cannot be taken for a flag.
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

async fn write(mut outgoing: mpsc::Receiver<Outgoing>, mut stdin: ChildStdin) {
    while let Some(next) = outgoing.recv().await
        && message::write_line(&mut stdin, &next.message).await.is_ok()
    {}
}

async fn read(stdout: ChildStdout, arrivals: &Arrivals) {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    while let Some(line) = message::read_line(&mut stdout).await {
        arrivals.send(arrivals.parse(line)).await;
    }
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

/// Passed on, a server's stderr would be written into the agent's screen.
async fn last_lines(stderr: ChildStderr, credentials: &Credentials) -> String {
    let (mut stderr, mut lines) = (BufReader::new(stderr), VecDeque::new());
    loop {
        let mut line = Vec::new();
        let mut piece = (&mut stderr).take(LINE_BYTES);
        if !matches!(piece.read_until(b'\n', &mut line).await, Ok(1..)) {
            let all = credentials.hide(lines.into_iter().flatten().collect());
            return text::printable_block(&String::from_utf8_lossy(&all));
        }
        lines.push_back(line);
        lines.drain(..lines.len().saturating_sub(KEPT_LINES));
    }
}
