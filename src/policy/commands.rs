//! What the rules say of shell commands.

use std::path::{Path, PathBuf};

use super::Action;
use super::files::Content;
use super::findings::{Analysis, Class, Finding, Request, Target};
use super::path::Spelled;
use super::rule::{Kinds, Rule, squeeze, strictest};
use super::{Decision, Endpoint, Intent, Policy, Remote, ShellCommand, State, Verdict};
use crate::base::links::collapse;

impl Policy {
    pub(super) fn decide_command(&self, shell: &ShellCommand, state: &State) -> Decision {
        self.decide_command_but(shell, state, |_| false)
    }

    /// Whether all that a command needs a yes for are requests that the proxy will hold.
    pub fn leaves_to_proxy(&self, shell: &ShellCommand, state: &State) -> bool {
        let holds_push = |remote: &Remote| {
            let path = format!("{}/git-receive-pack", remote.path);
            self.decide_request(&remote.endpoint, ("POST", &path, Intent::Push), state)
                .verdict
                == Verdict::Hold
        };
        let remotes = &self.subject.remotes;
        let held = |finding: &Finding| match &finding.target {
            Target::Request(request) => self.verdict_on(request, state) == Verdict::Hold,
            Target::Forge => self
                .reaches()
                .iter()
                .all(|reach| reach.send.verdict != Verdict::Permit),
            _ => {
                finding.class == Class::Push
                    && !remotes.is_empty()
                    && remotes.iter().all(holds_push)
            }
        };
        !self.has_tunnels()
            && self.decide_command_but(shell, state, held).verdict == Verdict::Permit
    }

    /// Whether all that a command needs a yes for is ending processes.
    pub fn only_kills(&self, shell: &ShellCommand, state: &State) -> bool {
        self.decide_command_but(shell, state, |finding| finding.class == Class::Kill)
            .verdict
            == Verdict::Permit
    }

    /// Whether all that a command needs a yes for is deleting project files that `is_new` accepts.
    pub fn deletes_only(
        &self,
        shell: &ShellCommand,
        state: &State,
        is_new: impl Fn(&Path) -> bool,
    ) -> bool {
        let may_go = |path: &PathBuf| {
            let named = path.strip_prefix(&self.roots.project).unwrap_or(path);
            let is_pattern = named.to_string_lossy().contains(['*', '?', '[', '{']);
            !is_pattern && (self.is_disposable(path) || self.in_project(path) && is_new(path))
        };
        let is_listed = |finding: &Finding| finding.target == Target::ListedPaths;
        shell
            .analysis
            .iter()
            .flat_map(|found| &found.deletes)
            .all(may_go)
            && self.decide_command_but(shell, state, is_listed).verdict == Verdict::Permit
    }

    /// Whether all that an action needs a yes for is changing protected files of the project, or deleting
    /// its files. The workspace asks about both, and shows what really happened.
    pub fn leaves_to_workspace(&self, action: &Action, state: &State) -> bool {
        let is_ours = |path: &PathBuf| self.in_project(path) && *path != self.roots.project;
        match action {
            Action::Write(path) => is_ours(path) && self.is_protected(path, false),
            Action::Delete(path) => is_ours(path),
            Action::Shell(shell) => {
                let mut rest = shell.clone();
                let Some(analysis) = &mut rest.analysis else {
                    return false;
                };
                let is_held = |path: &PathBuf| {
                    self.decide(&Action::Write(path.clone()), state).verdict == Verdict::Hold
                };
                analysis
                    .writes
                    .retain(|path| !(is_ours(path) && is_held(path)));
                let all_ours = analysis
                    .deletes
                    .iter()
                    .all(|path| is_ours(path) || self.is_disposable(path));
                let is_listed = |finding: &Finding| {
                    all_ours
                        && finding.class == Class::Delete
                        && finding.target == Target::ListedPaths
                };
                self.decide_command_but(&rest, state, is_listed).verdict == Verdict::Permit
            }
            _ => false,
        }
    }

    /// Decides a command as if it lacked the findings that are `excused`.
    fn decide_command_but(
        &self,
        shell: &ShellCommand,
        state: &State,
        excused: impl Fn(&Finding) -> bool,
    ) -> Decision {
        let Some(analysis) = &shell.analysis else {
            let reason = "the command was not analysed".to_owned();
            return Decision::unmatched(shell.command.clone(), reason, None);
        };
        let counts =
            |finding: &&Finding| !excused(finding) && !self.is_allowed_send(finding, state);
        let findings: Vec<_> = analysis.findings.iter().filter(counts).collect();
        // Only denials are taken from the file rules here. Holds on deleting come from the class
        // `delete`, since the analysis knows which files are disposable.
        let deletions = self.objections(Kinds::DELETE, "deletes", &analysis.deletes, state);
        (deletions.filter(|decision| decision.verdict == Verdict::Deny))
            .chain(self.objections(Kinds::READ, "reads", &analysis.reads, state))
            .chain(self.objections(Kinds::WRITE, "writes", &analysis.writes, state))
            .fold(
                self.judge_command(&shell.command, analysis, &findings, state),
                Decision::or_stricter,
            )
    }

    /// Whether the finding is about sending to a place that the owner opened for it.
    fn is_allowed_send(&self, finding: &Finding, state: &State) -> bool {
        match &finding.target {
            Target::Request(request) => self.verdict_on(request, state) == Verdict::Permit,
            Target::Host(host) => self.has_tunnel_to(host, state),
            Target::Lease => self.sections.network.force_own_branches,
            Target::Forge | Target::ListedPaths | Target::Unknown => false,
        }
    }

    pub(super) fn verdict_on(&self, Request { method, url }: &Request, state: &State) -> Verdict {
        Endpoint::of_url(url).map_or(Verdict::Deny, |endpoint| {
            let request = (method.as_str(), url.path(), Intent::Send);
            self.decide_request(&endpoint, request, state).verdict
        })
    }

    fn judge_command(
        &self,
        command: &str,
        analysis: &Analysis,
        findings: &[&Finding],
        state: &State,
    ) -> Decision {
        let texts = std::cell::LazyCell::new(|| {
            let simple = analysis.commands.iter().map(|text| squeeze(text));
            simple
                .chain([squeeze(command)])
                .collect::<Vec<_>>()
                .join("\n")
        });
        let finding = |rule: &Rule| {
            let mut findings = findings.iter();
            findings.find(|finding| rule.spec.class.contains(&finding.class))
        };
        let matching = self.rules_for(Kinds::SHELL, state).filter(|rule| {
            (rule.spec.class.is_empty() || finding(rule).is_some())
                && (rule.commands.is_empty() || rule.commands.iter().any(|c| texts.contains(c)))
        });
        let Some(rule) = strictest(matching) else {
            let reason = "no rule permits this command".to_owned();
            return Decision::unmatched(command.to_owned(), reason, None);
        };
        let mut decision = rule.decision(command.to_owned());
        if let Some(finding) = finding(rule) {
            decision.reason = format!("{} ({})", decision.reason, finding.what);
        }
        decision
    }

    /// What file rules hold or deny among the paths that a command or a tool names. A path that no
    /// rule matches is left to the cage: commands name many that are harmless.
    pub(super) fn objections<'a>(
        &'a self,
        kind: Kinds,
        verb: &'a str,
        paths: &'a [PathBuf],
        state: &'a State,
    ) -> impl Iterator<Item = Decision> {
        paths.iter().filter_map(move |path| {
            let mut decision = self.decide_file(kind, path, Content::Unknown, state);
            if decision.rule.is_none() && kind == Kinds::WRITE {
                decision = self.hold_on(&collapse(&self.roots.project, path), state)?;
            }
            decision.reason = format!("it {verb} {}: {}", decision.resource, decision.reason);
            (decision.rule.is_some() && decision.verdict != Verdict::Permit).then_some(decision)
        })
    }

    fn hold_on(&self, path: &Path, state: &State) -> Option<Decision> {
        let rule = self.write_hold(&Spelled::new(path, false, &self.roots), state)?;
        Some(rule.decision(path.to_string_lossy().into_owned()))
    }

    /// Whether an absolute path is temporary or build output, which may be cleared without a yes.
    pub fn is_disposable(&self, path: &Path) -> bool {
        let holds_work = self.roots.project.starts_with(path) || self.roots.home.starts_with(path);
        !holds_work
            && (self.is_temporary(path) || (self.in_project(path) && self.is_build_output(path)))
    }
}
