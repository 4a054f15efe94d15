//! Where a link that the agent made leads, worked out without following it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Facts, When};
use crate::base::links;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::Change;
use crate::policy::Treatment;

pub fn reason(changes: &[Change], link: &Path, facts: &Facts) -> Option<&'static str> {
    let after = |path: &Path| facts.node(changes, path, When::After);
    // Other changes on its way may be held, and leave what was there before.
    let mixed = |path: &Path| {
        facts
            .node(changes, path, When::Before)
            .filter(|_| path != link)
            .or_else(|| after(path))
    };
    let project = &facts.start.project;
    let (Some(target), Some(other)) = (
        resolve(link, project, |path| after(path)?.link()),
        resolve(link, project, |path| mixed(path)?.link()),
    ) else {
        return Some("is a link that points out of the project");
    };
    if after(link)
        .as_ref()
        .and_then(Node::link)
        .is_some_and(|to| doubles_back(&to))
    {
        return Some("is a link that could come to point out of the project");
    }
    let is_secret = |path: &Path| {
        facts.is_masked(path) || facts.policy.treatment(path, false) == Treatment::Masked
    };
    if is_secret(&target) || is_secret(&other) {
        return Some("is a link to a secret file");
    }
    if [&target, &other].iter().any(|path| {
        path.iter()
            .skip(project.iter().count())
            .any(|part| part == ".git")
    }) {
        return Some("is a link into a git folder");
    }
    // Protected names are matched as they are spelled, and `.config -> x` gives `x/*` another.
    let is_hidden = link
        .file_name()
        .is_some_and(|name| name.as_bytes().starts_with(b"."));
    let stands_for_folder = !after(&target).is_some_and(|node| node.is_file());
    (facts.policy.is_protected(link, true) || is_hidden && stands_for_folder)
        .then_some("is a link in the place of a settings folder")
}

/// Whether a link that said `to` could lead out of the project.
pub fn would_leave(
    link: &Path,
    to: &Path,
    project: &Path,
    read_link: impl Fn(&Path) -> Option<PathBuf>,
) -> bool {
    let read_link = |path: &Path| match path == link {
        true => Some(to.to_owned()),
        false => read_link(path),
    };
    doubles_back(to) || resolve(link, project, read_link).is_none()
}

/// The path that `link` ends at, unless its way leaves the project. A loop ends where it starts.
fn resolve(
    link: &Path,
    project: &Path,
    read_link: impl Fn(&Path) -> Option<PathBuf>,
) -> Option<PathBuf> {
    let mut leaves = false;
    let way = links::trace(link, |step| {
        leaves |= !step.starts_with(project) && !project.starts_with(step);
        read_link(step)
    });
    let end = way.map_or_else(|| link.to_owned(), |way| way.end);
    (!leaves && end.starts_with(project)).then_some(end)
}

/// Whether a link goes down and then up, as `a/../b` does. Where that leads changes when a later
/// run makes `a` a link.
fn doubles_back(to: &Path) -> bool {
    let mut down = to.iter().skip_while(|part| *part == ".." || *part == ".");
    down.any(|part| part == "..")
}
