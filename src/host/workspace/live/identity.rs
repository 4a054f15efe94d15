//! Acting with the agent's ids and umask, and with no right that it lacks.

use std::collections::HashMap;

use nix::unistd::{Gid, Uid, getegid, geteuid, setfsgid, setfsuid};
use rustix::fs::Mode;
use rustix::io::Result;
use rustix::process::{self, DumpableBehavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};

use crate::cage::User;
use crate::host::workspace::calls::Caller;

/// Keeps the cache from outliving the threads that it describes.
const MOST_UMASKS: usize = 64;

pub struct Identity {
    /// The ids that the agent sees as its own.
    pub inside: (u32, u32),
    /// Its ids on the host, if they are not the owner's.
    agent: Option<(Uid, Gid)>,
    owner: (Uid, Gid),
    capabilities: CapabilitySets,
    dumpable: DumpableBehavior,
    own_umask: Mode,
    umasks: HashMap<u32, Mode>,
    /// That of the call in hand, if it makes a file.
    umask: Mode,
}

impl Identity {
    /// Called on the thread that will act. Ids, groups and the umask become its own.
    pub fn assume(user: &User) -> anyhow::Result<Self> {
        crate::sys::process::unshare(UnshareFlags::FS)?;
        let own_umask = Mode::from(0o022);
        process::umask(own_umask);
        if user.dedicated.is_some() {
            thread::set_thread_groups(&[])?;
        }
        Ok(Self {
            inside: user.ids,
            agent: user
                .dedicated
                .map(|(user, group)| (user.into(), group.into())),
            owner: (geteuid(), getegid()),
            capabilities: thread::capabilities(None)?,
            dumpable: process::dumpable_behavior()?,
            own_umask,
            umasks: HashMap::new(),
            umask: own_umask,
        })
    }

    /// The ids that the agent's files have on the host.
    pub fn ids(&self) -> (u32, u32) {
        let (user, group) = self.agent.unwrap_or(self.owner);
        (user.as_raw(), group.as_raw())
    }

    pub fn umask(&self) -> Mode {
        self.umask
    }

    pub fn forget_umasks(&mut self) {
        self.umasks.clear();
    }

    /// Takes the caller's umask for the next acts.
    pub fn use_umask(&mut self, caller: Caller) -> Result<Mode> {
        if self.umasks.len() >= MOST_UMASKS {
            self.forget_umasks();
        }
        self.umask = match self.umasks.get(&caller.thread) {
            Some(umask) => *umask,
            None => Mode::from(caller.umask()?),
        };
        self.umasks.insert(caller.thread, self.umask);
        Ok(self.umask)
    }

    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.with_ids(|| {
            if self.capabilities.effective.is_empty() {
                return work();
            }
            let without = CapabilitySets {
                effective: CapabilitySet::empty(),
                ..self.capabilities
            };
            thread::set_capabilities(None, without)?;
            let outcome = work();
            thread::set_capabilities(None, self.capabilities)?;
            outcome
        })
    }

    /// As [`Self::act`], for work that drops the capabilities itself.
    pub fn with_ids<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let other_umask = self.umask != self.own_umask;
        if other_umask {
            process::umask(self.umask);
        }
        if let Some((user, group)) = self.agent {
            setfsgid(group);
            setfsuid(user);
        }
        let outcome = work();
        if other_umask {
            process::umask(self.own_umask);
        }
        if self.agent.is_some() {
            setfsuid(self.owner.0);
            setfsgid(self.owner.1);
            // A change of ids leaves the whole process undumpable, and so unable to start a cage.
            process::set_dumpable_behavior(self.dumpable)?;
        }
        outcome
    }
}
