//! The owner's development tools in the cage: programs read-only, settings without their
//! credentials, and caches of the cage's own.

pub mod caches;
mod catalogue;
mod config;
mod explain;
mod logins;
mod masks;
mod path;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::caches::Cache;
use self::catalogue::{Catalogue, Place, in_home};
pub use self::explain::explain;
use self::logins::Logins;
use self::path::Search;
use crate::cage::mounts::Mount;
use crate::cage::program::Programs;
use crate::policy::Policy;

pub struct Toolchains {
    home: PathBuf,
    catalogue: Catalogue,
    logins: Logins,
    /// The folders of the project's Python packages.
    packages: Vec<PathBuf>,
}

impl Toolchains {
    pub fn find(home: &Path) -> Result<Self> {
        Ok(Self {
            home: home.to_owned(),
            catalogue: Catalogue::load()?,
            logins: Logins::default(),
            packages: Vec::new(),
        })
    }

    pub fn with_manifests(self, manifests: &[PathBuf]) -> Self {
        let pythons = manifests
            .iter()
            .filter(|path| !path.ends_with("package.json"))
            .take(500);
        Self {
            packages: pythons
                .filter_map(|path| Some(path.parent()?.to_owned()))
                .collect(),
            ..self
        }
    }

    /// Has the tools present these placeholders, each to its origin.
    pub fn with_logins(self, placeholders: Vec<(String, String)>) -> Self {
        let logins = Logins(placeholders);
        Self { logins, ..self }
    }

    /// Shows the tools through `programs`, and the installation that `command` is part of. Returns
    /// their settings and masks, which are mounted after.
    pub fn show(
        &self,
        programs: &mut Programs<'_>,
        policy: &Policy,
        command: Option<&OsStr>,
    ) -> Vec<Mount> {
        let shown = self.catalogue.places(&self.home, |tool| &tool.show);
        let mut search = Search::new(&self.catalogue, programs);
        shown.iter().for_each(|place| search.whole(&place.on_host));
        let project = &policy.subject.project;
        for folder in self.packages.iter().chain([project]) {
            [".venv", "venv"]
                .iter()
                .for_each(|name| search.interpreter_of(&folder.join(name)));
        }
        let found = search.finish(command);

        let mut mounts = Vec::new();
        for Place { on_host, in_cage } in shown {
            // Where the owner has moved it, a link leads there.
            if let Some(to) = programs
                .resolve(&on_host)
                .filter(|real| programs.is_shown(real))
                && let Some(target) = programs.free_place(&in_cage)
            {
                mounts.push(Mount::Symlink { target, to });
            }
        }
        let in_each = |names: &[String]| -> Vec<PathBuf> {
            let roots = found.installations.iter();
            roots
                .flat_map(|root| names.iter().map(|name| root.join(name)))
                .collect()
        };
        let settings = self.catalogue.places(&self.home, |tool| &tool.config);
        let inside = in_each(&self.catalogue.inside)
            .into_iter()
            .map(|path| Place {
                on_host: path.clone(),
                in_cage: path,
            });
        for place in settings.into_iter().chain(inside) {
            mounts.extend(config::without_credentials(&place, programs, &self.logins));
        }
        for (path, text) in self.catalogue.tools.iter().flat_map(|tool| &tool.files) {
            let target = programs.free_place(&in_home(&self.home, path));
            let owners = mounts
                .iter_mut()
                .find(|mount| Some(mount.target()) == target.as_deref());
            match (owners, target) {
                (Some(Mount::File { contents, .. }), _) => {
                    contents.extend(format!("\n{text}").bytes())
                }
                (_, target) => mounts.extend(target.map(|target| Mount::File {
                    target,
                    contents: text.clone().into(),
                })),
            }
        }
        let hidden = self.catalogue.places(&self.home, |tool| &tool.hidden);
        let hidden = (hidden.into_iter().map(|place| place.on_host))
            .chain(in_each(&self.catalogue.hidden_inside))
            .chain(masks::secrets_in(&found.folders, policy));
        mounts.extend(masks::over(hidden, programs));
        mounts
    }

    pub fn env(&self) -> Vec<(String, String)> {
        let passed = |name: &String| {
            let mut value = config::without_user(&std::env::var(name).ok()?);
            // npm has its login in its settings.
            if !name.to_lowercase().starts_with("npm") {
                value = self.logins.in_addresses(value);
            }
            Some((name.clone(), value))
        };
        let set = self
            .catalogue
            .tools
            .iter()
            .flat_map(|tool| tool.set.clone());
        set.chain(self.catalogue.pass.iter().filter_map(passed))
            .collect()
    }

    /// Ask after all programs are shown.
    pub fn caches(&self, programs: &Programs<'_>, policy: &Policy) -> Vec<Cache> {
        let granted =
            || (policy.readable.iter().chain(&policy.writable)).chain([&policy.subject.project]);
        let cache = |Place { on_host, in_cage }| {
            // In a folder that is shown read-only, a cache needs its mount point to exist.
            let target = programs.free_place(&in_cage).or_else(|| {
                let real = programs.resolve(&in_cage)?;
                (real.is_dir() && programs.is_shown(&real)).then_some(real)
            })?;
            // Such as a dependency under review, which needs its own place there.
            if granted().any(|path| path.starts_with(&target)) {
                return None;
            }
            let name = in_cage.strip_prefix(&self.home).ok()?.to_string_lossy();
            let owners = programs.resolve(&on_host);
            Some(Cache {
                name: name.trim_start_matches('.').replace('/', "_"),
                owners: owners
                    .filter(|real| caches::can_lie_under(real) && !programs.is_too_wide(real)),
                target,
            })
        };
        let places = self.catalogue.places(&self.home, |tool| &tool.caches);
        places.into_iter().filter_map(cache).collect()
    }
}
