//! Making and removing names: folders, links, pipes and sockets.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;

use super::drafts::Content;
use super::locate::{Found, Place};
use super::{Broker, Reply, errno};
use crate::base::handles;
use crate::base::handles::proc_name;
use crate::host::workspace::calls::{Caller, Named, New, Subject};
use crate::host::workspace::settle::databases;
use crate::host::workspace::view::{Care, open_plain};
use crate::sys::{lease, remount};

impl Broker {
    pub(super) fn make(&mut self, caller: Caller, at: Named, new: &New) -> Result<Reply> {
        let Some(place) = self.locate_entry(caller, at)? else {
            return Ok(Reply::Proceed);
        };
        if matches!(new, New::Folder { .. }) && self.drafts.revive_folder(&place.path) {
            return Ok(Reply::Done);
        }
        self.check_free(&place, matches!(new, New::Folder { .. }))?;
        let umask = self.identity.use_umask(caller)?;
        let (folder, name) = (&place.folder, place.name());
        match *new {
            New::Folder { mode } => self.make_folder(&place, Mode::from(mode & 0o7777)),
            New::Link { to } => {
                let to = caller.text(to)?;
                match self.care_of_link(&place, &to)? {
                    Care::Guarded => self.replace_with_draft(&place, Content::Link(to)),
                    _ => self.change(place.paths(), false, || fs::symlinkat(&to, folder, name)),
                }
            }
            New::Node { mode } => {
                let kind = match mode & libc::S_IFMT {
                    0 => FileType::RegularFile,
                    libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK => FileType::from_raw_mode(mode),
                    _ => return Err(Errno::PERM),
                };
                let mode = Mode::from(mode & 0o7777);
                match self.care_of(&place, kind)? {
                    Care::Guarded if kind.is_file() => {
                        self.replace_with_draft(&place, Content::Empty(mode - umask))
                    }
                    Care::Guarded => Err(Errno::PERM),
                    _ => self.change(place.paths(), false, || {
                        fs::mknodat(folder, name, kind, mode, 0)
                    }),
                }
            }
        }?;
        Ok(Reply::Done)
    }

    fn check_free(&self, place: &Place, for_folder: bool) -> Result<()> {
        match place.seen {
            Some(_) if for_folder || !self.drafts.is_deleted(&place.path) => Err(Errno::EXIST),
            None if place.slash && !for_folder => Err(Errno::NOENT),
            _ => Ok(()),
        }
    }

    pub(super) fn make_folder(&mut self, place: &Place, mode: Mode) -> Result<()> {
        self.care_of(place, FileType::Directory)?;
        self.change(place.paths(), false, || {
            fs::mkdirat(&place.folder, place.name(), mode)
        })
    }

    pub(super) fn care_of_link(&self, place: &Place, to: &OsStr) -> Result<Care> {
        Ok(match self.care_of(place, FileType::Symlink)? {
            Care::Ordinary if self.names.may_lead_to_settings(&place.path, to.as_ref()) => {
                Care::Guarded
            }
            care => care,
        })
    }

    pub(super) fn remove(&mut self, caller: Caller, at: Named, folder: bool) -> Result<Reply> {
        let Some(place) = self.locate_entry(caller, at)? else {
            return Ok(
                match folder && self.is_emptied_dependency_folder(caller, at) {
                    true => Reply::Done,
                    false => Reply::Proceed,
                },
            );
        };
        match (place.is_folder(), folder) {
            _ if place.seen.is_none() => Err(Errno::NOENT),
            // git finds the empty stand-in, and removes it before it restores the file.
            (false, false) if self.drafts.is_deleted(&place.path) => Ok(()),
            (true, true) => self.remove_folder(&place),
            (true, false) => Err(Errno::ISDIR),
            (false, _) if folder || place.slash => Err(Errno::NOTDIR),
            (false, _) => self.remove_file(caller, &place),
        }?;
        Ok(Reply::Done)
    }

    /// The cage's own `node_modules` is a mount, which has to stay. `rm -rf node_modules` must succeed all the same.
    fn is_emptied_dependency_folder(&self, caller: Caller, at: Named) -> bool {
        let Ok(super::locate::Found::Outside(Ok(path))) = self.locate(caller, at, false) else {
            return false;
        };
        self.names.is_cages_own(&path)
            && path
                .parent()
                .is_some_and(|above| !self.names.is_cages_own(above))
            && self.cage.is_empty_folder(&path)
    }

    pub(super) fn remove_file(&mut self, caller: Caller, place: &Place) -> Result<()> {
        self.check_movable(place)?;
        self.check_not_hosts_database(place)?;
        if self.remove_in_git(caller, place)? {
            return Ok(());
        }
        let is_cleanup = crate::host::workspace::view::runners::is_bytecode(&place.path)
            && !self.drafts.has(&place.path);
        if self.care_of(place, place.kind().ok_or(Errno::NOENT)?)? == Care::Guarded && !is_cleanup {
            return self.remove_guarded(caller, place);
        }
        // The other names of the file get a new ctime, which must not look like the owner's doing.
        let mut paths = self.recorder.known_names(&place.path, place.links());
        paths.insert(0, place.path.clone());
        self.change(&paths, true, || {
            fs::unlinkat(&place.folder, place.name(), AtFlags::empty())
        })
    }

    pub(super) fn remove_folder(&mut self, place: &Place) -> Result<()> {
        self.check_movable(place)?;
        self.care_of(place, FileType::Directory)?;
        let remove = || fs::unlinkat(&place.folder, place.name(), AtFlags::REMOVEDIR);
        match self.change(place.paths(), false, remove) {
            Err(Errno::NOTEMPTY) if self.holds_only_deleted(place)? => {
                self.drafts.doom_folder(&place.path);
                Ok(())
            }
            removed => removed,
        }
    }

    /// Whether the folder would be empty if the deletions that wait had been made.
    fn holds_only_deleted(&self, place: &Place) -> Result<bool> {
        let names = self.names_in(place)?;
        Ok(names
            .iter()
            .all(|name| self.drafts.is_gone(&place.path.join(name))))
    }

    pub(super) fn names_in(&self, place: &Place) -> Result<Vec<std::ffi::OsString>> {
        let folder = self
            .identity
            .act(|| open_plain(&place.folder, place.name().as_ref(), OFlags::DIRECTORY))?;
        handles::names(folder.as_fd()).map_err(|error| errno(&error))
    }

    /// A mask and the top of a mount stay where they are, as the kernel would have it.
    pub(super) fn check_movable(&self, place: &Place) -> Result<()> {
        let is_mask = place.covered
            && !self.drafts.has(&place.path)
            && self.names.scrubbed(&place.path).is_none();
        match is_mask || self.names.brokered_root(&place.path) == Some(&place.path) {
            true => Err(Errno::BUSY),
            false => Ok(()),
        }
    }

    /// A program of the host's would go on with a database that is gone, or with the wrong log.
    pub(super) fn check_not_hosts_database(&mut self, place: &Place) -> Result<()> {
        let (main, side) = databases::split(&place.path);
        let Some(seen) = place
            .seen
            .filter(|seen| !side.is_empty() || databases::has_pages(seen.size))
        else {
            return Ok(());
        };
        let is_plain = place.kind() == Some(FileType::RegularFile) && !place.covered;
        let is_hosts = is_plain
            && !self.recorder.is_being_written(seen.inode)
            && self
                .recorder
                .read(main)
                .is_ok_and(|file| databases::is_database(&file))
            && (self.recorder.read(&place.path))
                .is_ok_and(|file| lease::has_writer(file.as_fd()).unwrap_or(false));
        if is_hosts {
            self.refuse(
                &place.path,
                "a program of the owner's has this database open",
            );
        }
        if is_hosts { Err(Errno::BUSY) } else { Ok(()) }
    }

    pub(super) fn link(&mut self, caller: Caller, from: Subject, to: Named) -> Result<Reply> {
        let Some(target) = self.locate_entry(caller, to)? else {
            return Ok(Reply::Proceed);
        };
        let (source, handle) = self.locate_subject(caller, from)?;
        let source = match (source, handle) {
            (Found::Inside(source), _) => source,
            (Found::Outside(Err(Errno::NOENT)), Some(unnamed)) => {
                self.check_free(&target, false)?;
                return self.name_unnamed(&unnamed, &target).map(|()| Reply::Done);
            }
            (Found::Outside(path), _) => {
                return self
                    .cage
                    .open(&path?, OFlags::PATH | OFlags::NOFOLLOW)
                    .and(Err(Errno::XDEV));
            }
        };
        let kind = source
            .kind()
            .filter(|_| !self.drafts.is_deleted(&source.path))
            .ok_or(Errno::NOENT)?;
        // git and cp then rename or copy the file, which is how it is judged.
        if [&source, &target]
            .into_iter()
            .any(|place| self.copied_git_file(place).is_some())
        {
            return Err(Errno::XDEV);
        }
        self.check_free(&target, false)?;
        if source.is_folder() {
            return Err(Errno::PERM);
        }
        self.check_movable(&source).map_err(|_| Errno::XDEV)?;
        // A second name would be a way round the draft, so a guarded name gets a copy.
        if self.care_of(&source, kind) != Ok(Care::Ordinary)
            || self.care_at(&target, &source)? == Care::Guarded
        {
            return self.copy(&source, &target).map(|()| Reply::Done);
        }
        let mut paths = self.recorder.known_names(&source.path, source.links());
        paths.extend([source.path.clone(), target.path.clone()]);
        let link = || {
            fs::linkat(
                &source.folder,
                source.name(),
                &target.folder,
                target.name(),
                AtFlags::empty(),
            )
        };
        self.change(&paths, true, link).map(|()| Reply::Done)
    }

    /// Links a file that was opened with `O_TMPFILE`.
    fn name_unnamed(&mut self, file: &std::os::fd::OwnedFd, target: &Place) -> Result<()> {
        let name = proc_name(file);
        let status = fs::fstat(file)?;
        if !self.recorder.is_being_written(status.st_ino) || status.st_nlink != 0 {
            return Err(Errno::XDEV);
        }
        if self.care_of(target, FileType::RegularFile)? == Care::Guarded {
            let content = self
                .identity
                .act(|| fs::open(&name, OFlags::CLOEXEC, Mode::empty()))?;
            return self.replace_with_draft(target, Content::File(content.into()));
        }
        let link = || {
            fs::linkat(
                CWD,
                &name,
                &target.folder,
                target.name(),
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        self.change(target.paths(), false, link)
    }

    pub(super) fn bind(
        &mut self,
        caller: Caller,
        socket: i32,
        address: u64,
        length: usize,
    ) -> Result<Reply> {
        let given = caller
            .bytes(address, length.min(size_of::<libc::sockaddr_un>()))
            .unwrap_or_default();
        let family = (libc::AF_UNIX as u16).to_ne_bytes();
        let Some(name) = given
            .strip_prefix(&family)
            .and_then(|name| name.split(|byte| *byte == 0).next())
        else {
            return Ok(Reply::Proceed);
        };
        let name = Path::new(OsStr::from_bytes(name));
        let Ok(path) = caller.absolute(libc::AT_FDCWD, name.into()) else {
            return Ok(Reply::Proceed);
        };
        let Found::Inside(place) = self.locate_path(caller, &path, false)? else {
            return Ok(Reply::Proceed);
        };
        self.check_free(&place, false)
            .map_err(|_| Errno::ADDRINUSE)?;
        if self.care_of(&place, FileType::Socket)? != Care::Ordinary {
            return Err(Errno::ACCESS);
        }
        self.identity.use_umask(caller)?;
        // A socket reports the name that it was bound with. That name is kept if it has no link or
        // dots, and so leads to the same place in the twin.
        let is_plain =
            name.is_absolute() && name == place.path || name.is_relative() && path == place.path;
        let (name, start) = match is_plain {
            true => (
                name,
                place
                    .path
                    .ancestors()
                    .nth(name.iter().filter(|part| *part != ".").count()),
            ),
            false => (Path::new(place.name()), place.path.parent()),
        };
        let (start, socket) = (
            self.locator.twin_folder(start.unwrap_or(Path::new("/")))?,
            caller.duplicate(socket)?,
        );
        let address = SocketAddrUnix::new(name)?;
        self.prepare(place.paths(), false)?;
        let bound = self.identity.with_ids(|| {
            let namespaces = &self.cage.namespaces;
            remount::bind(
                namespaces,
                (self.locator.twin(), start.as_fd()),
                socket.as_fd(),
                &address,
            )
            .map_err(|error| errno(&error))
        });
        self.conclude(place.paths());
        bound.map(|()| Reply::Done)
    }
}
