//! One run's life: the terminal, signals and the services that the cage talks to.

mod attend;
mod blueprint;
mod extras;
mod feed;
mod hints;
mod ports;
mod report;
mod stdio;
mod summary;

use std::ffi::OsString;
use std::future::Future;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::attend::{Attendance, Reactor};
pub use self::report::ReportFile;
use self::stdio::Streams;
pub use self::summary::Summary;
use crate::base::dirs::Dirs;
use crate::base::text::{say, warn};
use crate::cage::mounts::Mount;
use crate::cage::{Cage, Counter, Layer, Order, Subordinate};
use crate::host::agents::{Agent, hook};
use crate::host::audit::{Event, Via};
use crate::host::gate::{Asking, Gate};
use crate::host::runs::Run;
use crate::host::terminal::Terminal;
use crate::host::toolchains::caches::Set;
use crate::host::workspace::settle::{self, Outcome, Pending};
use crate::host::workspace::view::{Inside, Kind, View};
use crate::policy::Policy;
use crate::workers::egress::Egress;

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
    /// It serves another run, which finds it by this tag.
    pub auxiliary: Option<String>,
}

impl Launch {
    /// Runs the command in `cage`, which has only just been spawned, and settles its changes.
    pub fn run(mut self, cage: Cage) -> Result<Summary> {
        let terminal = Terminal::find()?;
        let attended = self.is_attended(terminal.as_ref());
        self.services.push(Service {
            path: hook::SOCKET.into(),
            serve: Box::new(|listener, gate| Box::pin(hook::serve(listener, gate))),
        });
        let published = ports::listen_on_host(&self.policy)?;
        settle::recover(&self.dirs, &self.policy)?;
        let (run, _active) = Run::create(&self.dirs, &self.policy.subject.project)?;
        if let Some(tag) = &self.auxiliary {
            run.mark_auxiliary(tag)?;
        }
        let kind = self.view_kind(attended);
        let mut outline = self.outline(kind)?;
        let overlay_work = self.subordinate.map(|_| run.dir.join("work"));
        outline.user.overlay_work = overlay_work.clone().map(Into::into);
        let _lent_work = overlay_work.map(settle::Transient);
        cage.order(&Order::Begin(Box::new(outline.clone())));
        let view = View::prepare(&self.dirs, &self.policy, Some(&run), kind)?;
        let _work = view.work_folders();
        let caches = match self.auxiliary {
            Some(_) => Set::unclaimed(&self.dirs, &self.policy),
            None => Set::claim(&self.dirs, &self.policy)?,
        };
        // Dropped before the work folders and the caches, which must outlast its overlays.
        let mut cage = cage;
        cage.order(&Order::Foresee(view.overlays()));
        let egress = self.equip(attended)?;
        let ahead = |mounts: &[Mount]| cage.order(&Order::Extend(mounts.to_vec()));
        let mut spec = self.blueprint(outline, &view, &caches, Some(&egress), ahead)?;
        let mounts = spec.mounts.clone();
        let (streams, passed) = Streams::new(spec.user.dedicated, self.auxiliary.is_some())?;
        spec.on_terminal = streams.on_terminal;
        let dialer = cage.build(spec, passed)?;

        // The cage is being built meanwhile.
        let gate = Gate::open(
            self.policy.clone(),
            &run,
            Asking {
                never: self.negar,
                terminal: attended,
            },
        )?;
        gate.learn_secrets(&[&view.secrets()[..], &self.policy.allowed_secrets].concat());
        gate.record(self.start_event(&view, attended));
        let pending = Pending::begin(&self.policy, &run, &view, &self.settle)?;
        let reactor = Reactor::new()?;
        let (mut built, files) = cage.built(dialer)?;

        let root = PathBuf::from(format!("/proc/self/fd/{}", files.root.as_raw_fd()));
        let in_cage = |path: &PathBuf| root.join(path.strip_prefix("/").unwrap_or(path));
        gate.watch_secrets(
            &self
                .policy
                .allowed_secrets
                .iter()
                .map(in_cage)
                .collect::<Vec<_>>(),
        )?;
        let guard = view.guard(
            Inside {
                pid: cage.pid(),
                root: files.root,
                namespaces: files.namespaces,
                renames: files.renames,
            },
            gate.clone(),
        )?;
        let counter = built.refused_packets.take();
        self.announce(&view);
        let services = std::mem::take(&mut self.services);
        let attendance = Attendance {
            built,
            published,
            terminal,
            egress,
            services,
            gate: gate.clone(),
            timeout: self.timeout,
        };
        let ended = streams.relay_during(|relay| {
            let ended = attendance.attend(reactor, &mut cage, relay);
            // Otherwise only init is left, and the kernel takes the cage apart during the settling.
            if ended.is_err() {
                cage.reap();
            }
            ended
        });

        gate.stop_watching();
        if cage.ran_out_of_memory() {
            let text = "the cage ran out of memory, and the kernel killed processes in it";
            warn(format!("{text}; --memory sets the limit"));
            gate.record(Event::Note { text: text.into() });
        }

        // However the cage ended, the project is settled.
        let sealed = guard.sealed();
        let guarded = guard.finish();
        let outcome = pending
            .settle(&self.policy, attended, sealed)
            .context("cannot settle the run's changes")?;
        record_refusals(&gate, counter.as_ref(), &outcome)?;
        let status = *ended.as_ref().unwrap_or(&summary::FAILED);
        gate.record(Event::End { status });
        let summary = Summary::new(run, status, view.kind, gate.tally(), outcome);
        summary.tell(self.quiet);
        if !self.quiet && matches!(status, 1..124 | 127) {
            self.hidden_paths(&view, &mounts).iter().for_each(say);
        }
        // These go while the kernel still takes the cage apart, which dropping that waits for.
        drop((self, view));
        Ok(summary.unless_failed(guarded.and(ended)))
    }

    /// Prepares the way out, and the agent's state that names it.
    fn equip(&self, attended: bool) -> Result<Egress> {
        let access = self.agent.as_ref().map(Agent::access).transpose()?;
        let mut egress = Egress::prepare(&self.dirs, &self.policy, access)?;
        egress.gives_up_on_model = !attended;
        if let Some(agent) = &self.agent {
            agent.prepare_state(&self.policy, &self.hook, egress.env())?;
        }
        Ok(egress)
    }

    fn is_attended(&self, terminal: Option<&Terminal>) -> bool {
        !self.negar && terminal.is_some_and(Terminal::has_keyboard)
    }

    fn view_kind(&self, attended: bool) -> Kind {
        match self.view {
            _ if !self.policy.project_writable() => Kind::ReadOnly,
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
        format!(
            "{agent}{}, {} view of {project}{masked}",
            self.policy.profile,
            view_name(view.kind)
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

/// Logs the refusals that only show at the end.
fn record_refusals(gate: &Gate, counter: Option<&Counter>, outcome: &Outcome) -> Result<()> {
    if let Some(count @ 1..) = counter.map(Counter::read).transpose()? {
        gate.record(Event::Refusal {
            via: Via::Nftables,
            resource: "a bare address".into(),
            reason: "only allowed host names lead out of the cage".into(),
            remediation: Some("name it: --allow-host NAME:PORT --resolve NAME=ADDRESS".into()),
            count,
        });
    }
    for held in &outcome.held {
        gate.record(Event::Refusal {
            via: Via::Workspace,
            resource: held.path.clone(),
            reason: held.reason.clone(),
            remediation: Some(summary::APPLY_HELD.into()),
            count: 1,
        });
    }
    Ok(())
}
