//! The thread that keeps the host's secrets hidden while the agent runs, and the repair of a staged
//! view's renames.

mod covers;
mod folders;
mod patrol;
mod renames;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::OFlags;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use self::patrol::Patrol;
pub use self::renames::Renames;
use super::walk::open_plain;
use super::{Names, Tree, View, staged};
use crate::base::handles;
use crate::host::gate::Gate;
use crate::sys::remount::Namespaces;

/// Lets events gather, so that a build's thousands do not wake the thread one by one.
const REST: Duration = Duration::from_millis(2);

/// A running cage's first process and its file tree.
pub struct CageTree {
    process: OwnedFd,
    pub root: OwnedFd,
    pub namespaces: Namespaces,
}

impl CageTree {
    /// `pid` is the host's id of the cage's first process.
    pub fn new(pid: i32, root: OwnedFd, namespaces: Namespaces) -> Result<Arc<Self>> {
        let pid = Pid::from_raw(pid).context("no process")?;
        let process = pidfd_open(pid, PidfdFlags::empty()).context("cannot reach the cage")?;
        Ok(Arc::new(Self {
            process,
            root,
            namespaces,
        }))
    }

    pub fn is_running(&self) -> bool {
        poll(
            &mut [PollFd::new(&self.process, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(0)
    }

    /// False too for a folder that cannot be listed.
    pub fn is_empty_folder(&self, path: &Path) -> bool {
        self.open(path, OFlags::DIRECTORY)
            .is_ok_and(|folder| handles::names(folder.as_fd()).is_ok_and(|names| names.is_empty()))
    }

    /// Opens an absolute path as the agent sees it, through no link.
    pub fn open(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        open_plain(
            &self.root,
            &Path::new(".").join(path.strip_prefix("/").unwrap_or(path)),
            flags,
        )
    }
}

pub struct Guard {
    stop: Arc<OwnedFd>,
    thread: JoinHandle<Result<()>>,
    /// The git configs that are shown without their tokens.
    scrubbed: Vec<PathBuf>,
    trees: Vec<Tree>,
}

impl Guard {
    /// Called when the cage is built, before the command starts.
    pub fn start(
        view: &View,
        cage: Arc<CageTree>,
        names: Arc<Names>,
        gate: Arc<Gate>,
    ) -> Result<Self> {
        let mut patrol = Patrol::new(view, cage.clone(), names, gate.clone());
        // A mask that the host drops has to be put back from the first moment on.
        if !view.covers.is_empty() {
            patrol.attend()?;
        }
        let patrol = Arc::new(Mutex::new(patrol));
        let sentry = Arc::downgrade(&patrol);
        gate.add_sentry(move || {
            sentry
                .upgrade()
                .map_or(Ok(()), |patrol| lock(&patrol).attend())
        });
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?);
        let stopped = stop.clone();
        let thread = std::thread::Builder::new().spawn(move || {
            let _ending = EndsTheCage(cage);
            serve(&stopped, &patrol)
                .context("the run was ended, since its view could not be kept sound")
        })?;
        Ok(Self {
            stop,
            thread,
            scrubbed: view.scrubbed.clone(),
            trees: view.trees.clone(),
        })
    }

    /// Called when the cage's last process has ended.
    pub fn finish(self) -> Result<()> {
        rustix::io::write(&self.stop, &1_u64.to_ne_bytes())?;
        let outcome = self.thread.join().ok().context("the view's guard failed")?;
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
        outcome
    }
}

/// No agent runs on without the thread that holds this, however that ends.
pub struct EndsTheCage(pub Arc<CageTree>);

impl Drop for EndsTheCage {
    fn drop(&mut self) {
        let _ = pidfd_send_signal(&self.0.process, Signal::KILL);
    }
}

fn lock(patrol: &Mutex<Patrol>) -> MutexGuard<'_, Patrol> {
    patrol.lock().unwrap_or_else(PoisonError::into_inner)
}

fn serve(stop: &OwnedFd, patrol: &Mutex<Patrol>) -> Result<()> {
    loop {
        let (events, patience) = {
            let patrol = lock(patrol);
            (patrol.events(), patrol.patience())
        };
        let patience = patience.map(Timespec::try_from).transpose()?;
        let mut sources = vec![PollFd::new(stop, PollFlags::IN)];
        sources.extend(
            events
                .as_ref()
                .map(|events| PollFd::new(events, PollFlags::IN)),
        );
        rustix::io::retry_on_intr(|| poll(&mut sources, patience.as_ref()))?;
        if !sources[0].revents().is_empty() {
            drop(sources);
            drop(events);
            lock(patrol).finish();
            return Ok(());
        }
        lock(patrol).attend()?;
        std::thread::sleep(REST);
    }
}
