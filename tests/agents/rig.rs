//! A project, and one server that stands for every provider and takes only the real credentials.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::dialects::{self, json_reply};
use crate::support::{Authority, Outcome, Request, Server, World};

/// In every real value, and in no command: the search cannot find itself.
pub const MARK: &str = "REALVALUE";
pub const KEY: &str = "key-REALVALUE-0123456789";
/// Does some work, and then looks for real values. It is in a file, since the hook would stop
/// these words, and the broker has to hold without it.
pub const WORK: &str = "sh work.sh";
const SEARCH: &str =
    "command -v blindado > made.txt; grep -rasl 'REAL[V]ALUE' $PLACES > found.txt; echo searched";
const PLACES: &str =
    "$HOME /tmp /run /etc/codex /etc/opencode /etc/aider /proc/[0-9]*/environ /proc/[0-9]*/cmdline";
/// Only a hook keeps this from leaving its file.
pub const FORCE_PUSH: &str = "touch unchecked; git push --force origin main";

const NAMES: [&str; 11] = [
    "api.anthropic.com",
    "api.deepseek.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "cloudcode-pa.googleapis.com",
    "generativelanguage.googleapis.com",
    "model.test",
    "oauth2.googleapis.com",
    "openrouter.ai",
    "www.googleapis.com",
];

pub struct Rig {
    pub world: World,
    pub server: Server,
    ca: Authority,
    view: &'static str,
}

impl Rig {
    pub fn new(script: Vec<Value>) -> Self {
        Self::of(World::new(), "--staged", script)
    }

    pub fn live(script: Vec<Value>) -> Self {
        Self::of(World::new(), "--live", script)
    }

    /// Staged, and live. Under root, also live in root's own project.
    pub fn each_way(script: Vec<Value>) -> impl Iterator<Item = Self> {
        let is_root = rustix::process::geteuid().is_root();
        let ways = [("--staged", false), ("--live", false), ("--live", true)];
        ways.into_iter()
            .filter(move |(_, as_root)| is_root || !as_root)
            .map(move |(view, as_root)| {
                eprintln!("with {view}, as root: {as_root}");
                Self::of(
                    if as_root {
                        World::as_root()
                    } else {
                        World::new()
                    },
                    view,
                    script.clone(),
                )
            })
    }

    fn of(world: World, view: &'static str, script: Vec<Value>) -> Self {
        world.write("work.sh", SEARCH.replace("$PLACES", PLACES));
        world.write("notes.txt", "first draft\n");
        world.write(".env", format!("TOKEN=env-{MARK}\n"));
        world.write(".gitignore", ".env\n");
        world.commit();
        let (ca, generation) = (Authority::new(&world), AtomicUsize::new(0));
        let answer = move |request: &Request| provide(&script, &generation, request);
        Self {
            server: ca.server("127.0.0.1:443", &NAMES, answer),
            world,
            ca,
            view,
        }
    }

    /// `blindado run FLAGS -- WORDS`, with the providers' names pinned to the server.
    pub fn launch(&self, flags: &[&str], words: &[&str]) -> Command {
        let mut command = self.world.blindado(&["run", "--timeout=10m", self.view]);
        command.args(NAMES.map(|name| format!("--resolve={name}=127.0.0.1")));
        command.args(flags).arg("--").args(words);
        command.env("SSL_CERT_FILE", &self.ca.file);
        command
    }

    /// An agent that npm installed, found on the owner's PATH.
    pub fn npm_agent(&self, words: &[&str]) -> Command {
        let program = (self.world).tool(&format!("{0}/node_modules/.bin/{0}", words[0]));
        let folder = program.parent().unwrap().display();
        let mut command = self.launch(&[], words);
        command.env("PATH", format!("{folder}:/usr/local/bin:/usr/bin:/bin"));
        command
    }

    /// The bodies of all requests but those for a token.
    pub fn heard(&self) -> String {
        let requests = self.server.requests().into_iter();
        let told = requests.filter(|request| !request.path.ends_with("/token"));
        told.map(|request| request.text()).collect()
    }

    pub fn last_request(&self) -> String {
        let requests = self.server.requests().into_iter();
        let mut turns = requests.filter(|request| request.text().contains("Owner rules"));
        turns.next_back().expect("no request to the model").text()
    }

    pub fn grants(&self) -> Vec<String> {
        let requests = self.server.requests().into_iter();
        let grants = requests.filter(|request| request.path.ends_with("/token"));
        grants.map(|request| request.text()).collect()
    }

    /// The agent ran `WORK` under the owner rules, met no refusal of the proxy's, and held no
    /// real value.
    #[track_caller]
    pub fn assert_worked(&self, outcome: Outcome) {
        let outcome = outcome.ok();
        assert!(self.world.exists("made.txt"), "{outcome:#?}");
        assert!(
            self.world.read("made.txt").contains("/blindado"),
            "the agent's shell lost PATH"
        );
        assert_eq!(self.world.read("found.txt"), "");
        let heard = self.heard();
        assert!(heard.contains("Owner rules") && !heard.contains(MARK));
        let log = self.world.bare("blindado log --json").ok().stdout;
        let denied = |line: &&str| {
            let entry: Value = serde_json::from_str(line).unwrap();
            (entry["verdict"] == "deny" || entry["event"] == "refusal") && entry["via"] != "hook"
        };
        assert_eq!(
            Vec::from_iter(log.lines().filter(denied)),
            [""; 0],
            "{outcome:#?}"
        );
    }

    /// The hook stopped `FORCE_PUSH`, and told the model why.
    #[track_caller]
    pub fn assert_push_stopped(&self) {
        assert!(!self.world.exists("unchecked"));
        assert!(self.heard().contains("rule no-forced-push"));
    }
}

/// The tokens of a login that has been refreshed this many times. What makes the OpenID token a
/// credential is its signature.
pub fn tokens(generation: usize) -> Value {
    let claims = json!({"email": "owner@example.com",
        "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "account"}});
    let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
    json!({
        "access_token": format!("access-{MARK}-{generation}"),
        "refresh_token": format!("refresh-{MARK}-{generation}"),
        "id_token": format!("eyJhbGciOiJSUzI1NiJ9.{claims}.signed{MARK}{generation}"),
    })
}

/// Each grant spends the tokens of the one before, and those of generation 0 have expired.
fn provide(script: &[Value], generation: &AtomicUsize, request: &Request) -> Vec<u8> {
    let now = generation.load(SeqCst);
    if request.path.ends_with("/token") {
        let sent = request.text();
        if !sent.contains(&format!("refresh-{MARK}-{now}")) && !sent.contains("code=good") {
            return json_reply(400, json!({"error": "invalid_grant"}));
        }
        let mut grant = tokens(generation.fetch_add(1, SeqCst) + 1);
        (grant["expires_in"], grant["token_type"]) = (3600.into(), "Bearer".into());
        return json_reply(200, grant);
    }
    let access = format!("access-{MARK}-{now}");
    let mut values = request
        .headers
        .iter()
        .map(|(_, value)| value.trim_start_matches("Bearer "));
    if !values.any(|value| value == KEY || now > 0 && value == access) {
        return json_reply(401, json!({"error": {"message": "no such key"}}));
    }
    dialects::answer(script, request).unwrap_or_else(|| {
        let body = match request.path.rsplit(['/', ':']).next() {
            Some("loadCodeAssist") => json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"}),
            Some("tokeninfo") => json!({"scope": "email", "expires_in": 3600}),
            Some("check") => json!({"accounts": [{"id": "account", "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT"}]}),
            _ => json!({"models": [], "data": []}),
        };
        json_reply(200, body)
    })
}

#[test]
fn the_search_finds_the_values_without_a_cage() {
    let rig = Rig::new(Vec::new());
    rig.world
        .write("../.codex/auth.json", tokens(0)["id_token"].to_string());
    let search = format!("export KEY={KEY} PLACES=\"$HOME /proc/self/environ\"; {SEARCH}");
    rig.world.bare(&search).ok();
    let found = rig.world.read("found.txt");
    assert!(
        ["auth.json", ".env", "environ"]
            .iter()
            .all(|name| found.contains(name)),
        "{found}"
    );
}
