//! Changes to a file's mode, owner, size, times and extended attributes.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{
    self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::{Errno, Result};

use super::git::is_judged;
use super::locate::{Found, Place, descriptor_in};
use super::{Broker, Reply};
use crate::base::handles::proc_name;
use crate::host::workspace::calls::{Attribute, Caller, Subject, TimeForm};
use crate::host::workspace::view::{Care, open_plain};

/// The kernel's limit.
const VALUE_LIMIT: usize = 64 << 10;
/// For `chown`: leave this id as it is.
const SAME: u32 = u32::MAX;

/// An [`Attribute`], with all that it points to copied from the caller.
enum Setting {
    Mode(Mode),
    Owner(Option<Uid>, Option<Gid>),
    Size(u64),
    Times(Timestamps),
    Extended(OsString, Option<(Vec<u8>, XattrFlags)>),
}

impl Broker {
    /// Also gives a handle on the file, if the call names it by a descriptor.
    pub(super) fn locate_subject(
        &self,
        caller: Caller,
        subject: Subject,
    ) -> Result<(Found, Option<OwnedFd>)> {
        let descriptor = match subject {
            Subject::Descriptor(descriptor) => descriptor,
            Subject::Path(named, flags) => {
                let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
                let given = caller.text(named.address).map(PathBuf::from);
                let is_empty = given
                    .as_ref()
                    .is_ok_and(|given| given.as_os_str().is_empty());
                match given.and_then(|given| caller.absolute(named.folder, given)) {
                    _ if is_empty && flags & libc::AT_EMPTY_PATH != 0 => named.folder,
                    Err(error) => return Ok((Found::Outside(Err(error)), None)),
                    Ok(path) => match descriptor_in(&path).filter(|_| follow) {
                        Some(descriptor) => descriptor,
                        None => return Ok((self.locate_path(caller, &path, follow)?, None)),
                    },
                }
            }
        };
        let handle = caller.handle(descriptor)?;
        let found = match Caller::name_of_handle(&handle) {
            Ok(path) => self.locate_path(caller, &self.drafts.path_of(path), false)?,
            Err(error) => Found::Outside(Err(error)),
        };
        // The name may have been given to another file since this one was opened.
        let inode = fs::fstat(&handle)?.st_ino;
        match &found {
            Found::Inside(place) if place.seen.is_none_or(|seen| seen.inode != inode) => {
                Err(Errno::STALE)
            }
            _ => Ok((found, Some(handle))),
        }
    }

    pub(super) fn set(
        &mut self,
        caller: Caller,
        subject: Subject,
        attribute: &Attribute,
    ) -> Result<Reply> {
        // The agent may hold a descriptor into the twin, where the kernel would not refuse these two.
        let must_not_proceed = matches!(attribute, Attribute::Mode(_) | Attribute::Size(_));
        // What the agent leaves in a file that it is writing is noted when it closes the file.
        if let Subject::Descriptor(descriptor) = subject {
            let handle = caller.handle(descriptor)?;
            if self.recorder.is_only_writer(&fs::fstat(&handle)?) {
                let setting = self.setting(caller, attribute)?;
                return self
                    .identity
                    .act(|| setting.apply(&handle))
                    .map(|()| Reply::Done);
            }
        }
        let (place, setting) = match self.locate_subject(caller, subject)? {
            (Found::Inside(place), _) => (place, self.setting(caller, attribute)?),
            (Found::Outside(path), handle) if must_not_proceed => {
                let setting = self.setting(caller, attribute)?;
                let handle = match handle.filter(|_| matches!(setting, Setting::Mode(_))) {
                    Some(handle) => handle,
                    None => self
                        .identity
                        .act(|| self.cage.open(&path?, OFlags::PATH | OFlags::NOFOLLOW))?,
                };
                return self
                    .identity
                    .act(|| setting.apply(&handle))
                    .map(|()| Reply::Done);
            }
            (Found::Outside(_), _) => return Ok(Reply::Proceed),
        };
        self.set_inside(&place, &setting).map(|()| Reply::Done)
    }

    fn set_inside(&mut self, place: &Place, setting: &Setting) -> Result<()> {
        let kind = place
            .kind()
            .filter(|_| !self.drafts.is_deleted(&place.path))
            .ok_or(Errno::NOENT)?;
        if place.slash && !place.is_folder() {
            return Err(Errno::NOTDIR);
        }
        let role = self
            .copied_git_file(place)
            .map(|file| file.role)
            .filter(|role| kind.is_file() && !is_judged(*role));
        let is_guarded = match (role, setting) {
            (None, _) => self.care_of(place, kind)? == Care::Guarded,
            (Some(_), Setting::Size(_)) => return Err(Errno::ACCESS),
            // git renews the time of an object that it needs. An old time would give it to `git gc`.
            (Some(role), Setting::Times(times))
                if role.is_object() && times.last_modification.tv_nsec == fs::UTIME_NOW =>
            {
                false
            }
            (Some(_), _) => return Ok(()),
        };
        // Times and owners change nothing that the host would run.
        let is_slight = matches!(setting, Setting::Times(_) | Setting::Owner(..));
        let handle = |folder, name: &std::path::Path| {
            open_plain(folder, name, OFlags::PATH | OFlags::NOFOLLOW)
        };
        if is_guarded && (!is_slight || self.drafts.has(&place.path)) {
            self.draft_as_it_is(place)?;
            let (folder, name) = self.drafts.entry(&place.path).ok_or(Errno::NOENT)?;
            return self.identity.act(|| setting.apply(&handle(folder, &name)?));
        }
        if is_slight && self.recorder.is_owners_object(&place.path) {
            return self
                .identity
                .act(|| setting.apply(&handle(place.folder.as_fd(), place.name().as_ref())?));
        }
        let paths = match is_slight {
            true => {
                let mut paths = self.recorder.known_names(&place.path, place.links());
                paths.push(place.path.clone());
                paths
            }
            false => self.all_names(place)?,
        };
        let keeps_content = !matches!(setting, Setting::Size(_));
        self.change(&paths, keeps_content, || {
            setting.apply(&handle(place.folder.as_fd(), place.name().as_ref())?)
        })
    }

    fn setting(&self, caller: Caller, attribute: &Attribute) -> Result<Setting> {
        let name = |address| {
            let name = caller.text(address)?;
            // The other kinds take a capability.
            let is_open = [&b"user."[..], b"system.posix_acl_"]
                .iter()
                .any(|kind| name.as_bytes().starts_with(kind));
            if is_open { Ok(name) } else { Err(Errno::PERM) }
        };
        Ok(match *attribute {
            Attribute::Mode(mode) => Setting::Mode(Mode::from(mode & 0o7777)),
            Attribute::Size(size) => Setting::Size(size.try_into().map_err(|_| Errno::INVAL)?),
            Attribute::Owner(user, group) => {
                // The agent's own ids are the only ones that it can give.
                let (own, on_host) = (self.identity.inside, self.identity.ids());
                if ![SAME, own.0].contains(&user) || ![SAME, own.1].contains(&group) {
                    return Err(Errno::PERM);
                }
                Setting::Owner(
                    (user != SAME).then(|| Uid::from_raw(on_host.0)),
                    (group != SAME).then(|| Gid::from_raw(on_host.1)),
                )
            }
            Attribute::Times(address, form) => Setting::Times(times(caller, address, form)?),
            Attribute::Extended { size, .. } if size > VALUE_LIMIT => return Err(Errno::TOOBIG),
            Attribute::Extended {
                name: address,
                value,
                size,
                flags,
            } => {
                let value = (
                    caller.bytes(value, size)?,
                    XattrFlags::from_bits_retain(flags),
                );
                Setting::Extended(name(address)?, Some(value))
            }
            Attribute::NoExtended { name: address } => Setting::Extended(name(address)?, None),
        })
    }
}

impl Setting {
    /// A name in /proc leads to the handle's own inode, even if that is a link.
    fn apply(&self, handle: &OwnedFd) -> Result<()> {
        let name = proc_name(handle);
        match self {
            Self::Mode(_) if FileType::from_raw_mode(fs::fstat(handle)?.st_mode).is_symlink() => {
                Err(Errno::OPNOTSUPP)
            }
            Self::Mode(mode) => fs::chmod(name, *mode),
            Self::Owner(user, group) => fs::chownat(handle, "", *user, *group, AtFlags::EMPTY_PATH),
            Self::Size(size) => nix::unistd::truncate(&*name, *size as i64)
                .map_err(|error| Errno::from_raw_os_error(error as i32)),
            Self::Times(times) => fs::utimensat(CWD, name, times, AtFlags::empty()),
            Self::Extended(key, Some((value, flags))) => fs::setxattr(name, key, value, *flags),
            Self::Extended(key, None) => fs::removexattr(name, key),
        }
    }
}

/// The times of access and of change. A null pointer means now.
fn times(caller: Caller, address: u64, form: TimeForm) -> Result<Timestamps> {
    let numbers = |count: usize| -> Result<Vec<i64>> {
        let bytes = caller.bytes(address, count * 8)?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .map(|number| i64::from_ne_bytes(*number))
            .collect())
    };
    let all = match form {
        _ if address == 0 => vec![0, fs::UTIME_NOW, 0, fs::UTIME_NOW],
        TimeForm::Nanoseconds => numbers(4)?,
        #[cfg(target_arch = "x86_64")]
        TimeForm::Microseconds => numbers(4)?
            .into_iter()
            .zip([1, 1000, 1, 1000])
            .map(|(number, scale)| number.saturating_mul(scale))
            .collect(),
        #[cfg(target_arch = "x86_64")]
        TimeForm::Seconds => numbers(2)?
            .into_iter()
            .flat_map(|seconds| [seconds, 0])
            .collect(),
    };
    let time = |at: usize| Timespec {
        tv_sec: all[at],
        tv_nsec: all[at + 1],
    };
    Ok(Timestamps {
        last_access: time(0),
        last_modification: time(2),
    })
}
