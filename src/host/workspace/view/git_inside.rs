//! The settings of git in the cage: the owner's, less what is secret or cannot work there, and
//! those that keep masks out of commits.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, OFlags};

use super::repos::{self, Repos};
use super::survey::Survey;
use super::walk::open_plain;
use crate::base::git_config::{self as config, Entry};
use crate::base::text;
use crate::cage::mounts::Mount;
use crate::host::git::Repo;
use crate::host::git::settings::{self, Settings};
use crate::policy::secrets::git_config::scrub_entry;

const FOLDER: &str = "/run/blindado/git";

/// Sections about logins, signing and the host's own services.
const HOST_SECTIONS: &[&str] = &[
    "credential",
    "gpg",
    "sendemail",
    "imap",
    "maintenance",
    "trace2",
];
/// Keys that need a key, a file or a network of the host's.
const HOST_KEYS: &[&str] = &[
    "signingkey",
    "gpgsign",
    "forcesignannotated",
    "showsignature",
    "sshcommand",
    "askpass",
    "fsmonitor",
    "template",
    "templatedir",
    "excludesfile",
    "attributesfile",
    "proxy",
    "cookiefile",
    "sslcainfo",
    "sslcapath",
    "sslcert",
    "sslkey",
];
/// What a repository's own config may switch on, to no avail in the cage.
const SWITCHED_OFF: [(&str, &str); 4] = [
    ("commit", "gpgsign"),
    ("tag", "gpgsign"),
    ("push", "gpgsign"),
    ("core", "fsmonitor"),
];

#[derive(Default)]
pub struct GitInside {
    pub mounts: Vec<Mount>,
    /// Settings that outrank a repository's own.
    pub overrides: Vec<(String, String)>,
}

impl GitInside {
    /// Like the masks, the `uncommitted` files and folders are kept out of commits.
    pub fn new(home: &Path, survey: &Survey, repos: &Repos, uncommitted: &[PathBuf]) -> Self {
        let mut inside = Self::default();
        let mut global = portable(&repos.global);
        let [ignored, attributes] = [("excludesfile", "ignore"), ("attributesfile", "attributes")]
            .map(|(key, name)| {
                let contents = owners_list(home, &repos.global, key, name);
                global.extend(
                    (!contents.is_empty()).then(|| inside.list(key, name, contents.clone())),
                );
                contents
            });
        let hidden = survey
            .masked
            .keys()
            .chain(uncommitted)
            .chain(repos.scrubbed.keys());
        for (number, (git_dir, patterns)) in by_repository(survey, hidden).into_iter().enumerate() {
            let include = inside.keep_out(
                number,
                &git_dir,
                &patterns,
                ignored.clone(),
                attributes.clone(),
            );
            inside
                .overrides
                .extend(include.value.clone().map(|file| (include.name(), file)));
            // Libraries such as libgit2 read the global file, and not the environment.
            global.push(include);
            let repo = survey.repos.iter().find(|repo| repo.git_dir == git_dir);
            if let Some(repo) = repo.filter(|repo| has_own_filter(repo, repos)) {
                inside.outrank_filters(&repo.common_dir.join("info"), &patterns, survey);
            }
        }
        for (section, key) in SWITCHED_OFF {
            let is_set = repos.local.value(section, key).is_some();
            inside
                .overrides
                .extend(is_set.then(|| (format!("{section}.{key}"), "false".to_owned())));
        }
        // Only an index that is complete in itself can be judged.
        let partial = ["core.splitIndex", "index.sparse"];
        inside
            .overrides
            .extend(partial.map(|name| (name.to_owned(), "false".to_owned())));
        // A home that the policy shows has the real file, which is scrubbed where it is.
        if survey.root_of(&home.join(".gitconfig")).is_none() {
            inside.file(home.join(".gitconfig"), config::render(&global).into());
        }
        let system = Path::new("/etc/gitconfig");
        if let Ok(Some(shown)) = repos::scrubbed(system) {
            inside.file(system.to_owned(), shown.into());
        }
        inside
    }

    /// A filter that the project names, such as git-crypt, would encrypt the mask and stage that.
    /// Only `info/attributes` outranks the project's word, so the cage gets its own `info`.
    fn outrank_filters(&mut self, info: &Path, patterns: &[Vec<u8>], survey: &Survey) {
        let Ok(folder) = open_plain(CWD, info, OFlags::PATH | OFlags::DIRECTORY) else {
            return;
        };
        self.mounts.push(Mount::Scratch {
            target: info.to_owned(),
        });
        for name in ["attributes", "exclude", "sparse-checkout"] {
            let file = open_plain(&folder, Path::new(name), OFlags::NONBLOCK).ok();
            let file = file.filter(|_| !survey.is_masked(&info.join(name)));
            let mut contents = file
                .and_then(|file| config::read_open(file.into()).ok())
                .unwrap_or_default();
            if name == "attributes" {
                contents.extend(patterns.iter().flat_map(|pattern| filtered(pattern)));
            }
            self.file(info.join(name), contents);
        }
        self.mounts.push(Mount::Pin {
            target: info.to_owned(),
        });
    }

    /// Makes one repository ignore its masks. Ignoring does nothing for a tracked file, so a filter
    /// also has git read each mask as what its index already holds.
    fn keep_out(
        &mut self,
        number: usize,
        git_dir: &Path,
        patterns: &[Vec<u8>],
        mut ignored: Vec<u8>,
        mut attributes: Vec<u8>,
    ) -> Entry {
        for pattern in patterns {
            ignored.extend([b"\n", &pattern[..]].concat());
            attributes.extend(filtered(pattern));
        }
        ignored.push(b'\n');
        let filter = |key, value| Entry::new("filter", Some("blindado-mask"), key, value);
        let settings = [
            self.list("excludesfile", &format!("{number}.ignore"), ignored),
            self.list(
                "attributesfile",
                &format!("{number}.attributes"),
                attributes,
            ),
            filter("clean", "git cat-file blob :0:%f"),
            filter("smudge", "cat"),
            filter("required", "true"),
        ];
        let file = format!("{FOLDER}/{number}.config");
        self.file(file.clone().into(), config::render(&settings).into());
        let condition = format!("gitdir:{}", String::from_utf8_lossy(&pattern(git_dir)));
        Entry::new("includeif", Some(&condition), "path", &file)
    }

    fn list(&mut self, key: &str, name: &str, contents: Vec<u8>) -> Entry {
        let file = format!("{FOLDER}/{name}");
        self.file(file.clone().into(), contents);
        Entry::new("core", None, key, &file)
    }

    fn file(&mut self, target: PathBuf, contents: Vec<u8>) {
        self.mounts.push(Mount::File { target, contents });
    }
}

/// The owner's settings that hold no secret and work in the cage.
fn portable(global: &Settings) -> Vec<Entry> {
    let works = |entry: &&Entry| {
        !HOST_SECTIONS.contains(&entry.section.as_str())
            && (entry.section == "alias" || !HOST_KEYS.contains(&entry.key.as_str()))
    };
    // Upkeep would go on in the background, be killed with the cage, and leave its locks.
    let no_upkeep = [
        Entry::new("gc", None, "auto", "0"),
        Entry::new("maintenance", None, "auto", "false"),
    ];
    global
        .entries
        .iter()
        .filter(works)
        .filter_map(scrub_entry)
        .chain(no_upkeep)
        .collect()
}

/// Whether attributes that could apply to one of a repository's tracked secrets name a filter.
fn has_own_filter(repo: &Repo, repos: &Repos) -> bool {
    let above = repos
        .tracked_in(&repo.work_tree)
        .flat_map(|(file, _)| file.ancestors().skip(1));
    let folders: BTreeSet<_> = above
        .filter(|folder| folder.starts_with(&repo.work_tree))
        .collect();
    let own = folders
        .first()
        .map(|_| repo.common_dir.join("info/attributes"));
    let mut files = folders
        .iter()
        .map(|folder| folder.join(".gitattributes"))
        .chain(own);
    files.any(|file| {
        text::read_bytes(&file, 1 << 20)
            .is_ok_and(|lines| memchr::memmem::find(&lines, b"filter").is_some())
    })
}

/// The owner's global ignore or attributes file. One that a repository names is not read: it could
/// be any file of the host.
fn owners_list(home: &Path, settings: &Settings, key: &str, default: &str) -> Vec<u8> {
    let file = match settings.value("core", key) {
        Some(file) => settings::expand(file, home),
        None => settings::user_folder(home).join(default),
    };
    text::read_bytes(&file, 1 << 20).unwrap_or_default()
}

/// The patterns for the hidden paths of each git folder. A project may become a repository in the run.
fn by_repository<'a>(
    survey: &Survey,
    hidden: impl Iterator<Item = &'a PathBuf>,
) -> BTreeMap<PathBuf, Vec<Vec<u8>>> {
    let project = &survey.roots[0].path;
    let mut patterns = BTreeMap::<_, Vec<_>>::new();
    for path in hidden {
        let (top, git_dir) = match survey.repo_of(path) {
            Some(repo) => (&repo.work_tree, repo.git_dir.clone()),
            None => (project, project.join(".git")),
        };
        if let Ok(below) = path.strip_prefix(top) {
            patterns
                .entry(git_dir)
                .or_default()
                .push(pattern(&Path::new("/").join(below)));
        }
    }
    patterns
}

/// The lines of an attributes file that give a mask, or all in a masked folder, the filter.
fn filtered(pattern: &[u8]) -> Vec<u8> {
    let settings = b" filter=blindado-mask -text -ident !working-tree-encoding\n";
    [b"\n", pattern, settings, pattern, b"/**", settings].concat()
}

/// The git pattern that matches just this path.
fn pattern(path: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\r' | b'\n' => b"[[:space:]]".to_vec(),
        b'*' | b'?' | b'[' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    };
    path.as_os_str()
        .as_bytes()
        .iter()
        .flat_map(escaped)
        .collect()
}
