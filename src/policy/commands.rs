//! What the rules say of shell commands.

use std::path::{Path, PathBuf};

use super::files::Content;
use super::path::collapse;
use super::rule::{Kinds, Rule, squeeze, strictest};
use super::{Decision, Endpoint, Intent, Policy, State, Verdict};
use crate::shell::{self, Analysis, Class};

const MAX_RECHECKED: usize = 64;

impl Policy {
    pub(super) fn decide_command(&self, command: &str, cwd: &Path, state: &State) -> Decision {
        let analyse = |command: &str| {
            shell::analyse(
                command,
                &shell::Context {
                    cwd: &collapse(&self.roots.project, cwd),
                    home: &self.roots.home,
                    is_disposable: &|path| self.is_disposable(path),
                    is_secret: &|path| self.names_secret(path),
                },
            )
        };
        let mut analysis = analyse(command);
        self.forgive_allowed_sends(&mut analysis, analyse, state);
        let decision = self.judge_command(command, &analysis, state);
        let files = [
            (Kinds::READ, "reads", &analysis.reads),
            (Kinds::WRITE, "writes", &analysis.writes),
        ];
        files
            .into_iter()
            .flat_map(|(kind, verb, paths)| self.objections(kind, verb, paths, state))
            .fold(decision, Decision::or_stricter)
    }

    /// A command that sends only where the owner allowed it is left to the proxy.
    fn forgive_allowed_sends(
        &self,
        analysis: &mut Analysis,
        analyse: impl Fn(&str) -> Analysis,
        state: &State,
    ) {
        let sends = |analysis: &Analysis| {
            analysis
                .findings
                .iter()
                .filter(|finding| finding.class == Class::Send)
                .count()
        };
        if sends(analysis) == 0 || analysis.commands.len() > MAX_RECHECKED {
            return;
        }
        let mut allowed = 0;
        for command in &analysis.commands {
            match sends(&analyse(command)) {
                0 => {}
                count if self.sends_where_allowed(command, state) => allowed += count,
                _ => return,
            }
        }
        if allowed >= sends(analysis) {
            analysis
                .findings
                .retain(|finding| finding.class != Class::Send);
        }
    }

    /// Whether a simple command names some address, and only ones that may be sent to.
    fn sends_where_allowed(&self, command: &str, state: &State) -> bool {
        let words: Vec<_> = command.split(' ').collect();
        let method = words
            .windows(2)
            .find_map(|pair| matches!(pair[0], "-X" | "--request").then_some(pair[1]));
        let method = method.unwrap_or("POST");
        let allowed = |word: &&str| match url::Url::parse(word) {
            Ok(url) if url.has_host() => Some(Endpoint::of_url(&url).is_ok_and(|endpoint| {
                let request = (method, url.path(), Intent::Send);
                self.decide_request(&endpoint, request, state).verdict == Verdict::Permit
            })),
            // The `user@host:path` of ssh and its relatives.
            _ => {
                let host = word.split(':').next()?.rsplit('@').next()?.parse().ok()?;
                self.has_tunnel_to(&host, state).then_some(true)
            }
        };
        let named: Vec<_> = words.iter().filter_map(allowed).collect();
        !named.is_empty() && !named.contains(&false)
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
        let rule = self.write_hold(path, false, state)?;
        Some(rule.decision(path.to_string_lossy().into_owned()))
    }

    fn is_disposable(&self, path: &Path) -> bool {
        let holds_work = self.roots.project.starts_with(path) || self.roots.home.starts_with(path);
        !holds_work
            && (self.is_temporary(path) || (self.in_project(path) && self.is_build_output(path)))
    }
}
