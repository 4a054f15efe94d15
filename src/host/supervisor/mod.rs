//! One run's life: the terminal, signals and the services that the cage talks to.
//!
//! `phases` shows the order of a run.

mod attend;
mod blueprint;
mod client;
mod extras;
mod feed;
mod grants;
mod hints;
mod listeners;
mod phases;
mod ports;
mod report;
mod services;
mod stdio;
mod strays;
mod summary;

use std::ffi::OsString;
use std::future::Future;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use self::client::Client;
pub use self::report::ReportFile;
pub use self::summary::Summary;
use crate::base::dirs::Dirs;
use crate::base::text::{printable, say, warn};
use crate::cage::mounts::Mount;
use crate::cage::{Layer, Subordinate};
use crate::host::agents::{Agent, hook};
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::host::mcp::Editor;
use crate::host::terminal::Terminal;
use crate::host::workspace::settle;
use crate::host::workspace::view::{Kind, View};
use crate::policy::Policy;

pub type Serving = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// A Unix socket inside the cage, and what answers it outside.
pub struct Service {
    /// Under /run/blindado.
    pub path: String,
    pub serve: Box<dyn FnOnce(UnixListener, Arc<Gate>) -> Serving>,
}

/// Everything that one run is made from.
pub struct Launch {
    pub dirs: Dirs,
    pub cwd: PathBuf,
    pub policy: Arc<Policy>,
    pub agent: Option<Agent>,
    pub command: Vec<OsString>,
    /// The view that the owner asked for.
    pub view: Option<Kind>,
    /// The branch whose checkout the agent gets in place of the project.
    pub branch: Option<String>,
    /// The agent's ids on the host, for a dedicated user without root.
    pub subordinate: Option<Subordinate>,
    pub negar: bool,
    pub quiet: bool,
    pub waived: Vec<Layer>,
    pub timeout: Option<Duration>,
    pub hook: hook::Flags,
    pub settle: settle::Flags,
    /// What the tools above the supervisor add to the cage.
    pub services: Vec<Service>,
    pub mounts: Vec<Mount>,
    pub env: Vec<(String, String)>,
    /// The editor that Claude Code may connect to.
    pub editor: Option<Arc<Editor>>,
    /// The program at the other end of stdin and stdout, if it answers questions.
    pub client: Option<Client>,
    /// The host folder that is the cage's home, and lasts.
    pub lasting_home: Option<PathBuf>,
    /// It serves another run, which finds it by this tag.
    pub auxiliary: Option<String>,
}

impl Launch {
    fn is_attended(&self, terminal: Option<&Terminal>) -> bool {
        !self.negar && terminal.is_some_and(Terminal::has_keyboard)
    }

    /// Whether the owner is asked for what the run lacks.
    fn offers_grants(&self, attended: bool) -> bool {
        (attended || self.client.is_some()) && self.policy.sections.approvals.offer_grants
    }

    fn view_kind(&self, attended: bool) -> Kind {
        match self.view {
            _ if !self.policy.project_writable() => Kind::ReadOnly,
            _ if self.branch.is_some() => Kind::Staged,
            Some(kind) => kind,
            None if attended && self.subordinate.is_none() => Kind::Live,
            None => Kind::Staged,
        }
    }

    fn start_event(&self, view: &View, attended: bool) -> Event {
        Event::Start {
            command: self
                .command
                .iter()
                .map(|word| word.to_string_lossy().into_owned())
                .collect(),
            project: self.policy.subject.project.to_string_lossy().into_owned(),
            profile: self.policy.profile.clone(),
            view: view_name(view.kind).into(),
            unattended: !attended,
            waived: self.waived.iter().map(Layer::to_string).collect(),
            policy: self.policy.to_json(),
        }
    }

    fn announce(&self, view: &View) {
        for layer in &self.waived {
            warn(format!(
                "WARNING: the {layer} layer is off (--without {layer})"
            ));
        }
        if self.waived.contains(&Layer::Nftables) {
            warn(
                "  only programs that honour HTTPS_PROXY reach the allowed hosts; Java and Node's `fetch` do not by default",
            );
        }
        let abi = crate::sys::confine::landlock_abi()
            .ok()
            .filter(|_| !self.waived.contains(&Layer::Landlock));
        abi.and_then(crate::cage::landlock_shortfall)
            .into_iter()
            .for_each(|what| warn(format!("warning: {what}")));
        self.policy
            .warnings
            .iter()
            .chain(&view.warnings)
            .for_each(|warning| warn(format!("warning: {warning}")));
        if !self.quiet {
            say(self.headline(view));
        }
    }

    fn headline(&self, view: &View) -> String {
        let agent = self
            .agent
            .as_ref()
            .map_or(String::new(), |agent| format!("{}, ", agent.name));
        let masked = match view.secrets().len() {
            0 => String::new(),
            1 => ", 1 secret hidden".into(),
            count => format!(", {count} secrets hidden"),
        };
        let project = self.policy.subject.project.display();
        let view = match &self.branch {
            Some(branch) => format!("a checkout of the branch {}", printable(branch)),
            None => format!("{} view", view_name(view.kind)),
        };
        format!(
            "{agent}{}, {view} of {project}{masked}",
            self.policy.profile
        )
    }
}

fn view_name(kind: Kind) -> &'static str {
    match kind {
        Kind::ReadOnly => "read-only",
        Kind::Live => "live",
        Kind::Staged => "staged",
    }
}
