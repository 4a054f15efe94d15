//! A git remote of the project, and the part of its forge's API that concerns it.

use super::url_pattern::UrlPath;
use super::{Endpoint, Host};

/// What the work on a pull request needs of a repository. Variables, tokens, hooks and keys are not
/// among it.
const GITHUB_PARTS: &str = "actions/jobs actions/runs actions/workflows assignees branches check-runs check-suites commits \
    compare contents git issues labels milestones pulls readme releases statuses tags";
const GITLAB_PARTS: &str =
    "issues jobs labels members merge_requests milestones pipelines releases repository";

/// A remote, by its HTTP(S) address.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Remote {
    pub endpoint: Endpoint,
    /// The repository's path, such as `/team/app.git`.
    pub path: String,
    pub forge: Option<Forge>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Forge {
    GitHub,
    GitLab,
}

impl Remote {
    /// Its path without `.git`, such as `/team/app`.
    pub fn repository(&self) -> &str {
        let path = self.path.trim_end_matches('/');
        path.strip_suffix(".git").unwrap_or(path)
    }

    /// Such as `git.example.com/team/app`.
    pub fn name(&self) -> String {
        format!("{}{}", self.endpoint.flag_value(), self.repository())
    }

    /// The endpoint of its forge's API, and the start of the REST paths there.
    pub fn api(&self) -> Option<(Endpoint, &'static str)> {
        let (host, own) = (self.endpoint.host.to_string(), self.endpoint.clone());
        Some(match self.forge? {
            Forge::GitHub if host == "github.com" || host.ends_with(".ghe.com") => (
                Endpoint {
                    host: Host::Name(format!("api.{host}")),
                    ..own
                },
                "",
            ),
            Forge::GitHub => (own, "/api/v3"),
            Forge::GitLab => (own, "/api/v4"),
        })
    }

    /// Whether a request goes to its forge's API at all.
    pub fn is_api(&self, endpoint: &Endpoint, path: &str) -> bool {
        self.api().is_some_and(|(api, start)| {
            api == *endpoint && (start.is_empty() || path.starts_with("/api/"))
        })
    }

    pub fn serves(&self, endpoint: &Endpoint, path: &UrlPath<'_>) -> bool {
        self.endpoint == *endpoint && self.has_git_path(path) || self.has_api_path(endpoint, path)
    }

    /// Whether a path is one of git's own, for this repository, with or without `.git`.
    pub fn has_git_path(&self, path: &UrlPath<'_>) -> bool {
        let Some(rest) = path.sent.strip_prefix(self.repository()) else {
            return false;
        };
        let rest = rest.strip_prefix(".git").unwrap_or(rest);
        matches!(
            rest,
            "/info/refs" | "/git-upload-pack" | "/git-receive-pack"
        ) || (rest.starts_with("/info/lfs/") && !path.is_ambiguous())
    }

    /// Whether a path of the API is about this repository, or only says who the owner is. What a GraphQL
    /// request is about, the proxy has to tell from its body.
    pub fn has_api_path(&self, endpoint: &Endpoint, path: &UrlPath<'_>) -> bool {
        let Some((_, start)) = self
            .api()
            .filter(|(api, _)| api == endpoint && !path.is_ambiguous())
        else {
            return false;
        };
        let (sent, repository) = (
            path.sent.to_ascii_lowercase(),
            self.repository().to_ascii_lowercase(),
        );
        let (own, parts) = match self.forge {
            Some(Forge::GitLab) => (
                format!(
                    "/projects/{}",
                    repository.trim_start_matches('/').replace('/', "%2f")
                ),
                GITLAB_PARTS,
            ),
            _ if sent == format!("{}/graphql", start.trim_end_matches("/v3")) => return true,
            _ => (format!("/repos{repository}"), GITHUB_PARTS),
        };
        let Some(rest) = sent.strip_prefix(start) else {
            return false;
        };
        let is_in = |rest: &str, part: &str| {
            rest.strip_prefix(part)
                .is_some_and(|end| end.is_empty() || end.starts_with('/'))
        };
        match rest.strip_prefix(&own) {
            Some("") => true,
            Some(rest) => {
                let is_listed = rest.strip_prefix('/').is_some_and(|rest| {
                    parts.split_ascii_whitespace().any(|part| is_in(rest, part))
                });
                // A pipeline shows the secrets that it was started with.
                is_listed
                    && !(is_in(rest, "/pipelines")
                        && (rest.contains("/variables") || rest.contains('%')))
            }
            None => ["", "/", "/user", "/meta", "/version"].contains(&rest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_repositorys_own_part_of_an_api_is_served() {
        let serves = |forge, server: &str, api: &str, path: &str| {
            let endpoint = |host| Endpoint::parse(host, 443).unwrap();
            let remote = Remote {
                endpoint: endpoint(server),
                path: "/Team/app.git".into(),
                forge: Some(forge),
            };
            remote.serves(&endpoint(api), &UrlPath::new(path))
        };
        let github = |path| serves(Forge::GitHub, "github.com", "api.github.com", path);
        assert!(
            [
                "/graphql",
                "/user",
                "/repos/team/app",
                "/repos/team/app/pulls/1"
            ]
            .into_iter()
            .all(github)
        );
        let others = [
            "/user/keys",
            "/repos/team/app2/pulls",
            "/repos/team/app/pulls/../../b",
            "/repos/team/app/hooks",
            "/gists",
        ];
        assert!(!others.into_iter().any(github));
        assert!(serves(
            Forge::GitHub,
            "git.test",
            "git.test",
            "/api/graphql"
        ));
        let gitlab = |path| serves(Forge::GitLab, "git.test", "git.test", path);
        assert!(gitlab("/api/v4/projects/team%2Fapp/merge_requests"));
        let others = [
            "/api/graphql",
            "/api/v4/projects/team%2Fapp%2Fb",
            "/api/v4/projects/team%2Fapp/variables",
            "/api/v4/projects/team%2Fapp/pipelines/1/variables",
        ];
        assert!(!others.into_iter().any(gitlab));
    }
}
