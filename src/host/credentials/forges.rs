//! The owner's logins of `gh` and `glab`, lent for the project's repositories alone.

use std::path::{Path, PathBuf};

use hyper::header::AUTHORIZATION;

use super::entry::Entry;
use super::placeholder::placeholder;
use super::source::{Source, Supply};
use crate::base::text;
use crate::policy::{Forge, Grant, Policy, Remote};
use crate::workers::egress::Scope;
use crate::workers::net::Origin;

/// Which forge a host is, by its name or by the logins that the owner has.
pub fn kind_of(host: &str, home: &Path) -> Option<Forge> {
    let folder = |variable, name| {
        let usual = || {
            std::env::var_os("XDG_CONFIG_HOME")
                .map_or(home.join(".config"), PathBuf::from)
                .join(name)
        };
        std::env::var_os(variable).map_or_else(usual, PathBuf::from)
    };
    let lists = |file: PathBuf| {
        text::read(&file, 1 << 20).is_ok_and(|text| {
            text.lines()
                .any(|line| line.trim().strip_suffix(':') == Some(host))
        })
    };
    match host {
        "github.com" => Some(Forge::GitHub),
        "gitlab.com" => Some(Forge::GitLab),
        _ if is_named("GH_HOST", host)
            || lists(folder("GH_CONFIG_DIR", "gh").join("hosts.yml")) =>
        {
            Some(Forge::GitHub)
        }
        _ if is_named("GITLAB_HOST", host)
            || lists(folder("GLAB_CONFIG_DIR", "glab-cli").join("config.yml")) =>
        {
            Some(Forge::GitLab)
        }
        _ => None,
    }
}

fn is_named(variable: &str, host: &str) -> bool {
    std::env::var(variable)
        .is_ok_and(|value| value.trim_start_matches("https://").trim_end_matches('/') == host)
}

/// The login for the first server of this kind among the remotes, and the variable that names that server.
/// `asks` says whether the owner can still grant it.
pub fn login(policy: &Policy, forge: Forge, asks: bool) -> Option<(Entry, (String, String))> {
    let of_kind = || {
        policy
            .subject
            .remotes
            .iter()
            .filter(|remote| remote.forge == Some(forge))
    };
    let grant = |remote: &Remote| Grant::Repository(remote.name());
    let granted = of_kind().find(|remote| policy.has(&grant(remote)));
    let first = granted.or(of_kind().next().filter(|_| asks))?;
    let remotes = of_kind().filter(|remote| {
        remote.endpoint == first.endpoint && (granted.is_none() || policy.has(&grant(remote)))
    });
    let (remotes, host) = (
        Vec::from_iter(remotes.cloned()),
        first.endpoint.flag_value(),
    );
    let (endpoint, start) = first.api()?;
    let (variables, host_variable, command): (&[&str], _, &[&str]) = match forge {
        Forge::GitHub if start.is_empty() => (
            &["GH_TOKEN", "GITHUB_TOKEN"],
            "GH_HOST",
            &["gh", "auth", "token", "--hostname"],
        ),
        Forge::GitHub => (
            &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
            "GH_HOST",
            &["gh", "auth", "token", "--hostname"],
        ),
        Forge::GitLab => (
            &["GITLAB_TOKEN"],
            "GITLAB_HOST",
            &["glab", "config", "get", "token", "--host"],
        ),
    };
    if variables
        .iter()
        .any(|name| policy.env.iter().any(|passed| passed == name))
    {
        return None;
    }
    // An exported token is for the usual server, unless a variable names another.
    let is_usual =
        ["github.com", "gitlab.com"].contains(&&*host) && std::env::var_os(host_variable).is_none();
    let exported = variables
        .iter()
        .find(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    let supply = match exported.filter(|_| is_usual || is_named(host_variable, &host)) {
        Some(name) => Supply::Env((*name).into()),
        None => Supply::Command(
            command
                .iter()
                .map(|word| (*word).to_owned())
                .chain([host.clone()])
                .collect(),
        ),
    };
    let entry = Entry {
        origins: vec![Origin {
            endpoint,
            tls: true,
        }],
        needs: remotes.iter().map(grant).collect(),
        scope: Scope::Api(remotes),
        header: AUTHORIZATION,
        placeholder: placeholder("", variables[0]),
        variables: vec![variables[0].into()],
        source: Source::new(supply, None),
    };
    Some((entry, (host_variable.into(), host)))
}
