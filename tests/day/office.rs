//! An owner with logins, and one server that is their forges, their registry and the web.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::support::git_server::{AUTHORIZATION, backend};
use crate::support::{Authority, Outcome, Pty, Request, Run, Server, World, respond};

pub const NAMES: [&str; 9] = [
    "api.anthropic.com",
    "api.example.com",
    "api.github.com",
    "docs.example.com",
    "github.com",
    "gitlab.com",
    "other.example.com",
    "registry.example.com",
    "store.example.com",
];
pub const FORGE_TOKEN: &str = "REALVALUE-forge";
const SETUP: &str = r#"set -e
    git config --global credential.helper '!f() { echo username=owner; cat ~/token; }; f'
    echo password=real-token > ~/token
    git init -q && git add -A && git commit -q --allow-empty -m start
    git clone -q --bare --no-local . ../forge/team/app.git
    git remote add origin https://github.com/team/app.git
    git update-ref refs/remotes/origin/main main && git branch -qu origin/main
    git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main"#;

pub struct Office {
    pub world: World,
    pub server: Server,
    ca: Authority,
}

pub fn reply(status: u16, body: Value) -> Vec<u8> {
    respond(status, "application/json", body.to_string())
}

impl Office {
    pub fn new() -> Self {
        Self::of(World::new(), |_| None)
    }

    /// The project's files become the first commit of `github.com/team/app`. `first` may answer any request.
    pub fn of(
        world: World,
        first: impl Fn(&Request) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let hosts = format!(
            "127.0.0.1 localhost unpinned.example.com {}\n",
            NAMES.join(" ")
        );
        for (name, text) in [
            ("hosts", &*hosts),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            std::fs::write(world.root.join(name), text).unwrap();
            world.admin(&format!(
                "mount --bind {}/{name} /etc/{name}",
                world.root.display()
            ));
        }
        world.bare(SETUP).ok();
        for tool in ["gh", "glab", "git-lfs"] {
            world
                .bare(&format!(
                    "mkdir -p ~/bin; ln -s {} ~/bin",
                    world.tool(&format!("forges/bin/{tool}")).display()
                ))
                .ok();
        }
        let user = format!(
            "    user: owner\n    oauth_token: {FORGE_TOKEN}\n    users:\n        owner:\n            oauth_token: {FORGE_TOKEN}\n"
        );
        world.write("../.config/gh/hosts.yml", format!("github.com:\n{user}"));
        world.write("../.config/gh/config.yml", "version: \"1\"\n");
        world.write(
            "../.config/glab-cli/config.yml",
            format!("check_update: false\nhosts:\n    gitlab.com:\n        token: {FORGE_TOKEN}\n"),
        );
        world.bare("chmod 600 ~/.config/glab-cli/config.yml").ok();
        let forge = Forge {
            root: world.path("../forge"),
            user: (world.uid, world.gid),
            objects: Mutex::default(),
        };
        let ca = Authority::new(&world);
        let server = ca.server("127.0.0.1:443", &NAMES, move |request| {
            first(request).unwrap_or_else(|| forge.answer(request))
        });
        let office = Self { world, server, ca };
        office.configure("");
        office
    }

    /// The owner's config leads the names to the server, and allows none of them.
    pub fn configure(&self, more: &str) {
        self.world.configure(&format!(
            "resolve = {:?}\n{more}",
            NAMES.map(|name| format!("{name}=127.0.0.1"))
        ));
    }

    pub fn command(&self, program: &str) -> Command {
        let (mut command, root) = (self.world.command(program), self.world.root.display());
        command.env(
            "PATH",
            format!("{root}/home/bin:{root}/bin:/usr/local/bin:/usr/bin:/bin"),
        );
        command.envs(
            ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"]
                .map(|name| (name, &self.ca.file)),
        );
        command
    }

    pub fn bare(&self, script: &str) -> Outcome {
        self.command("sh").args(["-ec", script]).run()
    }

    /// The script stops at the first failure, which `fails COMMAND` turns round.
    pub fn cage(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command("blindado");
        command
            .arg("run")
            .args(flags.split_whitespace())
            .args([
                "--",
                "sh",
                "-ec",
                &format!("fails() {{ ! \"$@\"; }}; {script}"),
            ])
            .env_remove("GIT_SSL_CAINFO");
        command
    }

    pub fn unattended(&self, flags: &str, script: &str) -> Outcome {
        self.cage(flags, script).run()
    }

    pub fn attended(&self, flags: &str, script: &str) -> Pty {
        Pty::start(self.cage(flags, script))
    }

    pub fn allow(&self, words: &str) -> Outcome {
        self.command("blindado")
            .arg("allow")
            .args(words.split_whitespace())
            .run()
    }

    /// The requests whose host, path or body holds `text`.
    pub fn received(&self, text: &str) -> Vec<Request> {
        let has = |request: &Request| {
            format!(
                "{}{} {}",
                request.header("host").unwrap(),
                request.path,
                request.text()
            )
            .contains(text)
        };
        self.server.requests().into_iter().filter(has).collect()
    }

    pub fn on_forge(&self, arguments: &str) -> String {
        self.bare(&format!("git -C ../forge/team/app.git {arguments}"))
            .ok()
            .stdout
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            let _ = rustix::mount::unmount(file, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

struct Forge {
    root: PathBuf,
    user: (u32, u32),
    objects: Mutex<HashMap<String, Vec<u8>>>,
}

impl Forge {
    /// Its repositories are private.
    fn answer(&self, request: &Request) -> Vec<u8> {
        let (host, path, authorization) = (
            request.header("host").unwrap(),
            &*request.path,
            request.header("authorization"),
        );
        match host {
            "api.github.com" if authorization.is_some_and(|value| value.ends_with(FORGE_TOKEN)) => {
                github(request)
            }
            "gitlab.com" if request.header("private-token") == Some(FORGE_TOKEN) => gitlab(request),
            _ if path.contains("/gitlab-lfs/") => self.transfer(request),
            "github.com" if authorization == Some(AUTHORIZATION) && path.contains("/info/lfs/") => {
                self.batch(request)
            }
            "github.com" if authorization == Some(AUTHORIZATION) => {
                backend(&self.root, self.user, request)
            }
            "api.github.com" | "github.com" | "gitlab.com" => {
                b"HTTP/1.1 401 X\r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n".into()
            }
            _ => respond(200, "text/html", format!("<p>page of {host}</p>")),
        }
    }

    /// As GitLab's, each step has a token of its own. As GitHub's, downloads are on another host.
    fn batch(&self, request: &Request) -> Vec<u8> {
        let asked: Value = serde_json::from_slice(&request.body).unwrap();
        let Some(operation) = asked["operation"].as_str() else {
            return reply(200, json!({"ours": [], "theirs": []}));
        };
        let objects = asked["objects"].as_array().unwrap().iter().map(|object| {
            let (id, host) = (object["oid"].as_str().unwrap(), if operation == "upload" { "github.com" } else { "store.example.com" });
            let step = json!({"href": format!("https://{host}/team/app.git/gitlab-lfs/objects/{id}"), "header": {"Authorization": format!("Bearer minted-{id}")}});
            json!({"oid": id, "size": object["size"], "authenticated": true, "actions": {operation: step}})
        });
        respond(
            200,
            "application/vnd.git-lfs+json",
            json!({"objects": Vec::from_iter(objects)}).to_string(),
        )
    }

    fn transfer(&self, request: &Request) -> Vec<u8> {
        let (id, mut objects) = (
            request.path.rsplit('/').next().unwrap(),
            self.objects.lock().unwrap(),
        );
        if request.header("authorization") != Some(&format!("Bearer minted-{id}")) {
            return reply(403, json!({}));
        }
        objects.extend((request.method == "PUT").then(|| (id.to_owned(), request.body.clone())));
        respond(
            200,
            "application/octet-stream",
            if request.method == "PUT" {
                &[][..]
            } else {
                &objects[id]
            },
        )
    }
}

fn github(request: &Request) -> Vec<u8> {
    let query = request.text();
    let thread = |title: &str| json!({"id": "PR_1", "number": 1, "title": title, "state": "OPEN", "url": "https://github.com/team/app/pull/1", "headRefName": "old"});
    let list =
        |nodes: Value| json!({"totalCount": 1, "nodes": nodes, "pageInfo": {"hasNextPage": false}});
    let data = match () {
        () if query.contains("createPullRequest") => {
            json!({"createPullRequest": {"pullRequest": {"id": "PR_2", "url": "https://github.com/team/app/pull/2"}}})
        }
        () if query.contains("PullRequestProjectItems") => {
            json!({"repository": {"pullRequest": {"projectItems": list(json!([]))}}})
        }
        () if query.contains("PullRequestForBranch") => {
            json!({"repository": {"pullRequests": list(json!([]))}})
        }
        () => {
            json!({"repository": {"id": "R_1", "name": "app", "owner": {"login": "team"}, "viewerPermission": "WRITE", "hasIssuesEnabled": true,
            "defaultBranchRef": {"name": "main"}, "pullRequest": thread("An old change"), "pullRequests": list(json!([thread("An old change")])),
            "issues": list(json!([thread("A known bug")]))}})
        }
    };
    let is_network = query.contains("RepositoryNetwork");
    reply(
        200,
        json!({"data": if is_network { json!({"viewer": {"login": "owner"}, "repo_000": data["repository"]}) } else { data }}),
    )
}

fn gitlab(request: &Request) -> Vec<u8> {
    let change = json!({"id": 1, "iid": 1, "title": "An old change", "state": "opened", "source_branch": "old", "target_branch": "main",
        "web_url": "https://gitlab.com/team/app/-/merge_requests/1", "references": {"full": "team/app!1"}, "author": {"username": "owner"}});
    let project = json!({"id": 7, "path_with_namespace": "team/app", "default_branch": "main", "merge_requests_access_level": "enabled",
        "merge_requests_enabled": true, "http_url_to_repo": "https://gitlab.com/team/app.git", "runners_token": "REALVALUE-runner"});
    match (&*request.method, request.path.contains("/merge_requests")) {
        ("GET", true) => reply(200, json!([change])),
        (_, true) => reply(201, change),
        _ => reply(200, project),
    }
}
