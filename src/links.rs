//! Where a path leads, one link at a time.

use std::path::{Path, PathBuf};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

pub struct Trace {
    /// Free of links, and need not exist.
    pub end: PathBuf,
    /// Each link on the way, with what it says.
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
    trace(&path, |step| step.read_link().ok()).unwrap_or(Trace {
        end: path,
        links: Vec::new(),
    })
}

/// The canonical form of a path whose end need not exist, and may be a dangling link.
pub fn resolve(path: &Path) -> PathBuf {
    on_host(path).end
}
