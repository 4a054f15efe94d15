//! The thread that keeps a view sound while the agent runs.

mod aside;
mod covers;
mod folders;
mod frozen;
mod harmless;
mod patrol;
mod renames;
mod sealed;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::OFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub use self::aside::set_aside;
use self::covers::Covers;
use self::frozen::Frozen;
use self::patrol::Patrol;
use self::renames::Renames;
use self::sealed::Sealed;
use super::walk::open_plain;
use super::{Inside, Kind, Tree, View, staged};
use crate::base::text::{self, printable_path};
use crate::host::gate::Gate;
use crate::sys::remount::Namespaces;

/// A running cage's first process and its file tree.
struct CageTree {
    process: OwnedFd,
    root: OwnedFd,
    /// Only where a mount may need repair: whoever holds them last has to take the cage apart.
    namespaces: Option<Namespaces>,
}

impl CageTree {
    /// Opens an absolute path as the agent sees it, through no link.
    fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        open_plain(&self.root, path.strip_prefix("/").unwrap_or(path), flags)
    }
}

pub struct Guard {
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<Result<()>>>,
    /// The git configs that are shown without their tokens.
    scrubbed: Vec<PathBuf>,
    trees: Vec<Tree>,
    frozen: Option<Frozen>,
    sealed: Sealed,
}

impl Guard {
    pub(super) fn start(view: &View, inside: Inside, gate: Arc<Gate>) -> Result<Self> {
        let mut guard = Self {
            stop: Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?),
            thread: None,
            scrubbed: view.scrubbed.clone(),
            trees: view.trees.clone(),
            frozen: Frozen::of(view),
            sealed: Sealed::default(),
        };
        if inside.renames.is_none() && view.covers.is_empty() && view.kind != Kind::Live {
            return Ok(guard);
        }
        let pid = Pid::from_raw(inside.pid).context("no process")?;
        let cage = Arc::new(CageTree {
            process: pidfd_open(pid, PidfdFlags::empty()).context("cannot reach the cage")?,
            root: inside.root,
            namespaces: (view.kind == Kind::Live || !view.covers.is_empty())
                .then_some(inside.namespaces),
        });
        guard.sealed = Sealed::of(view, &cage);
        let renames = inside
            .renames
            .map(|listener| Renames::new(view, listener, cage.clone()));
        let mut patrol = Patrol::new(view, Covers::new(view, cage.clone(), gate.clone()), gate)?;
        let stop = guard.stop.clone();
        guard.thread = Some(std::thread::Builder::new().spawn(move || {
            let _ending = EndsTheCage(cage);
            serve(&stop, renames, &mut patrol)
                .context("the run was ended, since its view could not be kept sound")?;
            patrol.finish()
        })?);
        Ok(guard)
    }

    /// Once the cage has ended, the paths that only the owner can have changed.
    pub fn sealed(&self) -> Vec<PathBuf> {
        self.sealed.intact()
    }

    /// Called when the cage's last process has ended.
    pub fn finish(mut self) -> Result<()> {
        rustix::io::write(&self.stop, &1_u64.to_ne_bytes())?;
        let outcome = self
            .thread
            .take()
            .map(|thread| thread.join().ok().context("the view's guard failed")?);
        for (real, tree) in self
            .scrubbed
            .iter()
            .flat_map(|real| self.trees.iter().map(move |tree| (real, tree)))
        {
            if let (Some(store), Ok(below)) = (&tree.store, real.strip_prefix(&tree.root)) {
                // One that is unchanged is not there; one that cannot be read is held.
                let _ = staged::restore_tokens(real, &store.join("upper"), below);
            }
        }
        if let Some(file) = self.frozen.and_then(Frozen::left_behind) {
            text::say(format!(
                "git could not update {}, which is protected, and so read-only in a live run; `git restore` \
                 brings it up to date, and --staged lets git change such files",
                printable_path(&file)
            ));
        }
        outcome.unwrap_or(Ok(()))
    }
}

/// No agent runs on without its guard, however that ends.
struct EndsTheCage(Arc<CageTree>);

impl Drop for EndsTheCage {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0.process, Signal::KILL);
    }
}

fn serve(stop: &OwnedFd, mut renames: Option<Renames>, patrol: &mut Patrol) -> Result<()> {
    loop {
        // What is absent is stood in for by `stop`, which is looked at first.
        let sources = [
            Some(stop.as_fd()),
            patrol.events(),
            renames.as_ref().map(Renames::listener),
        ];
        let mut sources = sources
            .map(|source| PollFd::from_borrowed_fd(source.unwrap_or(stop.as_fd()), PollFlags::IN));
        rustix::io::retry_on_intr(|| poll(&mut sources, patrol.patience().as_ref()))?;
        let [stopped, changed, renamed] = sources.map(|source| source.revents());
        if !stopped.is_empty() {
            return Ok(());
        }
        // `stop` can become ready between the look at it and the look at its stand-in.
        patrol.attend(!changed.is_empty() && patrol.events().is_some())?;
        // An error says only that a signal cut the kernel's look short.
        let hung_up = renamed.contains(PollFlags::HUP);
        match &renames {
            Some(renames) if renamed.contains(PollFlags::IN) => renames.answer(&patrol.covers),
            // The cage has ended, and nothing else is watched.
            Some(_) if hung_up && patrol.events().is_none() => return Ok(()),
            _ if hung_up => renames = None,
            _ => {}
        }
    }
}
