//! What the rules say of shell commands.

use std::path::{Path, PathBuf};

use super::files::Content;
use super::path::{Spelled, collapse};
use super::rule::{Kinds, Rule, squeeze, strictest};
use super::{Decision, Endpoint, Intent, Policy, Remote, State, Verdict};
use crate::workers::shell::{self, Analysis, Class, Finding, Request};

const MAX_WORDS: usize = 32;

impl Policy {
    pub(super) fn decide_command(&self, command: &str, cwd: &Path, state: &State) -> Decision {
        self.decide_command_but(command, cwd, state, |_, _| false)
    }

    /// Whether all that a command needs a yes for are requests that the proxy will hold.
    pub fn leaves_to_proxy(&self, command: &str, cwd: &Path, state: &State) -> bool {
        let holds_push = |remote: &Remote| {
            let path = format!("{}/git-receive-pack", remote.path);
            self.decide_request(&remote.endpoint, ("POST", &path, Intent::Push), state)
                .verdict
                == Verdict::Hold
        };
        let remotes = &self.subject.remotes;
        let held = |finding: &Finding, _: &[PathBuf]| match &finding.request {
            Some(Request { method, url }) => Endpoint::of_url(url).is_ok_and(|endpoint| {
                let request = (method.as_str(), url.path(), Intent::Send);
                self.decide_request(&endpoint, request, state).verdict == Verdict::Hold
            }),
            None => {
                finding.class == Class::Push
                    && !remotes.is_empty()
                    && remotes.iter().all(holds_push)
            }
        };
        !self.has_tunnels()
            && self.decide_command_but(command, cwd, state, held).verdict == Verdict::Permit
    }

    /// Whether all that a command needs a yes for is deleting project files that `is_new` accepts.
    pub fn deletes_only(
        &self,
        command: &str,
        cwd: &Path,
        state: &State,
        is_new: impl Fn(&Path) -> bool,
    ) -> bool {
        let is_spared = |path: &PathBuf| {
            let is_pattern = path.to_string_lossy().contains(['*', '?', '[', '{']);
            !is_pattern && (self.is_disposable(path) || self.in_project(path) && is_new(path))
        };
        let spared = |finding: &Finding, deletes: &[PathBuf]| {
            // A finding that names none of the paths is about one that could not be worked out.
            let word = finding
                .what
                .strip_prefix("deletes ")
                .map(|word| word.trim_start_matches("./"));
            finding.class == Class::Delete
                && word.is_some_and(|word| deletes.iter().any(|path| path.ends_with(word)))
                && deletes.iter().all(is_spared)
        };
        self.decide_command_but(command, cwd, state, spared).verdict == Verdict::Permit
    }

    fn decide_command_but(
        &self,
        command: &str,
        cwd: &Path,
        state: &State,
        skipped: impl Fn(&Finding, &[PathBuf]) -> bool,
    ) -> Decision {
        let mut analysis = shell::analyse(
            command,
            &shell::Context {
                cwd: &collapse(&self.roots.project, cwd),
                home: &self.roots.home,
                is_disposable: &|path| self.is_disposable(path),
                is_secret: &|path| self.names_secret(path),
            },
        );
        analysis
            .findings
            .retain(|finding| !skipped(finding, &analysis.deletes));
        self.forgive_allowed_sends(&mut analysis, state);
        // The hold on deleting comes with the class, which knows more of what is worth keeping.
        let deletions = self.objections(Kinds::DELETE, "deletes", &analysis.deletes, state);
        (deletions.filter(|decision| decision.verdict == Verdict::Deny))
            .chain(self.objections(Kinds::READ, "reads", &analysis.reads, state))
            .chain(self.objections(Kinds::WRITE, "writes", &analysis.writes, state))
            .fold(
                self.judge_command(command, &analysis, state),
                Decision::or_stricter,
            )
    }

    /// Sending where the owner allowed it raises nothing.
    fn forgive_allowed_sends(&self, analysis: &mut Analysis, state: &State) {
        let is_allowed = |shell::Request { method, url }: &shell::Request| {
            Endpoint::of_url(url).is_ok_and(|endpoint| {
                let request = (&**method, url.path(), Intent::Send);
                self.decide_request(&endpoint, request, state).verdict == Verdict::Permit
            })
        };
        let Analysis {
            findings, commands, ..
        } = analysis;
        findings.retain(|finding| !finding.request.as_ref().is_some_and(is_allowed));
        let sends = findings
            .iter()
            .filter(|finding| finding.class == Class::Send)
            .count();
        let remote: Vec<_> = commands
            .iter()
            .filter(|command| is_remote_shell(command))
            .collect();
        if self.has_tunnels()
            && sends <= remote.len()
            && remote.iter().all(|c| self.names_a_tunnel(c, state))
        {
            findings.retain(|finding| finding.class != Class::Send || finding.request.is_some());
        }
    }

    /// Whether a word of the command is `[user@]host[:path]`, for a host with a tunnel.
    fn names_a_tunnel(&self, command: &str, state: &State) -> bool {
        let host = |word: &str| word.split(':').next()?.rsplit('@').next()?.parse().ok();
        let mut hosts = command.split(' ').take(MAX_WORDS).filter_map(host);
        hosts.any(|host| self.has_tunnel_to(&host, state))
    }

    fn judge_command(&self, command: &str, analysis: &Analysis, state: &State) -> Decision {
        let texts = std::cell::LazyCell::new(|| {
            let simple = analysis.commands.iter().map(|text| squeeze(text));
            simple
                .chain([squeeze(command)])
                .collect::<Vec<_>>()
                .join("\n")
        });
        let finding = |rule: &Rule| {
            let mut findings = analysis.findings.iter();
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

    fn is_disposable(&self, path: &Path) -> bool {
        let holds_work = self.roots.project.starts_with(path) || self.roots.home.starts_with(path);
        !holds_work
            && (self.is_temporary(path) || (self.in_project(path) && self.is_build_output(path)))
    }
}

fn is_remote_shell(command: &str) -> bool {
    let program = command
        .split(' ')
        .next()
        .and_then(|path| path.rsplit('/').next());
    matches!(program, Some("ssh" | "scp" | "sftp" | "rsync"))
}
