//! What the rules say of files, to those who ask and to the kernel.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::glob::{self, Key, Keys};
use super::path::{NameList, Spelled, collapse};
use super::rule::{Files, Kinds, Rule, strictest};
use super::{Action, Decision, Policy, State, Treatment, Verdict};
use crate::text::{self, shell_word};

/// The folders that the cage shows read-only, or makes itself.
const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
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
    "/proc",
];
/// What is the cage's own, and writable.
const TEMPORARY: &[&str] = &[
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
const MAX_KEY_BYTES: u64 = 4 << 20;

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

/// Shortcuts for the questions that a walk asks of every entry.
#[derive(Clone, Debug, Default)]
pub struct Index {
    /// The keys of the patterns that can make a path special.
    special: Keys<1024>,
    /// Every path has to be matched in full.
    exhaustive: bool,
    /// The keys of the names of build output; none if some name has no key.
    build: Option<Keys<1024>>,
    writable: bool,
}

impl Policy {
    /// Whether the project is mounted writable.
    pub fn project_writable(&self) -> bool {
        self.index.writable
    }

    /// How the cage must treat the entry at this absolute path. Asked for every entry of a walk.
    /// What is said of a folder holds for all that is in it.
    pub fn treatment(&self, path: &Path, is_dir: bool) -> Treatment {
        if !self.index.exhaustive && self.lacks(path, &self.index.special) {
            return Treatment::Ordinary;
        }
        let file = Spelled::new(path, is_dir, &self.roots);
        let rule = |kind| self.file_rule(kind, &file, Content::Harmless, &State::default());
        let denies = |kind| match rule(kind) {
            Some(rule) => rule.verdict == Verdict::Deny,
            None => self.in_project(path) && !(is_dir && self.may_permit_in(kind, &file)),
        };
        // A policy that says nothing about reading would leave an empty project.
        if denies(Kinds::READ) && (rule(Kinds::READ).is_some() || self.has_permit(Kinds::READ)) {
            Treatment::Masked
        } else if self.is_named_key(&file) {
            Treatment::MaskedIfSecret
        } else if denies(Kinds::WRITE) && (self.index.writable || !self.in_project(path)) {
            Treatment::ReadOnly
        } else if self.is_protected(path, is_dir) {
            Treatment::Protected
        } else {
            Treatment::Ordinary
        }
    }

    /// Whether changing it needs a yes, whatever else its [`Treatment`] is: `.npmrc` can hold a
    /// token, and also names programs.
    pub fn is_protected(&self, path: &Path, is_dir: bool) -> bool {
        self.write_hold(path, is_dir, &State::default()).is_some()
    }

    pub(super) fn write_hold(&self, path: &Path, is_dir: bool, state: &State) -> Option<&Rule> {
        let file = Spelled::new(path, is_dir, &self.roots);
        self.rules_for(Kinds::WRITE, state)
            .filter(|rule| rule.verdict == Verdict::Hold)
            .find(|rule| self.covers_file(rule, &file, Content::Harmless))
    }

    /// Whether this absolute path is, or lies in, a build output or dependency folder.
    pub fn is_build_output(&self, path: &Path) -> bool {
        !(self.index.build.as_ref()).is_some_and(|keys| self.lacks(path, keys))
            && self.is(
                &Files::Build,
                &Spelled::new(path, false, &self.roots),
                Content::Unknown,
            )
    }

    /// The existing paths outside the project that rules name outright and that must be hidden or
    /// read-only wherever the cage shows a folder above them.
    pub fn restricted(&self) -> Vec<(PathBuf, Treatment)> {
        let state = State::default();
        let rules = self.rules_for(Kinds::FILES, &state);
        let named = (rules.filter(|rule| !rule.permits()))
            .flat_map(Rule::patterns)
            .chain(self.names.secret.iter().flat_map(|list| &list.patterns))
            .filter_map(|pattern| pattern.literal())
            .filter(|path| !self.in_project(path));
        let mut found: Vec<_> = named
            .filter_map(|path| {
                let is_dir = path.metadata().ok()?.is_dir();
                Some((path.canonicalize().ok()?, self.treatment(path, is_dir)))
            })
            .filter(|(_, how)| matches!(how, Treatment::Masked | Treatment::ReadOnly))
            .collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.dedup();
        found
    }

    /// As [`Policy::decide`], but a file is also judged by where its links lead, and one with a
    /// key-like name by what it holds.
    pub fn decide_on_disk(&self, action: &Action, state: &State) -> Decision {
        let (kind, path) = match action {
            Action::Read(path) => (Kinds::READ, path),
            Action::Write(path) => (Kinds::WRITE, path),
            _ => return self.decide(action, state),
        };
        let path = self.roots.project.join(path);
        let judge = |path: &Path| self.decide_file(kind, path, self.content_of(path), state);
        let (spelled, real) = (judge(&collapse(&path, &path)), judge(&real_path(&path)));
        // A link from outside into the project is not refused for having no rule of its own.
        if spelled.rule.is_some() && spelled.verdict >= real.verdict {
            spelled
        } else {
            real
        }
    }

    fn content_of(&self, path: &Path) -> Content {
        if !self.is_named_key(&Spelled::new(path, false, &self.roots)) {
            return Content::Unknown;
        }
        match text::read_bytes(path, MAX_KEY_BYTES) {
            Ok(bytes) if crate::secrets::holds_secret(&bytes) => Content::Secret,
            Ok(_) => Content::Harmless,
            Err(_) if path.is_dir() => Content::Harmless,
            Err(_) => Content::Unknown,
        }
    }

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

    fn file_rule(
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

    fn is(&self, files: &Files, file: &Spelled<'_>, content: Content) -> bool {
        match files {
            Files::Matching(pattern) => pattern.matches(file),
            Files::Project => self.in_project(file.path),
            Files::System => self.is_under(SYSTEM, file.path),
            Files::Temporary => self.is_temporary(file.path),
            Files::Secret => {
                content == Content::Secret || self.is_guarded(&self.names.secret, file)
            }
            Files::Key => {
                content == Content::Unknown
                    && self.is_named_key(file)
                    && !self.is_named(&self.names.public, file)
            }
            Files::Protected => self.is_named(&self.names.protected, file),
            Files::Build => self.is_named(&self.names.build, file),
        }
    }

    fn is_named(&self, lists: &[NameList], file: &Spelled<'_>) -> bool {
        lists.iter().any(|list| list.has(file, false))
    }

    fn is_named_key(&self, file: &Spelled<'_>) -> bool {
        self.is_guarded(&self.names.key, file)
    }

    /// The system's folders are shown as they are, so there only full paths count.
    fn is_guarded(&self, lists: &[NameList], file: &Spelled<'_>) -> bool {
        let named = |anchored_only| lists.iter().any(|list| list.has(file, anchored_only));
        named(false)
            && (!self.is_under(SYSTEM, file.path) || named(true))
            && !self.allowed_secrets.iter().any(|path| path == file.path)
    }

    /// Whether a path that a command names, perhaps with wildcards, is that of a secret.
    pub(super) fn names_secret(&self, path: &Path) -> bool {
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
        path.starts_with(&self.roots.project)
    }

    /// Whether the cage has a folder or device of its own at this path.
    pub fn is_temporary(&self, path: &Path) -> bool {
        self.is_under(TEMPORARY, path)
    }

    /// Whether the cage shows the host's own file at this path, unless a rule hides it.
    pub fn shows(&self, path: &Path) -> bool {
        let mut shown = self.readable.iter().chain(&self.writable);
        self.in_project(path)
            || self.is_under(SYSTEM, path)
            || shown.any(|folder| path.starts_with(folder))
    }

    /// A project or a home that lies in one of these folders is not part of it.
    fn is_under(&self, folders: &[&str], path: &Path) -> bool {
        let home = &self.roots.home;
        folders.iter().any(|folder| {
            path.starts_with(folder)
                && !self.in_project(path)
                && !(path.starts_with(home) && home.starts_with(folder) && home != *folder)
        })
    }

    fn has_permit(&self, kind: Kinds) -> bool {
        self.rules_for(kind, &State::default()).any(Rule::permits)
    }

    fn may_permit_in(&self, kind: Kinds, folder: &Spelled<'_>) -> bool {
        let reaches = |files: &Files| match files {
            Files::Matching(pattern) => pattern.reaches_into(folder),
            Files::System | Files::Temporary => false,
            _ => true,
        };
        self.rules_for(kind, &State::default())
            .filter(|rule| rule.verdict != Verdict::Deny && !rule.needs_permit)
            .any(|rule| rule.files.is_empty() || rule.files.iter().any(reaches))
    }

    /// Whether a path in the project certainly has none of these keys, below the project's root.
    fn lacks(&self, path: &Path, keys: &Keys<1024>) -> bool {
        let root = self.roots.project.as_os_str().as_bytes();
        let Some([b'/', below @ ..]) = path.as_os_str().as_bytes().strip_prefix(root) else {
            return false;
        };
        let lacks = |text: &[u8]| {
            (text.split(|&byte| byte == b'/'))
                .all(|segment| !Key::of_segment(segment).iter().any(|&key| keys.has(key)))
        };
        match below.is_ascii() {
            true => lacks(below),
            false => lacks(glob::fold(&String::from_utf8_lossy(below)).as_bytes()),
        }
    }

    pub(super) fn make_index(&self) -> Index {
        let state = State::default();
        let root = Spelled::new(&self.roots.project, true, &self.roots);
        let rule = |kind| self.file_rule(kind, &root, Content::Harmless, &state);
        let writable = match rule(Kinds::WRITE) {
            Some(rule) => rule.verdict != Verdict::Deny || !rule.except_files.is_empty(),
            None => self.may_permit_in(Kinds::WRITE, &root),
        };
        let plain = |kind| rule(kind).is_some_and(Rule::permits);
        let mut exhaustive = !plain(Kinds::READ) || (writable && !plain(Kinds::WRITE));
        let names = &self.names;
        let lists = [&names.secret, &names.key, &names.protected];
        let mut patterns: Vec<_> = (lists.into_iter().flatten())
            .flat_map(|list| &list.patterns)
            .collect();
        let rules = self.rules.iter();
        for rule in
            rules.filter(|r| r.applies(Kinds::READ, &state) || r.applies(Kinds::WRITE, &state))
        {
            exhaustive |= !rule.except_files.is_empty();
            if !rule.permits() {
                exhaustive |= rule.files.iter().any(|files| matches!(files, Files::Build));
                patterns.extend(rule.patterns());
            }
        }
        let special = keys_below(&root, patterns.into_iter());
        Index {
            exhaustive: exhaustive || special.is_none(),
            special: special.unwrap_or_default(),
            build: keys_below(&root, names.build.iter().flat_map(|list| &list.patterns)),
            writable,
        }
    }
}

/// The keys of which a path must have one, below `root`, to match any of the patterns.
fn keys_below<'a>(
    root: &Spelled<'_>,
    patterns: impl Iterator<Item = &'a super::path::Pattern>,
) -> Option<Keys<1024>> {
    let mut keys = Keys::default();
    for pattern in patterns.filter(|pattern| pattern.reaches_into(root)) {
        keys.insert(pattern.key_below(root)?);
    }
    Some(keys)
}

/// Where a path leads once its links are followed, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    // A link to a file that does not exist yet still says where a write would go.
    for _ in 0..40 {
        let Ok(target) = path.read_link() else { break };
        path = path.with_file_name(target);
    }
    let existing = path.ancestors().find_map(|above| {
        let rest = path.strip_prefix(above).ok()?;
        Some(collapse(&above.canonicalize().ok()?, rest))
    });
    existing.unwrap_or(path)
}
