//! The file rules in the terms of the cage: what it shows, hides, and makes read-only.

use std::path::Path;

use anyhow::{Result, ensure};

use super::build::Disk;
use super::files::{Content, TEMPORARY};
use super::path::Spelled;
use super::rule::{Files, Kinds, Rule};
use super::{Policy, State, Treatment, Verdict};
use crate::base::text::printable_path;

impl Policy {
    /// Whether the project is mounted writable.
    pub fn project_writable(&self) -> bool {
        self.index().writable
    }

    /// Whether a policy file has taken the profile's place.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// How the cage must treat the entry at this absolute path. Asked for every entry of a walk.
    /// What is said of a folder holds for all that is in it.
    pub fn treatment(&self, path: &Path, is_dir: bool) -> Treatment {
        if self.index().is_surely_ordinary(path) {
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
        } else if denies(Kinds::WRITE) && (self.index().writable || !self.in_project(path)) {
            Treatment::ReadOnly
        } else if self.needs_a_yes(&file) {
            Treatment::Protected
        } else {
            Treatment::Ordinary
        }
    }

    /// Whether changing it needs a yes, whatever else its [`Treatment`] is: `.npmrc` can hold a
    /// token, and also names programs.
    pub fn is_protected(&self, path: &Path, is_dir: bool) -> bool {
        self.needs_a_yes(&Spelled::new(path, is_dir, &self.roots))
    }

    fn needs_a_yes(&self, file: &Spelled<'_>) -> bool {
        let state = State::default();
        let denied = || {
            let rule = self.file_rule(Kinds::WRITE, file, Content::Harmless, &state);
            rule.map_or(self.in_project(file.path), |rule| {
                rule.verdict == Verdict::Deny
            })
        };
        // A file with a key-like name is never treated as `ReadOnly`, so a denied change is held.
        self.write_hold(file, &state).is_some()
            || (self.index().writable && self.is_named_key(file) && denied())
    }

    pub(super) fn write_hold(&self, file: &Spelled<'_>, state: &State) -> Option<&Rule> {
        self.rules_for(Kinds::WRITE, state)
            .filter(|rule| rule.verdict == Verdict::Hold)
            .find(|rule| self.covers_file(rule, file, Content::Harmless))
    }

    /// Whether this absolute path is, or lies in, a build output or dependency folder.
    pub fn is_build_output(&self, path: &Path) -> bool {
        self.index().may_be_build_output(path)
            && self.is(
                &Files::Build,
                &Spelled::new(path, false, &self.roots),
                Content::Unknown,
            )
    }

    /// The paths outside the project that a secret's name, or a trusted hold or denial, names without
    /// wildcards.
    pub fn restricted_candidates(&self) -> impl Iterator<Item = &Path> {
        let state = State::default();
        let rules = self.rules_for(Kinds::FILES, &state);
        // A stranger who could hide /bin/sh could switch off the hook.
        (rules.filter(|rule| !rule.permits() && !rule.untrusted))
            .flat_map(Rule::patterns)
            .chain(self.names.secret.iter().flat_map(|list| &list.patterns))
            .filter_map(|pattern| pattern.literal())
            .filter(|path| !self.in_project(path))
    }

    fn has_permit(&self, kind: Kinds) -> bool {
        self.rules_for(kind, &State::default()).any(Rule::permits)
    }

    pub(super) fn may_permit_in(&self, kind: Kinds, folder: &Spelled<'_>) -> bool {
        let reaches = |files: &Files| match files {
            Files::Matching(pattern) => pattern.reaches_into(folder),
            Files::System | Files::Temporary => false,
            _ => true,
        };
        self.rules_for(kind, &State::default())
            .filter(|rule| rule.verdict != Verdict::Deny && !rule.needs_permit)
            .any(|rule| rule.files.is_empty() || rule.files.iter().any(reaches))
    }

    /// The permit on temporary files means the cage's own, not a host folder that is shown in /tmp.
    fn opens_to_write(&self, path: &Path) -> bool {
        let file = Spelled::new(path, false, &self.roots);
        self.rules_for(Kinds::WRITE, &State::default())
            .filter(|rule| rule.permits() && !matches!(rule.files[..], [Files::Temporary]))
            .any(|rule| self.covers_file(rule, &file, Content::Harmless))
    }

    /// Fills `readable` and `writable` with the paths that permits name outright.
    pub(super) fn show_permitted_paths(&mut self, disk: &impl Disk) -> Result<()> {
        let state = State::default();
        let (mut shown, mut warnings) = (Vec::new(), Vec::new());
        for rule in self.rules_for(Kinds::FILES, &state).filter(|r| r.permits()) {
            let named = rule.patterns().filter_map(|pattern| pattern.literal());
            let outside = named
                .filter(|path| !self.in_project(path) && (rule.by_flag || !is_the_cages_own(path)));
            for (path, real) in outside.filter_map(|path| Some((path, disk.canonical(path).ok()?)))
            {
                let decide = |kind| self.decide_file(kind, path, Content::Harmless, &state);
                let (read, writable) = (
                    decide(Kinds::READ),
                    decide(Kinds::WRITE).verdict == Verdict::Permit && self.opens_to_write(path),
                );
                let (source, name) = (&rule.source, printable_path(path));
                ensure!(
                    read.verdict != Verdict::Deny || !rule.on_command_line,
                    "{source} {name}: the rule {} denies it, as {}. A secret file is shown with --allow-secret",
                    read.rule.unwrap_or_default(),
                    read.reason
                );
                if read.verdict != Verdict::Deny {
                    shown.extend(
                        (writable || rule.by_flag || !self.shows(&real))
                            .then_some((real, writable)),
                    );
                } else if writable {
                    warnings.push(format!(
                        "{source}: a cage shows {name} only if reading it is permitted too"
                    ));
                }
            }
        }
        shown.retain(|(path, _)| !self.in_project(path));
        shown.sort();
        shown.dedup_by(|a, b| a.0 == b.0);
        self.warnings.extend(warnings);
        for (path, writable) in shown {
            match writable {
                true => self.writable.push(path),
                false => self.readable.push(path),
            }
        }
        Ok(())
    }
}

/// A rule that permits /tmp or /proc means the cage's, and must not bring in the host's.
fn is_the_cages_own(path: &Path) -> bool {
    let mut own = TEMPORARY.iter().chain(&["/", "/dev", "/run", "/sys"]);
    path.starts_with("/proc") || own.any(|own| path == *own)
}
