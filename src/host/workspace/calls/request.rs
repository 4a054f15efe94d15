//! What a call asks for, whichever of the kernel's many spellings it uses.

use libc::*;

use crate::sys::notify::Call;

/// The libc crate does not name this call on every architecture.
const FCHMODAT2: c_long = 452;
#[cfg(target_arch = "x86_64")]
const RENAMEAT: c_long = SYS_renameat;
#[cfg(target_arch = "aarch64")]
const RENAMEAT: c_long = 38;

/// The address of a path, and the descriptor of the folder from which a relative one starts.
#[derive(Clone, Copy)]
pub struct Named {
    pub folder: i32,
    pub address: u64,
}

/// A file that exists.
#[derive(Clone, Copy)]
pub enum Subject {
    /// With the `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH` flags.
    Path(Named, i32),
    Descriptor(i32),
}

pub enum New {
    Folder { mode: u32 },
    Node { mode: u32 },
    Link { to: u64 },
}

#[derive(Clone, Copy)]
pub enum TimeForm {
    #[cfg(target_arch = "x86_64")]
    Seconds,
    #[cfg(target_arch = "x86_64")]
    Microseconds,
    Nanoseconds,
}

pub enum Attribute {
    Mode(u32),
    Owner(u32, u32),
    Size(i64),
    Times(u64, TimeForm),
    Extended {
        name: u64,
        value: u64,
        size: usize,
        flags: u32,
    },
    NoExtended {
        name: u64,
    },
}

pub enum Request {
    Open {
        at: Named,
        flags: i32,
        mode: u32,
    },
    Access {
        subject: Subject,
        mode: u32,
    },
    Make {
        at: Named,
        new: New,
    },
    Remove {
        at: Named,
        folder: bool,
    },
    Rename {
        from: Named,
        to: Named,
        flags: u32,
    },
    Link {
        from: Subject,
        to: Named,
    },
    Set {
        subject: Subject,
        attribute: Attribute,
    },
    Bind {
        socket: i32,
        address: u64,
        length: usize,
    },
    Umask,
}

impl Request {
    /// Nothing for flags that the kernel refuses.
    #[rustfmt::skip]
    #[allow(non_upper_case_globals, reason = "the libc crate names the calls so")]
    pub fn of(call: &Call) -> Option<Self> {
        let [a, b, c, d, e, _] = call.arguments;
        let at = |folder: u64, address| Named { folder: folder as i32, address };
        let here = |address| Named { folder: AT_FDCWD, address };
        let only = |flags: u64, known: i32| Some(flags as i32).filter(|flags| flags & !known == 0);
        let with = |named, flags| Some(Subject::Path(named, only(flags, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)?));
        let (path, link) = (Subject::Path(here(a), 0), Subject::Path(here(a), AT_SYMLINK_NOFOLLOW));
        let descriptor = Subject::Descriptor(a as i32);
        let set = |subject, attribute| Self::Set { subject, attribute };
        let extended = Attribute::Extended { name: b, value: c, size: d as usize, flags: e as u32 };
        let no_extended = Attribute::NoExtended { name: b };
        Some(match call.number {
            SYS_openat => Self::Open { at: at(a, b), flags: c as i32, mode: d as u32 },
            SYS_faccessat => Self::Access { subject: with(at(a, b), 0)?, mode: c as u32 },
            SYS_faccessat2 => Self::Access { subject: with(at(a, b), d & !(AT_EACCESS as u64))?, mode: c as u32 },
            SYS_mkdirat => Self::Make { at: at(a, b), new: New::Folder { mode: c as u32 } },
            SYS_mknodat => Self::Make { at: at(a, b), new: New::Node { mode: c as u32 } },
            SYS_symlinkat => Self::Make { at: at(b, c), new: New::Link { to: a } },
            SYS_unlinkat => Self::Remove { at: at(a, b), folder: only(c, AT_REMOVEDIR)? != 0 },
            RENAMEAT => Self::Rename { from: at(a, b), to: at(c, d), flags: 0 },
            SYS_renameat2 => Self::Rename { from: at(a, b), to: at(c, d), flags: e as u32 },
            SYS_linkat => {
                let flags = only(e, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)?;
                let follow = if flags & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
                Self::Link { from: Subject::Path(at(a, b), follow | flags & AT_EMPTY_PATH), to: at(c, d) }
            }
            SYS_truncate => set(path, Attribute::Size(b as i64)),
            SYS_fchmod => set(descriptor, Attribute::Mode(b as u32)),
            SYS_fchmodat => set(with(at(a, b), 0)?, Attribute::Mode(c as u32)),
            FCHMODAT2 => set(with(at(a, b), d)?, Attribute::Mode(c as u32)),
            SYS_fchown => set(descriptor, Attribute::Owner(b as u32, c as u32)),
            SYS_fchownat => set(with(at(a, b), e)?, Attribute::Owner(c as u32, d as u32)),
            SYS_utimensat if b == 0 && d as i32 == 0 && a as i32 != AT_FDCWD => {
                set(descriptor, Attribute::Times(c, TimeForm::Nanoseconds))
            }
            SYS_utimensat => set(with(at(a, b), d)?, Attribute::Times(c, TimeForm::Nanoseconds)),
            SYS_setxattr => set(path, extended),
            SYS_lsetxattr => set(link, extended),
            SYS_fsetxattr => set(descriptor, extended),
            SYS_removexattr => set(path, no_extended),
            SYS_lremovexattr => set(link, no_extended),
            SYS_fremovexattr => set(descriptor, no_extended),
            SYS_bind => Self::Bind { socket: a as i32, address: b, length: c as u32 as usize },
            SYS_umask => Self::Umask,
            #[cfg(target_arch = "x86_64")]
            older => match older {
                SYS_open => Self::Open { at: here(a), flags: b as i32, mode: c as u32 },
                SYS_creat => Self::Open { at: here(a), flags: O_CREAT | O_WRONLY | O_TRUNC, mode: b as u32 },
                SYS_access => Self::Access { subject: path, mode: b as u32 },
                SYS_mkdir => Self::Make { at: here(a), new: New::Folder { mode: b as u32 } },
                SYS_mknod => Self::Make { at: here(a), new: New::Node { mode: b as u32 } },
                SYS_symlink => Self::Make { at: here(b), new: New::Link { to: a } },
                SYS_unlink => Self::Remove { at: here(a), folder: false },
                SYS_rmdir => Self::Remove { at: here(a), folder: true },
                SYS_rename => Self::Rename { from: here(a), to: here(b), flags: 0 },
                SYS_link => Self::Link { from: link, to: here(b) },
                SYS_chmod => set(path, Attribute::Mode(b as u32)),
                SYS_chown => set(path, Attribute::Owner(b as u32, c as u32)),
                SYS_lchown => set(link, Attribute::Owner(b as u32, c as u32)),
                SYS_utime => set(path, Attribute::Times(b, TimeForm::Seconds)),
                SYS_utimes => set(path, Attribute::Times(b, TimeForm::Microseconds)),
                SYS_futimesat if b == 0 => set(descriptor, Attribute::Times(c, TimeForm::Microseconds)),
                SYS_futimesat => set(with(at(a, b), 0)?, Attribute::Times(c, TimeForm::Microseconds)),
                _ => return None,
            },
            #[cfg(target_arch = "aarch64")]
            _ => return None,
        })
    }
}
