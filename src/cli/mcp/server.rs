//! The flags that name a server and furnish its cage.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};

use crate::base::text;
use crate::cli::context::Context;
use crate::host::config::Flags;
use crate::host::mcp::{self, Entry};
use crate::policy::Policy;
use crate::policy::sections::mcp::{ProjectAccess, Server};

#[derive(clap::Args)]
pub struct ServerArgs {
    /// The server's name in rules, pins and [mcp.servers.NAME]; alone, a configured server
    #[arg(long)]
    name: Option<String>,
    /// A Streamable HTTP server
    #[arg(long, conflicts_with = "program")]
    url: Option<String>,
    /// A header for --url; ${NAME} in it is your variable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The profile whose rules decide the calls [default: escritor]
    #[arg(short, long, value_name = "NAME")]
    profile: Option<String>,
    /// Add the rules of a file
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// What the server's cage shows of the project
    #[arg(long, value_name = "ACCESS")]
    project: Option<ProjectAccess>,
    /// Show the server a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    allow_read: Vec<PathBuf>,
    /// Show the server a file or folder, writable
    #[arg(long, value_name = "PATH")]
    allow_write: Vec<PathBuf>,
    /// Let the server read from a host
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_host: Vec<String>,
    /// Let the server read from a host and send to it
    #[arg(long, value_name = "HOST[:PORT]")]
    allow_send: Vec<String>,
    /// Pass an environment variable to the server
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// The server's own command
    #[arg(last = true, value_name = "SERVER")]
    program: Vec<String>,
}

impl ServerArgs {
    pub fn load_policy(&self, context: &Context) -> Result<Policy> {
        let flags = Flags {
            profile: self.profile.clone(),
            policy: self.policy.clone(),
            ..Flags::default()
        };
        let policy = context.policy(&flags, None)?;
        policy.warnings.iter().for_each(text::say);
        Ok(policy)
    }

    /// The server that these flags name, if any.
    pub fn entry(self, context: &Context, policy: &Policy) -> Result<Option<Entry>> {
        let mut program = self.program.into_iter();
        let given = Server {
            command: program.next(),
            args: program.collect(),
            url: self.url,
            ..Server::default()
        };
        let mut entry = match self.name {
            name if given.is_defined() => Entry::given(name, given, policy),
            Some(name) => configured(context, policy, &[name])?.remove(0),
            None => return Ok(None),
        };
        let from_here = |path: PathBuf| match path.starts_with("~") {
            true => path,
            false => context.cwd.join(path),
        };
        let settings = &mut entry.settings;
        settings.project = self.project.or(settings.project);
        (settings.allow_read).extend(self.allow_read.into_iter().map(from_here));
        (settings.allow_write).extend(self.allow_write.into_iter().map(from_here));
        settings.allow_host.extend(self.allow_host);
        settings.allow_send.extend(self.allow_send);
        for (paths, access) in [
            (&mut settings.allow_read, ProjectAccess::Read),
            (&mut settings.allow_write, ProjectAccess::Write),
        ] {
            let is_project = |path: &mut PathBuf| {
                path.canonicalize()
                    .is_ok_and(|real| real == context.project)
            };
            if paths.extract_if(.., is_project).count() > 0 {
                settings.project = Some(access);
            }
        }
        for name in self.env {
            settings.env.insert(name.clone(), format!("${{{name}}}"));
        }
        for header in self.header {
            let (name, value) = (header.split_once(':')).context("--header takes `NAME: VALUE`")?;
            settings.headers.insert(name.into(), value.trim().into());
        }
        Ok(Some(entry))
    }
}

/// The configured servers of these names, or all.
pub fn configured(context: &Context, policy: &Policy, names: &[String]) -> Result<Vec<Entry>> {
    let mut entries = mcp::configured(&context.dirs, policy);
    ensure!(
        !entries.is_empty(),
        "no MCP server is configured; give its command after `--`, or --url"
    );
    let known: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    for name in names {
        let known_names = || known.join(", ");
        ensure!(
            known.contains(name),
            "there is no MCP server `{name}`, only: {}",
            known_names()
        );
    }
    entries.retain(|entry| names.is_empty() || names.contains(&entry.name));
    Ok(entries)
}
