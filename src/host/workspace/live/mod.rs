//! The broker: the thread that makes the agent's changes to the host's files.
//!
//! In the cage, a live project and each `--allow-write` folder are mounted read-only, and seccomp
//! sends every call that changes a file here. A call about some other place proceeds. If the agent
//! swaps its path afterwards, the kernel refuses it. A call about these folders is judged, recorded,
//! and carried out through the mount's writable twin, with the agent's rights.
//!
//! A protected file is never changed that way. It gets a draft, which lands only if its content is
//! the owner's own, or after a yes.

mod attributes;
mod drafts;
mod entries;
mod git;
mod identity;
mod landing;
mod locate;
mod opens;
mod question;
mod renames;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::{Errno, Result};

use self::drafts::Drafts;
use self::git::Gits;
use self::identity::Identity;
use self::locate::Locator;
use self::opens::Parked;
use super::calls::{Caller, Dial, Request};
use super::settle::{Recorder, Time};
use super::view::{CageTree, EndsTheCage, Names, Renames};
use crate::base::text::printable_path;
use crate::cage::User;
use crate::host::audit::{Event, Via};
use crate::host::gate::Gate;
use crate::sys::notify::{self, Answer, Call};

/// How often the broker looks at what no event announces, while there is any such thing.
const TICK: Duration = Duration::from_millis(10);

/// Judging a draft may start git, so one that is written again and again is left until that stops.
const REST: Duration = Duration::from_millis(30);

/// What the broker needs of a cage that is built.
pub struct Setting {
    pub cage: Arc<CageTree>,
    pub calls: OwnedFd,
    /// Without a twin and a recorder, there are only the renames of a staged view to help along.
    pub brokered: Option<(OwnedFd, Recorder)>,
    pub staged: Option<Renames>,
    /// Takes the connections to the cage's loopback, if its filter sends those.
    pub dials: tokio::sync::mpsc::UnboundedSender<Dial>,
    pub names: Arc<Names>,
    pub user: User,
    pub gate: Arc<Gate>,
}

/// The broker's thread.
pub struct Running {
    stop: Arc<OwnedFd>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Running {
    pub fn start(setting: Setting) -> anyhow::Result<Self> {
        let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        anyhow::ensure!(
            setting.brokered.is_none() || !scope.is_ok_and(|scope| scope.trim() == "3"),
            "kernel.yama.ptrace_scope is 3, so the supervisor cannot read the agent's calls, as a live view and \
             --allow-write need. Fix: use --staged"
        );
        notify::prefer_quick_answers(setting.calls.as_fd());
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let (stopped, started) = (stop.clone(), Time::of_files().system_time());
        let thread = std::thread::Builder::new().spawn(move || {
            let _ending = EndsTheCage(setting.cage.clone());
            serve(setting, &stopped, started)
                .context("the run was ended, since its changes could not be made")
        })?;
        Ok(Self { stop, thread })
    }

    /// Called when the cage's last process has ended.
    pub fn finish(self) -> anyhow::Result<()> {
        rustix::io::write(&self.stop, &1_u64.to_ne_bytes())?;
        self.thread.join().ok().context("the broker failed")?
    }
}

fn serve(setting: Setting, stop: &OwnedFd, started: std::time::SystemTime) -> anyhow::Result<()> {
    let (calls, staged) = (Arc::new(setting.calls), setting.staged);
    let mut broker = None;
    if let Some((twin, recorder)) = setting.brokered {
        broker = Some(Broker {
            calls: calls.clone(),
            locator: Locator::new(setting.cage.clone(), twin, setting.names.clone())?,
            identity: Identity::assume(&setting.user)?,
            drafts: Drafts::new(setting.gate.run()),
            gits: Gits::new(started),
            recorder,
            parked: Vec::new(),
            cage: setting.cage,
            names: setting.names,
            gate: setting.gate,
        });
    }
    let mut ticked = Instant::now();
    loop {
        let events = broker.as_ref().and_then(|broker| broker.recorder.events());
        let mut sources = vec![
            PollFd::new(stop, PollFlags::IN),
            PollFd::new(&*calls, PollFlags::IN),
        ];
        sources.extend(events.map(|events| PollFd::from_borrowed_fd(events, PollFlags::IN)));
        let patience = broker
            .as_ref()
            .and_then(Broker::patience)
            .map(Timespec::try_from)
            .transpose()?;
        rustix::io::retry_on_intr(|| poll(&mut sources, patience.as_ref()))?;
        let ready = |at: usize| sources.get(at).map_or(PollFlags::empty(), PollFd::revents);
        let (stopped, called, closed) = (ready(0), ready(1), ready(2));
        if !stopped.is_empty() || called.contains(PollFlags::HUP) {
            return broker.map_or(Ok(()), Broker::finish);
        }
        if let Some(broker) = &mut broker {
            // A full disk refuses the agent's next change, which is the way that it learns of it.
            let _ = broker.recorder.attend(!closed.is_empty());
            broker.attend_git();
            if ticked.elapsed() >= TICK {
                broker.tick();
                ticked = Instant::now();
            }
        }
        if called.contains(PollFlags::IN)
            && let Ok(call) = notify::receive(calls.as_fd())
        {
            if call.number == libc::SYS_connect {
                let _ = Dial::of(call, &calls).map(|dial| setting.dials.send(dial));
                continue;
            }
            let reply = broker
                .as_mut()
                .map_or(Ok(Reply::Proceed), |broker| broker.consider(&call));
            match (reply, &staged, &mut broker) {
                (Ok(Reply::Proceed), Some(staged), _) => {
                    let answer = staged.consider(&call, calls.as_fd());
                    call.answer(calls.as_fd(), answer);
                }
                (Ok(Reply::Wait(parked)), _, Some(broker)) => broker.parked.push((call, parked)),
                (reply, ..) => send(call, &calls, reply),
            }
        }
    }
}

enum Reply {
    /// The call is not about the brokered folders.
    Proceed,
    Done,
    File {
        file: OwnedFd,
        close_on_exec: bool,
        may_be_run: bool,
    },
    Wait(Parked),
}

fn send(call: Call, calls: &OwnedFd, reply: Result<Reply>) {
    let answer = match reply {
        Ok(Reply::File {
            file,
            close_on_exec,
            may_be_run,
        }) => {
            return call.answer_with(calls.as_fd(), file, close_on_exec, !may_be_run);
        }
        Ok(Reply::Proceed | Reply::Wait(_)) => Answer::Proceed,
        Ok(Reply::Done) => Answer::Value(0),
        Err(error) => Answer::Fail(error),
    };
    call.answer(calls.as_fd(), answer);
}

struct Broker {
    calls: Arc<OwnedFd>,
    locator: Locator,
    identity: Identity,
    recorder: Recorder,
    drafts: Drafts,
    gits: Gits,
    /// The opens of a pipe that wait for its reader.
    parked: Vec<(Call, Parked)>,
    cage: Arc<CageTree>,
    names: Arc<Names>,
    gate: Arc<Gate>,
}

impl Broker {
    /// What is read of a caller that has just been killed may belong to a process that got its id.
    /// That could only yield a change that the agent might as well have asked for.
    fn consider(&mut self, call: &Call) -> Result<Reply> {
        let caller = Caller {
            thread: call.thread,
        };
        let Some(request) = Request::of(call) else {
            return Ok(Reply::Proceed);
        };
        match request {
            Request::Open { at, flags, mode } => self.open(caller, at, flags, mode),
            Request::Access { subject, mode } => self.access(caller, subject, mode),
            Request::Make { at, new } => self.make(caller, at, &new),
            Request::Remove { at, folder } => self.remove(caller, at, folder),
            Request::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Request::Link { from, to } => self.link(caller, from, to),
            Request::Set { subject, attribute } => self.set(caller, subject, &attribute),
            Request::Bind {
                socket,
                address,
                length,
            } => self.bind(caller, socket, address, length),
            Request::Umask => {
                self.identity.forget_umasks();
                Ok(Reply::Proceed)
            }
        }
    }

    fn patience(&self) -> Option<Duration> {
        match self.recorder.is_busy() || self.gits.is_busy() || self.drafts.has_fresh_in_git() {
            true => Some(Duration::from_millis(1)),
            false => (!self.parked.is_empty() || self.drafts.is_busy()).then_some(TICK),
        }
    }

    fn tick(&mut self) {
        self.retry_parked();
        self.ripen(REST);
        self.ask();
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.recorder.close_all()?;
        self.drafts.forget_git();
        self.attend_git();
        self.take_answer();
        self.ripen(Duration::ZERO);
        Ok(self.recorder.flush()?)
    }

    /// Makes one change to these paths, with the agent's rights. With `keeps_content`, files are only
    /// moved, linked or given other attributes.
    fn change<T>(
        &mut self,
        paths: &[PathBuf],
        keeps_content: bool,
        act: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.prepare(paths, keeps_content)?;
        let outcome = self.identity.act(act);
        self.conclude(paths);
        outcome
    }

    /// Nothing is changed that could not be put back.
    fn prepare(&mut self, paths: &[PathBuf], keeps_content: bool) -> Result<()> {
        let mut saved = 0;
        let mut save = || {
            for path in paths {
                let found = self.recorder.before(path)?;
                self.recorder.will_keep(found.filter(|_| keeps_content));
                saved += 1;
            }
            self.recorder.flush()
        };
        save().map_err(|error| {
            self.conclude(&paths[..saved]);
            self.refuse(
                &paths[0],
                &format!("the old version cannot be saved for undo: {error}"),
            );
            errno(&error)
        })
    }

    fn conclude(&mut self, paths: &[PathBuf]) {
        // What is missing from the journal counts as the owner's work, and so is left alone.
        for path in paths {
            let _ = self.recorder.after(path);
        }
        let _ = self.recorder.done();
    }

    fn refuse(&self, path: &Path, reason: &str) {
        self.gate.record(Event::Refusal {
            via: Via::Workspace,
            resource: printable_path(path),
            reason: reason.to_owned(),
            remediation: None,
            count: 1,
        });
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}
