//! The thread that waits in a call: its memory, its folders and its descriptors.
//!
//! The agent can change any of these at any moment. So each is copied once, and both the judging and
//! the doing use the copy.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::Named;
use crate::base::handles::proc_name;

/// Most paths are shorter, and a shorter copy is quicker.
const FIRST_READ: usize = 256;

#[derive(Clone, Copy)]
pub struct Caller {
    /// Its id on the host.
    pub thread: u32,
}

impl Caller {
    /// Up to `length` bytes; fewer, if the caller's memory ends before.
    fn read(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = RemoteIoVec {
            base: address as usize,
            len: length,
        };
        let thread = nix::unistd::Pid::from_raw(self.thread.cast_signed());
        let read = process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &[remote]);
        bytes.truncate(read.map_err(|error| Errno::from_raw_os_error(error as i32))?);
        Ok(bytes)
    }

    pub fn bytes(self, address: u64, length: usize) -> Result<Vec<u8>> {
        Some(self.read(address, length)?)
            .filter(|bytes| bytes.len() == length)
            .ok_or(Errno::FAULT)
    }

    /// The C string at `address`.
    pub fn text(self, address: u64) -> Result<OsString> {
        for length in [FIRST_READ, libc::PATH_MAX as usize] {
            let mut bytes = self.read(address, length)?;
            if let Some(end) = memchr::memchr(0, &bytes) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes));
            } else if bytes.len() < length {
                return Err(Errno::FAULT);
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// The absolute path that an argument names, with its links and dots as they were given.
    pub fn path(self, named: Named) -> Result<PathBuf> {
        self.absolute(named.folder, self.text(named.address)?.into())
    }

    pub fn absolute(self, folder: i32, path: PathBuf) -> Result<PathBuf> {
        match path {
            _ if path.as_os_str().is_empty() => Err(Errno::NOENT),
            _ if path.is_absolute() => Ok(path),
            _ => Ok(self.name_of(folder)?.join(path)),
        }
    }

    /// The path in the cage of an open file, or of the current folder.
    pub fn name_of(self, descriptor: i32) -> Result<PathBuf> {
        match link(&self.entry(descriptor)) {
            Err(Errno::ACCESS) => Self::name_of_handle(&self.duplicate(descriptor)?),
            name => name,
        }
    }

    pub fn name_of_handle(handle: &OwnedFd) -> Result<PathBuf> {
        link(&proc_name(handle))
    }

    /// A handle on the inode behind a descriptor, which can neither read nor write.
    pub fn handle(self, descriptor: i32) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        match rustix::fs::open(self.entry(descriptor), flags, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // A process that is not dumpable closes its descriptors in /proc even to its own user.
            Err(Errno::ACCESS) => rustix::fs::open(
                proc_name(&self.duplicate(descriptor)?),
                flags,
                Mode::empty(),
            ),
            handle => handle,
        }
    }

    pub fn duplicate(self, descriptor: i32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.status("Tgid", 10)? as i32).ok_or(Errno::SRCH)?;
        let process = pidfd_open(process, PidfdFlags::empty())?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty())
    }

    pub fn umask(self) -> Result<u32> {
        Ok(self.status("Umask", 8)? as u32)
    }

    /// By its own account.
    pub fn is_called(self, name: &str) -> bool {
        std::fs::read(format!("/proc/{}/comm", self.thread))
            .is_ok_and(|own| own.trim_ascii_end() == name.as_bytes())
    }

    pub fn is_alive(self) -> bool {
        rustix::fs::stat(format!("/proc/{}/cwd", self.thread)).is_ok()
    }

    /// Whether a signal that it does not block waits for it.
    pub fn has_signal(self) -> bool {
        let set = |field| self.status(field, 16).unwrap_or(0);
        (set("SigPnd") | set("ShdPnd")) & !set("SigBlk") != 0
    }

    fn status(self, field: &str, radix: u32) -> Result<u64> {
        let status =
            std::fs::read(format!("/proc/{}/status", self.thread)).map_err(|_| Errno::SRCH)?;
        let status = String::from_utf8_lossy(&status);
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value
            .and_then(|value| u64::from_str_radix(value.trim(), radix).ok())
            .ok_or(Errno::SRCH)
    }

    fn entry(self, descriptor: i32) -> String {
        match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread),
        }
    }
}

/// Where a link in /proc leads. A pipe, a socket and a deleted file have no path.
fn link(name: &str) -> Result<PathBuf> {
    let to = rustix::fs::readlink(name, Vec::new())?.into_bytes();
    let is_deleted = || rustix::fs::stat(name).is_ok_and(|file| file.st_nlink == 0);
    match to.starts_with(b"/") && !(to.ends_with(b" (deleted)") && is_deleted()) {
        true => Ok(OsString::from_vec(to).into()),
        false => Err(Errno::NOENT),
    }
}
