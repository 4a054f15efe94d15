//! Finds the editor that has this project open, and offers it to Claude Code in the cage.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::claude;
use super::worker::Worker;
use crate::base::dirs::Dirs;
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::workers::mcp::worker::{Purpose, Setup, Transport};

const MAX_CONNECTIONS: usize = 8;

/// What an editor writes to `ide/PORT.lock`, in Claude Code's folder.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Editor {
    #[serde(skip)]
    pub port: u16,
    pid: i32,
    workspace_folders: Vec<PathBuf>,
    ide_name: String,
    transport: String,
    auth_token: String,
}

impl Editor {
    /// The editor in whose terminal this runs, or else one that has the project open.
    pub fn find(dirs: &Dirs, policy: &Policy) -> Option<Self> {
        let (folder, project) = (claude::folder(dirs).join("ide"), &policy.subject.project);
        let read = |entry: std::fs::DirEntry| {
            let port = entry
                .file_name()
                .to_str()?
                .strip_suffix(".lock")?
                .parse()
                .ok()?;
            let editor = serde_json::from_str(&text::read(&entry.path(), 1 << 16).ok()?).ok()?;
            Some(Self { port, ..editor })
        };
        let is_usable = |editor: &Self| {
            let is_related =
                |open: &PathBuf| project.starts_with(open) || open.starts_with(project);
            editor.transport == "ws"
                && editor.workspace_folders.iter().any(is_related)
                && Path::new("/proc").join(editor.pid.to_string()).exists()
                && !(policy.host_ports.iter().chain(&policy.publish))
                    .any(|&port| port == editor.port)
        };
        let editors = folder
            .read_dir()
            .ok()?
            .flatten()
            .filter_map(read)
            .filter(is_usable);
        editors.max_by_key(Self::is_around)
    }

    fn is_around(&self) -> bool {
        std::env::var("CLAUDE_CODE_SSE_PORT").is_ok_and(|port| port == self.port.to_string())
    }

    /// With this, Claude Code connects by itself, as it does in an editor's terminal.
    pub fn env(&self) -> Option<(String, String)> {
        self.is_around()
            .then(|| ("CLAUDE_CODE_SSE_PORT".into(), self.port.to_string()))
    }

    /// The cage's lock file, in `folder`. It holds no token, and names the cage's init as the editor.
    pub fn mounts(&self, folder: PathBuf, project: &Path) -> [Mount; 2] {
        let lock = json!({"pid": 1, "workspaceFolders": [project.to_string_lossy()], "ideName": self.ide_name,
            "transport": "ws", "authToken": "blindado-placeholder"});
        let file = Mount::File {
            target: folder.join(format!("{}.lock", self.port)),
            contents: lock.to_string().into(),
        };
        [Mount::Scratch { target: folder }, file]
    }

    /// Serves a listener on the cage's loopback.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, gate: Arc<Gate>) -> Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, mut links) = (tokio::net::TcpListener::from_std(listener)?, JoinSet::new());
        loop {
            tokio::select! {
                accepted = listener.accept(), if links.len() < MAX_CONNECTIONS => {
                    links.spawn(self.clone().link(accepted?.0, gate.clone()));
                }
                Some(ended) = links.join_next() => if let Ok(Err(error)) = ended {
                    gate.record(Event::Note { text: format!("the link to the editor ended: {error:#}") });
                },
            }
        }
    }

    async fn link(self: Arc<Self>, agent: TcpStream, gate: Arc<Gate>) -> Result<()> {
        let setup = Setup {
            name: "ide".into(),
            reaches_out: false,
            pins: None,
            pin_command: "restart the run".into(),
            redactor: Default::default(),
            transport: Transport::Editor {
                port: self.port,
                token: self.auth_token.clone(),
            },
        };
        let editor = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        let sockets = vec![agent.into_std()?.into(), editor.into_std()?.into()];
        Worker::start(setup, Some(&gate), None, None)?
            .session(Purpose::Client, sockets)
            .await
            .map(drop)
    }
}
