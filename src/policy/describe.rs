//! The effective policy, for people and for the log.

use serde_json::{Value, json};

use super::rule::{Kinds, Rule};
use super::{Policy, State, Verdict};

impl Policy {
    /// The rules in words, for `--dry-run`, marking those that rest on the hook alone.
    pub fn describe(&self) -> Vec<String> {
        let line = |rule: &Rule| {
            let mut keys = rule.spec.to_json();
            keys.retain(|key, _| !["name", "verdict", "reason", "remediation"].contains(&&**key));
            let conditions = keys
                .iter()
                .map(|(key, value)| format!(" {key}={}", words(value)));
            format!(
                "{:<6} {}:{} [{}; {}]",
                rule.verdict,
                rule.name,
                conditions.collect::<String>(),
                self.enforcer(rule),
                rule.source
            )
        };
        self.rules.iter().map(line).collect()
    }

    /// The effective policy, for the audit log. It holds no secret value.
    pub fn to_json(&self) -> Value {
        let rule = |rule: &Rule| {
            let mut keys = rule.spec.to_json();
            keys.insert("name".to_owned(), json!(rule.name));
            keys.insert("source".to_owned(), json!(rule.source));
            keys
        };
        let paths = |paths: &[std::path::PathBuf]| -> Value {
            paths.iter().map(|path| path.to_string_lossy()).collect()
        };
        let agent_hosts = self.subject.agent_hosts.iter();
        json!({
            "profile": self.profile,
            "agent": self.subject.agent,
            "agent_hosts": agent_hosts.map(|agent| agent.endpoint.to_string()).collect::<Value>(),
            "readable": paths(&self.readable),
            "writable": paths(&self.writable),
            "allow_secret": paths(&self.allowed_secrets),
            "env": self.env,
            "publish": self.publish,
            "host_port": self.host_ports,
            "resolve": self.pins,
            "names": self.names.digest,
            "rules": self.rules.iter().map(rule).collect::<Vec<_>>(),
            "settings": serde_json::to_value(&self.sections).unwrap_or_default(),
        })
    }

    /// What makes a rule hold.
    fn enforcer(&self, rule: &Rule) -> String {
        let kinds = rule.kinds;
        let files = kinds.meets(Kinds::FILES).then(|| self.file_enforcer(rule));
        let others = [
            (Kinds::NETWORK, "proxy"),
            (Kinds::TOOL, "MCP gateway"),
            (Kinds::SHELL, "hook alone"),
        ];
        let others = others.into_iter().filter(|(kind, _)| kinds.meets(*kind));
        let all: Vec<_> = files
            .into_iter()
            .chain(others.map(|(_, name)| name))
            .collect();
        all.join(", ")
    }

    fn file_enforcer(&self, rule: &Rule) -> &'static str {
        let spec = &rule.spec;
        let changing = [
            spec.touched_secret,
            spec.untrusted_content,
            spec.private_data,
        ];
        let from_the_start = rule.applies(Kinds::FILES, &State::default());
        let unmountable = rule.patterns().any(|pattern| {
            let inside = |base| self.in_project(base) || self.roots.project.starts_with(base);
            pattern.literal().is_none() && !pattern.base().is_some_and(inside)
        });
        match rule.verdict {
            _ if !from_the_start || (rule.permits() && changing != [None; 3]) => "hook alone",
            Verdict::Hold if rule.kinds.meets(Kinds::READ) => "hook alone",
            Verdict::Hold => "workspace",
            Verdict::Deny if rule.kinds == Kinds::DELETE => "workspace",
            Verdict::Permit if unmountable => "hook alone: the cage shows only plain paths",
            Verdict::Deny if unmountable => "kernel in allowed folders, else hook alone",
            _ => "kernel",
        }
    }
}

fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
