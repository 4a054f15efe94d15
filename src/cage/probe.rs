//! Builds real cages, one layer at a time, to find what this machine lacks.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, bail};

use super::{Cage, CageSpec, Layer, Limits, Network, Report, User, base, landlock};
use crate::base::dirs::{self, Dirs};
use crate::cage::mounts::{Access, Mount};
use crate::sys::confine::landlock_abi;

const LAYERS: [Layer; 3] = [Layer::Landlock, Layer::Seccomp, Layer::Nftables];
const HOME: &str = "/home/probe";

pub struct Finding {
    pub layer: &'static str,
    pub result: Result<String>,
    /// What will not work, although a cage does.
    pub shortfall: Option<String>,
}

pub fn all(dirs: &Dirs) -> Vec<Finding> {
    let kernel = rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned();
    let basics = try_cage(None, Vec::new())
        .map(|()| format!("user, mount, pid, net, ipc and uts, on Linux {kernel}"));
    if basics.is_err() {
        return vec![Finding {
            layer: "namespaces",
            result: basics,
            shortfall: None,
        }];
    }
    let layer =
        |layer: Layer, detail: &str| try_cage(Some(layer), Vec::new()).map(|()| detail.to_owned());
    [
        ("namespaces", basics),
        ("landlock", layer(Layer::Landlock, &landlock_detail())),
        ("seccomp", layer(Layer::Seccomp, "the filter installs")),
        ("nftables", layer(Layer::Nftables, "the ruleset loads")),
        ("workspace", try_workspace(dirs)),
    ]
    .map(|(layer, result)| {
        let shortfall = match layer {
            "landlock" => landlock::shortfall(landlock_abi().unwrap_or(0)).map(Into::into),
            "workspace" => super::diagnosis::check_remounts()
                .err()
                .map(|error| error.to_string()),
            _ => None,
        };
        Finding {
            layer,
            result,
            shortfall,
        }
    })
    .into()
}

fn landlock_detail() -> String {
    let abi = landlock_abi().unwrap_or(0);
    let gaps = landlock::missing_features(abi).map(|feature| format!("\nlacks {feature}"));
    [format!("ABI {abi}")].into_iter().chain(gaps).collect()
}

fn try_workspace(dirs: &Dirs) -> Result<String> {
    dirs::create_private(&dirs.state)?;
    let elsewhere = (!super::upper::can_hold(&dirs.state))
        .then(super::upper::elsewhere)
        .transpose()?;
    let elsewhere = elsewhere.map(|(folder, _)| crate::base::erase::Transient(folder));
    let place = elsewhere.as_ref().map_or(&*dirs.state, |folder| &folder.0);
    let scratch = tempfile::tempdir_in(place)?;
    let (lower, store) = (scratch.path().join("lower"), scratch.path().join("store"));
    [&lower, &store.join("upper"), &store.join("work")]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let bind = Mount::Bind {
        source: lower.clone(),
        target: "/live".into(),
        access: Access::ReadWrite,
    };
    let result = try_cage(
        None,
        vec![
            bind,
            Mount::Overlay {
                lowers: vec![lower],
                store: store.clone(),
                target: "/staged".into(),
            },
        ],
    );
    crate::base::dirs::unlock_overlay_work(&store.join("work"));
    let place = place
        .parent()
        .filter(|_| elsewhere.is_some())
        .unwrap_or(place);
    result.map(|()| format!("binds and overlays work in {}", place.display()))
}

/// Runs `blindado --version` in a cage with only this layer, and these mounts beside the base.
fn try_cage(only: Option<Layer>, mounts: Vec<Mount>) -> Result<()> {
    let mut cage = Cage::spawn()?;
    let user = User::for_project(Path::new("/"))?;
    let spec = CageSpec {
        mounts: [base::mounts(&user, Path::new(HOME))?, mounts].concat(),
        user,
        network: Some(Network::default()),
        sockets: Vec::new(),
        waived: LAYERS
            .into_iter()
            .filter(|layer| Some(*layer) != only)
            .collect(),
        watch: super::Watch::Renames,
        limits: Limits::default(),
        on_terminal: [false; 3],
        command: vec![base::EXECUTABLE.into(), "--version".into()],
        env: Vec::new(),
        cwd: HOME.into(),
    };
    let null = |_| {
        Ok(File::options()
            .read(true)
            .write(true)
            .open("/dev/null")?
            .into())
    };
    let dialer = cage.build(spec, (0..3).map(null).collect::<Result<_>>()?)?;
    let _built = cage.built(dialer)?;
    cage.start();
    match cage.report()? {
        Report::Exited(0) => Ok(()),
        Report::NotStarted(_, why) => bail!("the cage was built, but nothing runs in it: {why}"),
        _ => bail!("the cage was built, but a program fails in it"),
    }
}
