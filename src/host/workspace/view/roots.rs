//! Which host folders a cage shows: the project, its git folder, and what the policy adds.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Kind;
use super::survey::Root;
use crate::base::dirs::Dirs;
use crate::base::links::resolve;
use crate::base::text::printable_path;
use crate::cage::mounts::Access;
use crate::host::git::Repo;
use crate::policy::{Policy, Treatment};

/// The trees first, starting with the project.
pub fn choose(
    dirs: &Dirs,
    policy: &Policy,
    kind: Kind,
    warnings: &mut Vec<String>,
) -> Result<Vec<Root>> {
    let project = &policy.subject.project;
    let access = match kind {
        Kind::ReadOnly => Access::ReadOnly,
        Kind::Live => Access::Brokered,
        Kind::Staged => Access::ReadWrite,
    };
    let mut trees = vec![project.clone()];
    match Repo::at(project) {
        Ok(repo) => trees.extend(
            repo.map(|repo| repo.common_dir)
                .filter(|git| !git.starts_with(project)),
        ),
        Err(error) => warnings.push(format!(
            "git will not work in the cage: {error:#}; if that is right, run `git worktree repair` \
             or `git config core.worktree \"$PWD\"` here"
        )),
    }
    trees.iter().try_for_each(|tree| check(dirs, tree))?;
    let mut roots: Vec<_> = trees
        .into_iter()
        .map(|path| Root {
            path,
            access,
            is_tree: true,
        })
        .collect();

    let writable = policy.writable.iter().map(|path| (path, Access::ReadWrite));
    for (path, mut access) in
        writable.chain(policy.readable.iter().map(|path| (path, Access::ReadOnly)))
    {
        let is_shown =
            |root: &Root| root.path == *path || root.is_tree && path.starts_with(&root.path);
        if roots.iter().any(is_shown) || policy.allowed_secrets.contains(path) {
            continue;
        }
        ensure!(
            path.parent().is_some(),
            "the whole of / cannot be shown; name the folders that are needed"
        );
        match policy.treatment(path, path.is_dir()) {
            treatment if super::survey::cause(path, treatment).is_some() => {
                let name = printable_path(path);
                warnings.push(format!(
                    "{name} stays hidden: a rule denies reading it (see --allow-secret)"
                ));
                continue;
            }
            Treatment::ReadOnly => access = Access::ReadOnly,
            _ => {}
        }
        // A socket or a device holds nothing to undo.
        if access == Access::ReadWrite && (path.is_dir() || path.is_file()) {
            access = Access::Brokered;
        }
        // What lies in a writable folder is writable, as it is for `check`.
        let in_writable =
            |root: &Root| root.access != Access::ReadOnly && path.starts_with(&root.path);
        if access != Access::ReadOnly || !roots.iter().any(in_writable) {
            roots.push(Root {
                path: path.clone(),
                access,
                is_tree: false,
            });
        }
    }
    Ok(roots)
}

/// Refuses a project that would bring the home, the system or blindado's own files into the cage.
fn check(dirs: &Dirs, tree: &Path) -> Result<()> {
    let name = printable_path(tree);
    ensure!(
        !dirs.home.starts_with(tree),
        "{name} {} your home folder, and the agent would get all of it; start in a project's folder",
        if dirs.home == tree { "is" } else { "contains" }
    );
    let own = [
        (resolve(&dirs.state), "state"),
        (resolve(&dirs.config), "configuration"),
        ("/etc/blindado".into(), "configuration"),
    ];
    for (folder, what) in own {
        ensure!(
            !folder.starts_with(tree) && !tree.starts_with(&folder),
            "{name} overlaps blindado's {what} in {}, which an agent must not reach; start in another folder",
            printable_path(&folder)
        );
    }
    Ok(())
}
