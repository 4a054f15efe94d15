mod files;
mod formats;
mod fuzz;
mod loading;
mod network;
mod properties;
mod tools;

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::base::dirs::Dirs;
use crate::policy::findings::Accesses;
use crate::policy::*;
use crate::workers::shell::with_analysis;

/// A scratch home with a project in it.
struct Owner {
    _folder: tempfile::TempDir,
    dirs: Dirs,
    project: PathBuf,
}

impl Owner {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        // Names that would be special inside the project mean nothing above it.
        let project = home.join("build/.claude/Añ[o]*");
        fs::create_dir_all(&project).unwrap();
        let dirs = Dirs {
            config: home.join(".config/blindado"),
            state: home.join(".local/state/blindado"),
            home,
        };
        Self {
            _folder: folder,
            dirs,
            project,
        }
    }

    /// `~/x` is in the home, and `x` in the project.
    fn path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/") {
            Some(rest) => self.dirs.home.join(rest),
            None => self.project.join(path),
        }
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn configure(&self, toml: &str) -> &Self {
        self.write("~/.config/blindado/config.toml", toml)
    }

    /// Loads with flags as they are typed, for an agent with one model host and one remote.
    fn try_load(&self, flags: &str) -> anyhow::Result<Policy> {
        #[derive(clap::Parser)]
        struct Command {
            #[command(flatten)]
            flags: Flags,
        }
        let words = ["test"].into_iter().chain(flags.split_whitespace());
        let command: Command = clap::Parser::parse_from(words);
        let subject = Subject {
            project: self.project.clone(),
            agent: Some("claude".to_owned()),
            agent_hosts: vec![AgentHost {
                endpoint: Endpoint::parse("model.example.com", 443)?,
                routes: vec![
                    "POST /v1/messages".to_owned(),
                    "GET /v1/models/*".to_owned(),
                ],
            }],
            remotes: vec![Remote {
                forge: None,
                endpoint: Endpoint::parse("git.example.com", 443)?,
                path: "/team/app.git".to_owned(),
            }],
        };
        load(&self.dirs, &command.flags, subject)
    }

    #[track_caller]
    fn load(&self, flags: &str) -> Policy {
        self.try_load(flags).unwrap()
    }

    #[track_caller]
    fn error(&self, flags: &str) -> String {
        format!("{:#}", self.try_load(flags).map(drop).unwrap_err())
    }
}

fn verdict(policy: &Policy, action: Action) -> Verdict {
    policy
        .decide(&with_analysis(action, policy), &State::default())
        .verdict
}
