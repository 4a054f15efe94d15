//! A folder that the owner shows to a cage which is already running.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::plan::Planner;
use super::survey::{Root, cause};
use super::{CageTree, Guard, Kind, View, examine};
use crate::base::dirs::Dirs;
use crate::base::text::printable_path;
use crate::base::token;
use crate::cage::User;
use crate::cage::mounts::{Access, Mount};
use crate::host::gate::Gate;
use crate::policy::Policy;
use crate::sys::remount;

/// Mounts `path` read-only with its secrets masked. The guard keeps them masked, until it is finished.
pub fn show(
    dirs: &Dirs,
    policy: &Arc<Policy>,
    path: &Path,
    cage: &Arc<CageTree>,
    user: &User,
    gate: &Arc<Gate>,
) -> Result<Guard> {
    let name = printable_path(path);
    ensure!(
        user.overlay_work.is_none(),
        "under --dedicated-user, {name} can be shown only at the start"
    );
    ensure!(
        !policy
            .changeable()
            .chain([&*dirs.home, &dirs.state])
            .any(|own| own.starts_with(path)),
        "{name} holds the project or your home; name a folder beside them"
    );
    ensure!(
        cause(path, policy.treatment(path, path.is_dir())).is_none(),
        "a rule denies reading {name}"
    );
    let roots = vec![Root {
        path: path.into(),
        access: Access::ReadOnly,
        is_tree: false,
    }];
    let (survey, repos) = examine(dirs, policy, roots, Kind::ReadOnly, false)?;
    let dir = gate
        .run()
        .view_folder()
        .join(format!("added-{}", token::random(4)));
    let planner = Planner {
        policy,
        survey: &survey,
        repos: &repos,
        kind: Kind::ReadOnly,
        apart: None,
        dir: dir.clone(),
        is_dry: false,
    };
    let plan = planner.plan()?;
    let masks = plan.mounts.iter().filter_map(|mount| match mount {
        Mount::Bind { source, target, .. } if source != target => Some((&**source, &**target)),
        _ => None,
    });
    let id_map = user.id_map_for(path)?;
    remount::add(&cage.namespaces, path, masks.collect(), id_map.as_ref())
        .with_context(|| format!("cannot mount {name} in the cage"))?;
    let view = View {
        kind: Kind::ReadOnly,
        trees: Vec::new(),
        masked: Vec::new(),
        protected: Vec::new(),
        mounts: Vec::new(),
        git_config: Vec::new(),
        warnings: Vec::new(),
        known: Vec::new(),
        apart: None,
        git_files: Vec::new(),
        dir,
        covers: plan.covers,
        survey: Arc::new(survey),
        scrubbed: Vec::new(),
    };
    gate.learn_secrets(&view.secrets());
    Guard::start(
        &view,
        cage.clone(),
        view.names(dirs, policy.clone()),
        gate.clone(),
    )
}
