//! What the rules say of files.

use std::path::{Path, PathBuf};

use super::glob;
use super::path::{NameList, Spelled};
use super::rule::{Files, Kinds, Rule, strictest};
use super::{Decision, Policy, State, Verdict};
use crate::base::links::{collapse, is_within};
use crate::base::text::shell_word;

/// The host's folders that every cage shows read-only, as they are.
pub const SYSTEM: &[&str] = &[
    "/usr",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/snap",
    "/nix/store",
    "/gnu/store",
    "/run/current-system",
    "/var/lib/dpkg",
    "/var/cache/fontconfig",
    "/sys/devices/system/cpu",
];
/// The readable folders that a cage builds for itself.
const REBUILT: &[&str] = &["/etc", "/proc"];
/// The writable folders and devices of which a cage has its own.
pub const TEMPORARY: &[&str] = &[
    "/tmp",
    "/var/tmp",
    "/dev/shm",
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/stdin",
    "/dev/stdout",
    "/dev/stderr",
    "/dev/fd",
];

#[derive(Clone, Debug, Default)]
pub struct Names {
    pub secret: Vec<NameList>,
    pub key: Vec<NameList>,
    pub public: Vec<NameList>,
    pub protected: Vec<NameList>,
    pub build: Vec<NameList>,
    /// A hash of the lists as they were written, which would be too long for the log.
    pub digest: String,
}

/// What is known of the content of a file with a key-like name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Unknown,
    Secret,
    Harmless,
}

impl Policy {
    pub(super) fn decide_file(
        &self,
        kind: Kinds,
        path: &Path,
        content: Content,
        state: &State,
    ) -> Decision {
        let path = collapse(&self.roots.project, path);
        let file = Spelled::new(&path, false, &self.roots);
        let resource = path.to_string_lossy().into_owned();
        let flag = |name: &str| format!("--{name} {}", shell_word(&resource));
        if let Some(rule) = self.file_rule(kind, &file, content, state) {
            let mut decision = rule.decision(resource.clone());
            if matches!(rule.files[..], [Files::Secret | Files::Key]) && !rule.permits() {
                decision.remediation.get_or_insert(flag("allow-secret"));
            }
            return decision;
        }
        let (doing, flag) = match kind {
            Kinds::READ => ("reading", flag("allow-read")),
            _ => ("changing", flag("allow-write")),
        };
        let reason = match self.in_project(&path) {
            true => format!("no rule permits {doing} it"),
            false => format!("it is outside the project, and no rule permits {doing} it"),
        };
        Decision::unmatched(resource, reason, Some(flag))
    }

    pub(super) fn file_rule(
        &self,
        kind: Kinds,
        file: &Spelled<'_>,
        content: Content,
        state: &State,
    ) -> Option<&Rule> {
        let matching = |kind| {
            self.rules_for(kind, state)
                .filter(|rule| self.covers_file(rule, file, content))
        };
        // What is hidden cannot be changed either.
        let hidden = matching(Kinds::READ).filter(|rule| {
            let by_name_alone = matches!(rule.files[..], [Files::Key]);
            rule.verdict == Verdict::Deny && rule.spec.unless_permitted.is_none() && !by_name_alone
        });
        strictest(hidden.filter(|_| kind != Kinds::READ).chain(matching(kind)))
    }

    pub(super) fn covers_file(&self, rule: &Rule, file: &Spelled<'_>, content: Content) -> bool {
        let is = |files| self.is(files, file, content);
        (rule.files.is_empty() || rule.files.iter().any(is)) && !rule.except_files.iter().any(is)
    }

    pub(super) fn is(&self, files: &Files, file: &Spelled<'_>, content: Content) -> bool {
        match files {
            Files::Matching(pattern) => {
                let as_in_project =
                    |path: PathBuf| pattern.matches(&Spelled::new(&path, file.is_dir, &self.roots));
                pattern.matches(file)
                    || file
                        .outside_worktree(&self.roots)
                        .is_some_and(as_in_project)
            }
            Files::Project => self.in_project(file.path),
            Files::System => self.is_system(file.path),
            Files::Temporary => self.is_temporary(file.path),
            Files::Secret => {
                let is_named = || self.is_guarded(&self.names.secret, file);
                content == Content::Secret || *file.is_secret.get_or_init(is_named)
            }
            Files::Key => {
                content == Content::Unknown
                    && self.is_named_key(file)
                    && !self.is_named(&self.names.public, file)
            }
            Files::Protected => {
                *(file.is_protected).get_or_init(|| self.is_named(&self.names.protected, file))
            }
            Files::Build => self.is_named(&self.names.build, file),
        }
    }

    /// Whether a rule of the owner's or of the project's hides a file, whatever the built-in ones say.
    pub fn is_hidden_by_choice(&self, path: &Path) -> bool {
        let (file, state) = (Spelled::new(path, false, &self.roots), State::default());
        let mut own = self
            .rules_for(Kinds::READ, &state)
            .filter(|rule| !rule.source.starts_with("built-in"));
        own.any(|rule| !rule.permits() && self.covers_file(rule, &file, Content::Harmless))
    }

    fn is_named(&self, lists: &[NameList], file: &Spelled<'_>) -> bool {
        lists.iter().any(|list| list.has(file, false))
    }

    /// Whether this absolute path is named like a key or a certificate, so that its content decides.
    pub fn has_key_name(&self, path: &Path) -> bool {
        self.is_named_key(&Spelled::new(path, false, &self.roots))
    }

    pub(super) fn is_named_key(&self, file: &Spelled<'_>) -> bool {
        *(file.is_key).get_or_init(|| self.is_guarded(&self.names.key, file))
    }

    /// The system's folders are shown as they are, so there only full paths count.
    fn is_guarded(&self, lists: &[NameList], file: &Spelled<'_>) -> bool {
        let named = |anchored_only| lists.iter().any(|list| list.has(file, anchored_only));
        named(false)
            && (!self.is_system(file.path) || named(true))
            && !self.allowed_secrets.iter().any(|path| path == file.path)
    }

    /// Whether a path that a command names, perhaps with wildcards, is that of a secret.
    pub fn names_secret(&self, path: &Path) -> bool {
        let is_secret = |path: &Path| {
            let file = Spelled::new(path, false, &self.roots);
            [Files::Secret, Files::Key]
                .iter()
                .any(|files| self.is(files, &file, Content::Unknown))
        };
        let name = glob::fold(&path.file_name().unwrap_or_default().to_string_lossy());
        // `*.json` or `c*` are not aimed at secrets, though they could meet one.
        let aimed = glob::is_wild(&name) && (name.starts_with('.') || name.starts_with("id_"));
        let mut plain = self.names.secret.iter().flat_map(NameList::plain_names);
        is_secret(path) || (aimed && plain.any(|secret| glob::matches(&name, secret)))
    }

    pub(super) fn in_project(&self, path: &Path) -> bool {
        is_within(path, &self.roots.project)
    }

    /// Whether the cage has a folder or device of its own at this path.
    pub fn is_temporary(&self, path: &Path) -> bool {
        self.is_under(TEMPORARY, path)
    }

    /// Whether the cage shows the host's own file at this path, unless a rule hides it.
    pub fn shows(&self, path: &Path) -> bool {
        let mut shown = self.readable.iter().chain(&self.writable);
        self.in_project(path)
            || self.is_system(path)
            || shown.any(|folder| path.starts_with(folder))
    }

    fn is_system(&self, path: &Path) -> bool {
        self.is_under(SYSTEM, path) || self.is_under(REBUILT, path)
    }

    /// A project or a home that lies in one of these folders is not part of it.
    fn is_under(&self, folders: &[&str], path: &Path) -> bool {
        let home = &self.roots.home;
        folders.iter().any(|folder| {
            is_within(path, folder)
                && !self.in_project(path)
                && !(is_within(path, home) && is_within(home, folder) && home != *folder)
        })
    }
}
