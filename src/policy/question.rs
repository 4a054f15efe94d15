//! An action as people and scripts write it, for `check` and for a policy's tests.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::findings::Accesses;
use super::rule::{Kinds, unknown_action};
use super::spec::Test;
use super::{Action, Endpoint, Intent, Policy, State, blocks, network};

#[derive(Debug, Default)]
pub struct Question<'a> {
    pub action: &'a str,
    pub resource: &'a str,
    pub method: Option<&'a str>,
    pub server: Option<&'a str>,
    pub arguments: Option<&'a serde_json::Value>,
}

impl Policy {
    /// The action and the state that one of the policy's tests asks about.
    pub fn test_case(&self, test: &Test) -> Result<(Action, State)> {
        let question = Question {
            action: &test.action,
            resource: &test.resource,
            method: test.method.as_deref(),
            server: test.server.as_deref(),
            arguments: test.arguments.as_ref(),
        };
        let state = State {
            touched_secret: test.touched_secret,
            untrusted_content: test.untrusted_content,
            private_data: test.private_data,
        };
        let action = self.action(&question, &self.roots.project);
        Ok((action.context(test.source.clone())?, state))
    }

    /// The action that a question means, with relative paths taken from `cwd`.
    pub fn action(&self, question: &Question<'_>, cwd: &Path) -> Result<Action> {
        let Question {
            action, resource, ..
        } = *question;
        let kinds = Kinds::named(action).filter(|_| !action.contains('*'));
        let Some(kinds) = kinds else {
            // In the block format, any other action is the name of a tool.
            let is_tool = self.complete || question.server.is_some();
            ensure!(
                is_tool && !blocks::looks_like_action(action),
                unknown_action(action)
            );
            return Ok(tool(
                question,
                question.server.unwrap_or_default(),
                action,
                resource,
            ));
        };
        ensure!(!resource.is_empty(), "{action} needs a resource");
        let path = || -> PathBuf {
            let path = Path::new(resource.strip_prefix("file://").unwrap_or(resource));
            path.strip_prefix("~")
                .map_or_else(|_| cwd.join(path), |rest| self.roots.home.join(rest))
        };
        Ok(match kinds {
            Kinds::READ => Action::Read(path()),
            Kinds::DELETE => Action::Delete(path()),
            Kinds::SHELL => Action::shell(resource, cwd, Accesses::default()),
            Kinds::NETWORK => request(resource, question.method)?,
            Kinds::TOOL => match (question.server, resource.split_once('/')) {
                (Some(server), _) => tool(question, server, resource, ""),
                (None, Some((server, name))) => tool(question, server, name, ""),
                (None, None) => bail!("name the tool as SERVER/TOOL"),
            },
            _ => Action::Write(path()),
        })
    }
}

fn tool(question: &Question<'_>, server: &str, name: &str, resource: &str) -> Action {
    let arguments = question
        .arguments
        .cloned()
        .unwrap_or_else(|| match resource {
            "" => serde_json::json!({}),
            _ => serde_json::json!({ "resource": resource }),
        });
    Action::Tool {
        server: server.to_owned(),
        tool: name.to_owned(),
        arguments,
    }
}

/// From `[METHOD ]URL`, where a bare host stands for its HTTPS address.
fn request(resource: &str, method: Option<&str>) -> Result<Action> {
    let (method, address) = match resource.split_once(' ') {
        Some((word, address)) if word.bytes().all(|b| b.is_ascii_uppercase()) => (word, address),
        _ => (method.unwrap_or("GET"), resource),
    };
    let url = match address.contains("://") {
        true => url::Url::parse(address),
        false => url::Url::parse(&format!("https://{address}")),
    };
    let url = url.with_context(|| format!("`{address}` is not a URL or a host"))?;
    let endpoint = Endpoint::of_url(&url)?;
    let intent = match (url.scheme(), url.path().rsplit('/').next()) {
        ("ws" | "wss", _) => Intent::Send,
        ("http" | "https", Some("git-upload-pack")) => Intent::Read,
        ("http" | "https", Some("git-receive-pack")) => Intent::Push,
        ("http" | "https", _) if !network::is_safe(method) => Intent::Send,
        ("http" | "https", _) if url.query() == Some("service=git-receive-pack") => {
            Intent::PushDiscovery
        }
        ("http" | "https", _) => Intent::Read,
        (other, _) => bail!("`{other}` is not a web protocol; ask about HOST:PORT alone"),
    };
    Ok(Action::Request {
        endpoint,
        method: method.to_ascii_uppercase(),
        path: url.path().to_owned(),
        intent,
    })
}
