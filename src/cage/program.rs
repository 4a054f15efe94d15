//! Shows a program in the cage, wherever its installer put it.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::base;
use crate::base::links::{self, Trace, is_within};
use crate::cage::mounts::{Access, Mount};
use crate::policy::Policy;

/// Folders that many programs share; a relative one is in the home.
const SHARED: [&str; 7] = [
    ".config",
    ".cache",
    ".local/share",
    "/tmp",
    "/var/tmp",
    "/dev/shm",
    "/proc",
];

/// Collects the mounts that make host programs reachable by their own paths.
pub struct Programs<'a> {
    home: &'a Path,
    /// The project, and whatever else the agent can write.
    writable: Vec<&'a Path>,
    mounts: Vec<Mount>,
}

impl<'a> Programs<'a> {
    pub fn new(home: &'a Path, writable: Vec<&'a Path>) -> Self {
        Self {
            home,
            writable,
            mounts: Vec::new(),
        }
    }

    pub fn under(home: &'a Path, policy: &'a Policy) -> Self {
        Self::new(home, policy.changeable().collect())
    }

    /// Shows the program that a shell would run for `name`, and its interpreter.
    pub fn show_command(&mut self, name: &OsStr) {
        let Some(real) = find(name).and_then(|path| self.show(&path)) else {
            return;
        };
        if let Some(interpreter) = interpreter(&real).and_then(|name| find(name.as_os_str())) {
            self.show(&interpreter);
        }
    }

    /// Shows a file or folder and the links that lead to it. Returns its real path. Never shows
    /// a folder that is too wide, such as one that holds the home or the project.
    pub fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = self.trace(path)?;
        // An npm package needs the packages that were installed with it.
        let packages = real
            .ancestors()
            .filter(|folder| folder.ends_with("node_modules"));
        let unit = packages.last().unwrap_or(&real);
        if self.is_too_wide(unit) {
            return None;
        }
        for (target, to) in links {
            if !self.is_shown(&target) {
                self.mounts.push(Mount::Symlink { target, to });
            }
        }
        if !self.is_shown(unit) {
            let (source, target) = (unit.to_owned(), unit.to_owned());
            self.mounts
                .retain(|mount| !mount.target().starts_with(unit));
            self.mounts.push(match self.is_in_home(unit) {
                true => Mount::Bind {
                    source,
                    target,
                    access: Access::ReadOnly,
                },
                false => Mount::System { source, target },
            });
        }
        Some(real)
    }

    /// The real path of something that exists, if the agent cannot have changed where it leads.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.trace(path).map(|(real, _)| real)
    }

    /// The real path and the symlinks on the way. None if the agent could have written any of them,
    /// since it could then choose what the next cage shows.
    fn trace(&self, path: &Path) -> Option<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
        (path.is_absolute() && path.exists()).then_some(())?;
        let Trace { end: real, links } = links::on_host(path);
        let is_agents = |path: &Path| self.writable.iter().any(|folder| is_within(path, folder));
        (!is_agents(&real) && !links.iter().any(|(link, _)| is_agents(link)))
            .then_some((real, links))
    }

    /// Whether this real folder holds a writable folder, or one that many programs share.
    pub fn is_too_wide(&self, folder: &Path) -> bool {
        let runtime = format!("/run/user/{}", rustix::process::getuid().as_raw());
        let holds = |path: &Path| is_within(path, folder);
        self.writable.iter().copied().any(holds)
            || holds(runtime.as_ref())
            || SHARED.iter().any(|name| holds(&self.home.join(name)))
    }

    /// Where the cage's `path` is, past the links that were copied into it, unless a host folder
    /// is shown there.
    pub fn free_place(&self, path: &Path) -> Option<PathBuf> {
        let past_link = |mount: &Mount| {
            let rest = path.strip_prefix(mount.target()).ok()?;
            let real = self.resolve(mount.target())?;
            Some(real.iter().chain(rest).collect::<PathBuf>())
        };
        let place = self.mounts.iter().find_map(past_link);
        Some(place.unwrap_or_else(|| path.to_owned())).filter(|place| !self.is_shown(place))
    }

    /// Whether every cage shows this real path.
    pub fn is_system(&self, path: &Path) -> bool {
        base::shows(path) && !self.is_in_home(path)
    }

    /// A home of `/` does not make the system the owner's.
    fn is_in_home(&self, path: &Path) -> bool {
        self.home.parent().is_some() && path.starts_with(self.home)
    }

    pub fn is_shown(&self, path: &Path) -> bool {
        self.is_system(path)
            || self
                .mounts
                .iter()
                .any(|mount| is_within(path, mount.target()))
    }

    pub fn into_mounts(self) -> Vec<Mount> {
        self.mounts
    }
}

/// Where a shell would find the command.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return std::path::absolute(name).ok().filter(|path| path.is_file());
    }
    let executable = |path: &PathBuf| {
        path.is_absolute()
            && path.is_file()
            && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(executable)
}

/// The program that a script's first line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = [0; 256];
    let length = std::fs::File::open(script).ok()?.read(&mut head).ok()?;
    let line = head[..length]
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let program = words.find(|word| !word.ends_with(b"/env") && !word.starts_with(b"-"))?;
    Some(OsStr::from_bytes(program).into())
}
