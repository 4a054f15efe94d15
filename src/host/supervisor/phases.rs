//! The phases of a run, in order: prepare, build, attend, settle and release.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::debug;

use super::attend::Attendance;
use super::grants::Provider;
use super::stdio::Streams;
use super::{Launch, Summary, ports, summary};
use crate::base::erase::Transient;
use crate::base::handles::proc_name;
use crate::base::text::{say, warn};
use crate::cage::mounts::Mount;
use crate::cage::{Cage, Counter};
use crate::host::agents::Agent;
use crate::host::audit::{Event, Via};
use crate::host::config::{grants, read_secrets_under};
use crate::host::egress::Egress;
use crate::host::gate::exposure::Sharing;
use crate::host::gate::{Asking, Gate};
use crate::host::runs::{Active, Run};
use crate::host::terminal::Terminal;
use crate::host::toolchains::caches::Set;
use crate::host::workspace::branch::{Base, Checkout};
use crate::host::workspace::live;
use crate::host::workspace::settle::{self, Outcome, Pending};
use crate::host::workspace::view::{CageTree, Guard, Kind, Renames, View, WorkFolders};

/// What a run holds on the host's disk. It must outlast the cage, whose mounts use it.
struct Prepared {
    run: Run,
    active: Active,
    attended: bool,
    view: View,
    base: Option<Base>,
    work_folders: WorkFolders,
    /// The work folder of the overlays that show the owner's folders to a subordinate user.
    lent_work: Option<Transient>,
    caches: Set,
}

/// A cage that is built, and whose command has not started.
struct Ready {
    attendance: Attendance,
    streams: Streams,
    settlement: Settlement,
}

/// What is needed once the cage has ended.
struct Settlement {
    gate: Arc<Gate>,
    tree: Arc<CageTree>,
    guard: Guard,
    provider: Arc<Provider>,
    broker: Option<live::Running>,
    pending: Pending,
    refused_packets: Option<Counter>,
    mounts: Vec<Mount>,
}

impl Launch {
    /// Runs the command in `cage`, which has only just been spawned, and settles its changes.
    pub fn run(mut self, mut cage: Cage) -> Result<Summary> {
        cage.announce(&self.waived);
        let terminal = Terminal::find()?;
        let published = ports::listen_on_host(&self.policy)?;
        let prepared = self.prepare(self.is_attended(terminal.as_ref()))?;
        let summary = self
            .build(&mut cage, &prepared, terminal, published)
            .inspect_err(|_| prepared.run.mark_unstarted())
            .and_then(|ready| {
                let ended = attend(&mut cage, ready.attendance, ready.streams);
                // However the cage ended, the project is settled.
                self.settle(&cage, &prepared, ready.settlement, ended)
            });
        // A cage that could not be built may still hold some of its mounts.
        cage.reap();
        prepared.release();
        summary
    }

    /// Recovers what a killed run left, makes this run's folder, and searches the project.
    fn prepare(&self, attended: bool) -> Result<Prepared> {
        let kind = self.view_kind(attended);
        if kind == Kind::Live {
            crate::cage::diagnosis::check_remounts()?;
        }
        settle::recover(&self.dirs, &self.policy)?;
        let (run, active) = Run::create(&self.dirs, &self.policy.subject.project)?;
        if let Some(tag) = &self.auxiliary {
            run.mark_auxiliary(tag)?;
        }
        let (view, base) = self
            .view(&run, kind)
            .inspect_err(|_| run.mark_unstarted())?;
        debug!(run = %run.id, view = ?kind, "searched the project");
        Ok(Prepared {
            work_folders: view.work_folders(),
            lent_work: self.subordinate.map(|_| Transient(run.dir.join("work"))),
            caches: match self.auxiliary {
                Some(_) => Set::unclaimed(&self.dirs, &self.policy),
                None => Set::claim(&self.dirs, &self.policy)?,
            },
            run,
            active,
            attended,
            view,
            base,
        })
    }

    fn view(&self, run: &Run, kind: Kind) -> Result<(View, Option<Base>)> {
        let (dirs, project) = (&self.dirs, &self.policy.subject.project);
        let Some(branch) = &self.branch else {
            return Ok((
                View::prepare(dirs, &self.policy, Some(run), kind, None)?,
                None,
            ));
        };
        anyhow::ensure!(
            kind == Kind::Staged,
            "--branch needs a profile that may edit, such as escritor"
        );
        let checkout = Checkout::plan(project, &dirs.home, run, branch)?;
        let mut base = Base::claim(&dirs.project_state(project))?;
        let view = View::prepare(dirs, &self.policy, Some(run), kind, Some(base.tree()))?;
        checkout.begin(run, &view, &mut base)?;
        Ok((view, Some(base)))
    }

    /// Sends init the cage's spec, and sets up the supervisor's side of it.
    fn build(
        &mut self,
        cage: &mut Cage,
        prepared: &Prepared,
        terminal: Option<Terminal>,
        published: Vec<TcpListener>,
    ) -> Result<Ready> {
        let (run, view, attended) = (&prepared.run, &prepared.view, prepared.attended);
        let gestures = self.add_own_services(attended);
        let signing = self.add_signer(view, attended);
        let secrets = [
            &view.secrets()[..],
            &self.policy.allowed_secrets,
            &view.known,
        ]
        .concat();
        let mut egress = self.equip(attended, &secrets)?;
        let signs = !signing.is_empty();
        egress.git_config.extend(signing);
        let mut spec = self.blueprint(view, &prepared.caches, Some(&egress))?;
        let (streams, passed) = Streams::new(
            spec.user.dedicated,
            self.auxiliary.is_some(),
            self.client.as_ref(),
        )?;
        spec.on_terminal = streams.on_terminal;
        spec.network
            .iter_mut()
            .for_each(|network| network.watches_dials = self.offers_grants(attended));
        spec.user.overlay_work = (prepared.lent_work.as_ref()).map(|work| work.0.clone().into());
        let (mounts, user) = (spec.mounts.clone(), spec.user.clone());
        let dialer = cage.build(spec, passed)?;

        // Init builds the cage meanwhile.
        let asking = Asking {
            never: self.negar,
            terminal: attended || self.client.is_some(),
        };
        let gate = Gate::open(self.policy.clone(), run, asking)?;
        gate.learn_secrets(&secrets);
        if self
            .agent
            .as_ref()
            .is_some_and(|agent| agent.protocol().is_some())
        {
            gate.expect_hook();
        }
        gate.record(self.start_event(view, attended));
        if self.auxiliary.is_none() {
            let sharing = Sharing {
                state: self.agent.as_ref().and_then(Agent::state_name),
                is_live: view.kind == Kind::Live,
            };
            gate.share(
                &self.dirs.project_state(&self.policy.subject.project),
                sharing,
            );
        }
        let names = view.names(&self.dirs, self.policy.clone());
        let (pending, recorder) = Pending::begin(&self.policy, run, view, &names, &self.settle)?;
        raise_descriptor_limit()?;
        let (mut built, files) = cage.built(dialer)?;

        let root = PathBuf::from(proc_name(&files.root));
        let in_cage = |path: &PathBuf| root.join(path.strip_prefix("/").unwrap_or(path));
        let allowed_secrets: Vec<_> = self.policy.allowed_secrets.iter().map(in_cage).collect();
        gate.watch_secrets(&allowed_secrets)?;
        gate.watch_masks(&root, &view.secrets());
        if self.offers_grants(attended) {
            let files = [
                grants::File::of_project(&self.dirs, &self.policy.subject.project),
                grants::File::of_all(&self.dirs),
            ];
            gate.ask_for_grants(files, root.clone());
        }
        let tree = CageTree::new(cage.pid(), files.root, files.namespaces)?;
        let provider = Arc::new(Provider {
            dirs: self.dirs.clone(),
            tree: tree.clone(),
            user: user.clone(),
            signs,
            guards: Default::default(),
        });
        let (dialled, dials) = tokio::sync::mpsc::unbounded_channel();
        let guard = Guard::start(view, tree.clone(), names.clone(), gate.clone())?;
        let broker = files.calls.map(|calls| {
            live::Running::start(live::Setting {
                staged: Renames::of(view, tree.clone()),
                cage: tree.clone(),
                calls,
                dials: dialled,
                brokered: files.twin.zip(recorder),
                names,
                user,
                gate: gate.clone(),
            })
        });
        debug!("the cage is built");
        self.announce(view);
        Ok(Ready {
            settlement: Settlement {
                gate: gate.clone(),
                tree: tree.clone(),
                guard,
                provider: provider.clone(),
                broker: broker.transpose()?,
                pending,
                refused_packets: built.refused_packets.take(),
                mounts,
            },
            attendance: Attendance {
                built,
                published,
                terminal,
                egress,
                services: std::mem::take(&mut self.services),
                gate,
                gestures,
                editor: self.editor.clone(),
                client: self.client.clone(),
                timeout: self.timeout,
                provider,
                dials,
            },
            streams,
        })
    }

    /// Prepares the proxy, and writes its settings into the agent's state.
    fn equip(&self, attended: bool, secrets: &[PathBuf]) -> Result<Egress> {
        let access = self.agent.as_ref().map(Agent::access).transpose()?;
        let mut egress = Egress::prepare(
            &self.dirs,
            &self.policy,
            access,
            self.offers_grants(attended),
        )?;
        egress.gives_up_on_model = !attended && self.client.is_none();
        if let Some(agent) = &self.agent {
            let runs = Run::of_project(&self.dirs, &self.policy.subject.project)?;
            agent.sweep(
                runs.iter()
                    .rev()
                    .take(200)
                    .filter(|run| run.is_active())
                    .count()
                    > 1,
            )?;
            agent.prepare_state(&self.policy, &self.hook, egress.env(), || {
                read_secrets_under(&self.policy, secrets)
            })?;
        }
        Ok(egress)
    }

    /// Lands or holds what the run changed, and tells the owner. The cage has ended.
    fn settle(
        &self,
        cage: &Cage,
        prepared: &Prepared,
        settlement: Settlement,
        ended: Result<u8>,
    ) -> Result<Summary> {
        let (gate, view) = (settlement.gate, &prepared.view);
        debug!(status = ended.as_ref().ok(), "the cage has ended");
        if cage.ran_out_of_memory() {
            let text = "the cage ran out of memory, and the kernel killed processes in it";
            warn(format!("{text}; --memory sets the limit"));
            gate.record(Event::Note { text: text.into() });
        }
        let brokered = settlement.broker.map_or(Ok(()), live::Running::finish);
        let guarded = settlement
            .guard
            .finish()
            .and(settlement.provider.finish())
            .and(brokered);
        drop(settlement.provider);
        let mask_hints = gate.last_mask_hints();
        gate.stop_watching();
        let strays = self.strays(&settlement.tree, &settlement.mounts);
        // A checkout's overlays are mounted once more, to commit what is left in them.
        let _tree = self.branch.is_none().then_some(settlement.tree);
        let outcome = (settlement.pending)
            .settle(&self.policy, prepared.attended, gate.fetched())
            .context("cannot settle the run's changes")?;
        debug!(held = outcome.held.len(), "settled the changes");
        record_refusals(&gate, settlement.refused_packets.as_ref(), &outcome)?;
        let status = *ended.as_ref().unwrap_or(&summary::FAILED);
        gate.record(Event::End { status });
        // These are a shell's statuses for a command that it cannot run.
        if matches!(status, 126 | 127) && !settle::Past::has_changes(&prepared.run) {
            prepared.run.mark_unstarted();
        }
        let summary = Summary::new(
            prepared.run.clone(),
            status,
            view.kind,
            gate.tally(),
            outcome,
        );
        summary.tell(self.quiet);
        strays.into_iter().for_each(warn);
        if !self.quiet && matches!(status, 1..124 | 127) {
            (self.hidden_paths(view, &settlement.mounts).iter())
                .chain(&mask_hints)
                .for_each(say);
        }
        if !self.quiet && i32::from(status) == 128 + libc::SIGSYS {
            say(
                "the kernel ended the command for a bad system call; 32-bit programs do not run in the cage",
            );
        }
        Ok(summary.unless_failed(guarded.and(ended)))
    }
}

/// Runs the command. When this returns, the cage has ended and all its output is written.
fn attend(cage: &mut Cage, attendance: Attendance, streams: Streams) -> Result<u8> {
    let relays = streams.relay().context("cannot relay the command's output");
    let (ended, relays) = match relays {
        Ok(relays) => (attendance.attend(cage), Some(relays)),
        Err(error) => (Err(error), None),
    };
    cage.reap();
    if let Some(relays) = relays {
        relays.finish();
    }
    ended
}

impl Prepared {
    /// Cleans up after the cage's overlays, and only then marks the run as over.
    fn release(self) {
        drop(self.caches);
        drop(self.work_folders);
        drop(self.lent_work);
        drop(self.base);
        drop(self.active);
    }
}

/// The proxy needs two descriptors for each connection. Init was started before this, so the
/// command keeps the owner's limit.
fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    Ok(setrlimit(Resource::Nofile, raised)?)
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
        gate.record_held_change(held.path.clone(), held.reason.clone());
    }
    Ok(())
}
