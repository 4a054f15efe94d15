//! An owner with a subscription, and one server that has the names of all the providers.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Authority, Model, Outcome, Pty, Request, Server, World, bash, respond};

/// In every real value, and in no command: the search cannot find itself.
pub const MARK: &str = "REALVALUE";
pub const PERSONAL: &str = "sk-ant-oat01-REALVALUE-personal";
const SEARCH: &str = "grep -rasl 'REAL[V]ALUE' ~ /tmp /run /etc/claude-code /proc/[0-9]*/environ \
    /proc/[0-9]*/cmdline > found.txt; echo searched";
const NAMES: [&str; 11] = [
    "api.anthropic.com",
    "bedrock-runtime.eu-west-1.amazonaws.com",
    "bedrock.eu-west-1.amazonaws.com",
    "downloads.claude.ai",
    "europe-west1-aiplatform.googleapis.com",
    "gateway.test",
    "login.microsoftonline.com",
    "oauth2.googleapis.com",
    "platform.claude.com",
    "raw.githubusercontent.com",
    "team.services.ai.azure.com",
];

pub struct Rig {
    pub world: World,
    pub server: Server,
    ca: Authority,
}

pub fn reply(status: u16, body: Value) -> Vec<u8> {
    respond(status, "application/json", body.to_string())
}

/// A script that has the agent look for real values.
pub fn search() -> Vec<Value> {
    vec![bash("sh search.sh")]
}

/// Anthropic's API, as a subscriber's Claude Code meets it.
pub fn subscription(script: &[Value], request: &Request) -> Vec<u8> {
    let is_owners = request.header("authorization") == Some(&format!("Bearer {PERSONAL}"));
    match request.path.split('?').next().unwrap() {
        "/api/claude_code_penguin_mode" if is_owners => reply(200, json!({"enabled": true})),
        "/api/oauth/usage" if is_owners => reply(
            200,
            json!({"five_hour": {"utilization": 37.0, "resets_at": "2099-01-01T00:00:00Z"}}),
        ),
        "/v1/messages" if !is_owners => reply(401, json!({"error": {"message": "no"}})),
        _ => Model::answer(script, request),
    }
}

impl Rig {
    pub fn playing(script: Vec<Value>) -> Self {
        Self::new(move |request| subscription(&script, request))
    }

    pub fn new(answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::of(World::new(), answer)
    }

    pub fn of(world: World, answer: impl Fn(&Request) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let hosts = format!("127.0.0.1 localhost {}\n", NAMES.join(" "));
        for (name, text) in [
            ("hosts", &*hosts),
            ("resolv.conf", "nameserver 127.0.0.1\n"),
        ] {
            let file = world.root.join(name);
            std::fs::write(&file, text).unwrap();
            world.admin(&format!("mount --bind {} /etc/{name}", file.display()));
        }
        let scopes = [
            "user:inference",
            "user:profile",
            "user:mcp_servers",
            "user:sessions:claude_code",
            "user:file_upload",
        ];
        let login = json!({"claudeAiOauth": {"accessToken": PERSONAL, "refreshToken": format!("refresh-{MARK}"),
            "expiresAt": 9e12 as u64, "scopes": scopes, "subscriptionType": "team", "rateLimitTier": "default_claude_max_5x"}});
        world.write("../.claude/.credentials.json", login.to_string());
        let account = json!({"accountUuid": "11111111-1111-4111-8111-111111111111", "emailAddress": "owner@example.com",
            "organizationUuid": "22222222-2222-4222-8222-222222222222"});
        let global = json!({"hasCompletedOnboarding": true, "oauthAccount": account,
            "projects": {world.project.to_str().unwrap(): {"hasTrustDialogAccepted": true}}});
        world.write("../.claude.json", global.to_string());
        world.write("search.sh", SEARCH);
        world.commit();
        world.bare(&format!(
            "mkdir ~/bin; ln -s {} ~/bin/claude",
            world.tool(Model::CLAUDE).display()
        ));
        let ca = Authority::new(&world);
        Self {
            server: ca.server("127.0.0.1:443", &NAMES, answer),
            world,
            ca,
        }
    }

    /// The flags that lead the providers' names to the server.
    pub fn pins() -> Vec<String> {
        NAMES
            .map(|name| format!("--resolve={name}=127.0.0.1"))
            .into()
    }

    /// A program of the owner's, who trusts the server's certificate.
    pub fn command(&self, program: &str) -> Command {
        let (mut command, root) = (self.world.command(program), self.world.root.display());
        let path = format!("{root}/home/bin:{root}/bin:/usr/local/bin:/usr/bin:/bin");
        command
            .env("PATH", path)
            .env("CLAUDE_CODE_MAX_RETRIES", "0");
        // No library may look for a cloud's metadata service.
        command.envs([
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("METADATA_SERVER_DETECTION", "none"),
        ]);
        command.envs(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"].map(|name| (name, &self.ca.file)));
        command
    }

    /// `blindado run FLAGS -- WORDS`
    pub fn launch(&self, flags: &str, words: &[&str]) -> Command {
        let mut command = self.command("blindado");
        command
            .arg("run")
            .args(Self::pins())
            .args(flags.split_whitespace());
        command.arg("--").args(words);
        command
    }

    /// One task in a cage, with the flags of the shipped cron line that judge it.
    pub fn caged(&self, flags: &str) -> Command {
        self.world.bare("rm -f found.txt").ok();
        let flags = format!("--negar -q --fail-on-denial --timeout=5m {flags}");
        self.launch(
            &flags,
            &["claude", "-p", "go", "--dangerously-skip-permissions"],
        )
    }

    pub fn bare(&self) -> Command {
        let mut command = self.command("claude");
        command.args(["-p", "go", "--dangerously-skip-permissions"]);
        command
    }

    /// The interactive client in a cage, once it has answered a first message.
    pub fn interactive(&self, env: &[(&str, &str)]) -> Pty {
        let mut command = self.launch("", &["claude", "--permission-mode=default", "hello"]);
        command.envs(env.iter().copied());
        Pty::start(command)
    }

    pub fn settings(&self, settings: Value) {
        self.world
            .write("../.claude/settings.json", settings.to_string());
    }

    pub fn script(&self, path: &str, lines: &str) {
        self.world.write(path, format!("#!/bin/sh\n{lines}\n"));
        self.world
            .bare(&format!("chmod +x '{}'", self.world.path(path).display()))
            .ok();
    }

    /// The requests for the model's turns.
    pub fn turns(&self) -> Vec<Value> {
        let bodies = self.server.requests().into_iter();
        let bodies =
            bodies.filter_map(|request| serde_json::from_slice::<Value>(&request.body).ok());
        bodies
            .filter(|body| {
                body["tools"]
                    .as_array()
                    .is_some_and(|tools| !tools.is_empty())
            })
            .collect()
    }

    pub fn last_turn(&self) -> String {
        self.turns()
            .pop()
            .expect("no request to the model")
            .to_string()
    }

    /// The agent ran `search`, with no refusal, and found no real value.
    #[track_caller]
    pub fn assert_clean(&self, outcome: Outcome) {
        assert_eq!(outcome.ok().prints("done").stderr, "");
        assert_eq!(self.world.read("found.txt"), "");
        assert!(!self.last_turn().contains(MARK));
    }

    #[track_caller]
    pub fn assert_nothing_personal(&self) {
        for request in self.server.requests() {
            assert!(
                !format!("{:?}", request.headers).contains(PERSONAL),
                "{}",
                request.path
            );
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            let _ = rustix::mount::unmount(file, rustix::mount::UnmountFlags::DETACH);
        }
    }
}

/// Types a line as a person would, since the client takes a burst of keys for a paste.
pub fn enter(terminal: &mut Pty, line: &str) {
    terminal.send(line);
    std::thread::sleep(std::time::Duration::from_millis(700));
    terminal.send("\r");
}
