//! Where a path leads: by its spelling alone, or one link at a time.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

/// The kernel's limit on the links in one path.
const MOST_LINKS: usize = 40;

pub struct Trace {
    /// Free of links, and need not exist.
    pub end: PathBuf,
    /// Each link on the way, with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Follows an absolute path through the tree that `read_link` describes. None for a loop.
pub fn trace(path: &Path, mut read_link: impl FnMut(&Path) -> Option<PathBuf>) -> Option<Trace> {
    let parts = |path: &Path| Vec::from_iter(path.iter().rev().map(ToOwned::to_owned));
    let (mut end, mut left, mut links) = (PathBuf::new(), parts(path), Vec::new());
    while let Some(part) = left.pop() {
        if part == ".." {
            end.pop();
        } else if part != "." {
            end.push(part);
            if let Some(to) = read_link(&end) {
                (links.len() < MOST_LINKS).then_some(())?;
                left.extend(parts(&to));
                links.push((end.clone(), to));
                end.pop();
            }
        }
    }
    Some(Trace { end, links })
}

/// Follows a path of the host. A loop ends where it starts.
pub fn on_host(path: &Path) -> Trace {
    let path = std::path::absolute(path).unwrap_or_default();
    let traced = match open_without_links(&path) {
        Ok(()) | Err(Errno::NOENT) => None,
        Err(_) => trace(&path, |step| step.read_link().ok()),
    };
    traced.unwrap_or(Trace {
        end: path,
        links: Vec::new(),
    })
}

/// As `Path::canonicalize`, but a path without links takes one system call, not one for each name.
pub fn canonical(path: &Path) -> std::io::Result<PathBuf> {
    match open_without_links(path) {
        Ok(()) => Ok(path.to_owned()),
        Err(Errno::NOENT) => Err(Errno::NOENT.into()),
        Err(_) => path.canonicalize(),
    }
}

/// Succeeds if the path is canonical. ENOENT means that the part of it that exists has no link.
fn open_without_links(path: &Path) -> Result<(), Errno> {
    is_plain(path).then_some(()).ok_or(Errno::INVAL)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(drop)
}

/// `path` made absolute from `base`, with `.` and `..` collapsed. It reads no link.
pub fn collapse(base: &Path, path: &Path) -> PathBuf {
    let joined = base.join(path);
    if is_plain(&joined) {
        return joined;
    }
    let mut collapsed = PathBuf::from("/");
    for part in joined.components() {
        match part {
            Component::Normal(name) => collapsed.push(name),
            Component::ParentDir => drop(collapsed.pop()),
            _ => {}
        }
    }
    collapsed
}

/// Whether a path is absolute, with no `.` or `..`, and no doubled or final slash.
pub fn is_plain(path: &Path) -> bool {
    let names = path.as_os_str().as_bytes().strip_prefix(b"/");
    names.is_some_and(|names| {
        (names.split(|&byte| byte == b'/')).all(|name| !matches!(name, b"" | b"." | b".."))
    })
}

/// As `Path::starts_with`, but faster: it mostly compares bytes, and does not parse the paths.
pub fn is_within(path: &Path, folder: impl AsRef<Path>) -> bool {
    let folder = folder.as_ref();
    let (ours, theirs) = (path.as_os_str().as_bytes(), folder.as_os_str().as_bytes());
    let common = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
    // Only slashes and dots can be spelled in two ways.
    let is_name = |rest: &[u8]| !matches!(rest, [] | [b'/', ..] | [b'.'] | [b'.', b'/', ..]);
    match (&ours[common..], &theirs[common..]) {
        ([] | [b'/', ..], []) => true,
        (ours, theirs) if is_name(theirs) && (ours.is_empty() || is_name(ours)) => false,
        _ => path.starts_with(folder),
    }
}

/// The canonical form of a path whose end need not exist, and may be a dangling link.
pub fn resolve(path: &Path) -> PathBuf {
    on_host(path).end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn paths() -> impl Strategy<Value = String> {
        let pieces = prop::sample::select(&["/", "/", ".", "a", "b"][..]);
        prop::collection::vec(pieces, 0..9).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn is_within_agrees_with_the_standard_library(path in paths(), folder in paths()) {
            let path = Path::new(&path);
            prop_assert_eq!(is_within(path, &folder), path.starts_with(&folder));
        }
    }

    #[test]
    fn the_shortcut_changes_no_trace() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("real")).unwrap();
        std::fs::write(root.join("real/file"), "").unwrap();
        for (link, to) in [("link", "real"), ("real/dangling", "../gone")] {
            std::os::unix::fs::symlink(to, root.join(link)).unwrap();
        }
        for name in [
            "real/file",
            "real/file/below",
            "real/gone/below",
            "real/dangling",
            "real/dangling/below",
            "gone/../link",
            "link",
            "link/gone",
            "real/",
        ] {
            let path = root.join(name);
            let (quick, slow) = (on_host(&path), trace(&path, |step| step.read_link().ok()));
            let slow = slow.unwrap();
            assert_eq!(quick.end.as_os_str(), slow.end.as_os_str());
            assert_eq!(quick.links, slow.links, "{name}");
            let errno = |error: std::io::Error| error.raw_os_error();
            assert_eq!(
                canonical(&path).map_err(errno),
                path.canonicalize().map_err(errno)
            );
        }
    }
}
