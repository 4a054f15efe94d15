//! `blindado allow`: grants something to the running cages, or to later ones, and lists and revokes that.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use crate::base::text::{self, printable, shell_word};
use crate::host::audit::{Event, Reader};
use crate::host::config::grants::File;
use crate::host::config::{self, Flags};
use crate::host::gate::owner::{self, Request};
use crate::host::runs::{Run, RunId};
use crate::policy::secrets::dotenv;
use crate::policy::{Action, Endpoint, Grant, State, Verdict};

const OFFER_LIMIT: usize = 50;

/// Grant the agent a host, a folder, a port or a login, without restarting it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado allow registry.example.com          in this project's running cages
  blindado allow --project --read ../shared    and in its later runs
  blindado allow '*.example.com' --save        and in every project's
  blindado allow --dev .env:DATABASE_URL       this value is for development only
  blindado allow --bind .env:API_KEY=api.example.com
  blindado allow --last                        choose among the hosts that the last run was refused
  blindado allow --list                        what lasts; --revoke takes the same words")]
pub struct Args {
    #[command(flatten)]
    wanted: Wanted,
    /// Also keep it for this project's later runs
    #[arg(long)]
    project: bool,
    /// Also keep it for every project; a host goes into your config.toml
    #[arg(long, conflicts_with = "project")]
    save: bool,
    /// Offer the hosts that the last run was refused; once it has ended, a yes saves the host
    #[arg(long, conflicts_with = "Wanted", required_unless_present_any = ["Wanted", "list"])]
    last: bool,
    /// List the grants and refusals that are kept
    #[arg(long, conflicts_with_all = ["Wanted", "last"])]
    list: bool,
    /// Forget these grants or refusals, from the next run on
    #[arg(long, conflicts_with_all = ["last", "list", "save"])]
    revoke: bool,
    /// This run, in place of this project's
    #[arg(long)]
    run: Option<RunId>,
}

#[derive(clap::Args)]
struct Wanted {
    /// Read from a host or *.domain, with or without a port
    #[arg(value_name = "HOST[:PORT]")]
    hosts: Vec<String>,
    /// Read a folder or file outside the project
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a port of the cage reachable on the host's loopback
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Make a port of the host's loopback reachable in the cage
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    host_port: Vec<u16>,
    /// Move up to publicador, where each push and request needs a yes
    #[arg(long)]
    publicador: bool,
    /// Read this remote with your login, by HOST/PATH; without a name, all the project's remotes
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    repository: Vec<String>,
    /// Call this MCP tool with no question
    #[arg(long, value_name = "SERVER/TOOL")]
    tool: Vec<String>,
    /// Sign commits and tags with your key
    #[arg(long)]
    signing: bool,
    /// Show a secret file, or one key of it, as it is for development only; this is kept
    #[arg(long, value_name = "FILE[:KEY]")]
    dev: Vec<String>,
    /// Let the agent send to a host, and have the proxy put in this key's real value; this is kept
    #[arg(long, value_name = "FILE:KEY=HOST")]
    bind: Vec<String>,
}

impl Wanted {
    /// What is revoked need no longer exist.
    fn grants(&self, context: &Context, must_exist: bool) -> Result<Vec<Grant>> {
        let real = |path: &std::path::Path| {
            let path = crate::base::links::resolve(&context.cwd.join(path));
            ensure!(
                !must_exist || path.exists(),
                "{} does not exist",
                text::printable_path(&path)
            );
            Ok(path)
        };
        let setting = |spelled: &str| {
            let (file, key) = spelled
                .rsplit_once(':')
                .map_or((spelled, None), |(file, key)| (file, Some(key.to_owned())));
            let path = real(file.as_ref())?;
            let has_key = |key: &String| {
                text::read(&path, 1 << 20)
                    .is_ok_and(|text| dotenv::settings(&text).any(|(name, _)| name == key))
            };
            ensure!(
                !must_exist || path.is_file() && key.as_ref().is_none_or(has_key),
                "{} is no file, or has no such key",
                printable(file)
            );
            Ok((
                path.strip_prefix(&context.project)
                    .ok()
                    .context("it has to be a file of the project")?
                    .to_owned(),
                key,
            ))
        };
        let mut grants = Vec::from_iter(self.hosts.iter().cloned().map(Grant::Host));
        for path in &self.read {
            let path = real(path)?;
            let is_wide = [&context.project, &context.dirs.home]
                .iter()
                .any(|own| own.starts_with(&path));
            ensure!(
                !is_wide && !path.starts_with("/proc"),
                "{} holds the project or your home; name a folder beside them",
                text::printable_path(&path)
            );
            grants.push(Grant::Read(path));
        }
        grants.extend(self.publish.iter().copied().map(Grant::Publish));
        grants.extend(self.host_port.iter().copied().map(Grant::HostPort));
        grants.extend(self.publicador.then_some(Grant::Publicador));
        ensure!(
            self.tool.iter().all(|name| name.contains('/')),
            "name a tool as SERVER/TOOL"
        );
        grants.extend(self.tool.iter().cloned().map(Grant::Tool));
        grants.extend(self.signing.then_some(Grant::Signing));
        for name in &self.repository {
            let remotes = crate::host::credentials::remotes_of(&context.project)?;
            let mut names = Vec::from_iter(
                remotes
                    .iter()
                    .map(|remote| remote.name())
                    .filter(|one| name.is_empty() || one == name),
            );
            names.extend(
                (!must_exist && !name.is_empty() && names.is_empty()).then(|| name.clone()),
            );
            ensure!(
                !names.is_empty(),
                "the project has no such remote; name one as git.example.com/team/app"
            );
            names.dedup();
            grants.extend(names.into_iter().map(Grant::Repository));
        }
        for spelled in &self.dev {
            grants.push(setting(spelled).map(|(file, key)| Grant::Development { file, key })?);
        }
        for spelled in &self.bind {
            let form = "--bind takes FILE:KEY=HOST, as in .env:API_KEY=api.example.com";
            let (named, host) = spelled.split_once('=').context(form)?;
            let (file, key) = setting(named)?;
            Endpoint::parse(host, 443).context(form)?;
            grants.push(Grant::Binding {
                file,
                key: key.context(form)?,
                host: host.into(),
            });
        }
        Ok(grants)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Span {
    Run,
    Project,
    All,
}

pub fn run(args: Args) -> Result<u8> {
    let context = Context::here()?;
    let files = [
        (File::of_project(&context.dirs, &context.project), "project"),
        (File::of_all(&context.dirs), "always"),
    ];
    if args.list {
        return list(&files).map(|()| 0);
    }
    let named = || Run::find(&context.dirs, &context.project, args.run.as_ref());
    let span = match (args.project, args.save) {
        (true, _) => Span::Project,
        (_, true) => Span::All,
        _ => Span::Run,
    };
    if args.last {
        return offer(&context, &named()?, span).map(|()| 0);
    }
    let grants = args.wanted.grants(&context, !args.revoke)?;
    if args.revoke {
        for grant in &grants {
            let was_kept = files[0].0.answer(grant, None)? | files[1].0.answer(grant, None)?;
            ensure!(
                was_kept,
                "{} is not kept; see `blindado allow --list`, and your config.toml",
                printable(&grant.to_string())
            );
            text::say(format!(
                "{grant} is forgotten; a cage that is running keeps it"
            ));
        }
        return Ok(0);
    }
    let runs = match args.run {
        Some(_) => vec![named()?],
        None => Run::of_project(&context.dirs, &context.project)?,
    };
    grants
        .into_iter()
        .try_for_each(|grant| allow(&context, &runs, grant, span))
        .map(|()| 0)
}

fn list(files: &[(File, &str)]) -> Result<()> {
    for (file, span) in files {
        let kept = file.read()?;
        let granted = kept.granted.iter().map(|grant| (*span, grant));
        for (word, grant) in granted.chain(kept.refused.iter().map(|grant| ("never", grant))) {
            writeln!(io::stdout(), "{word:<8} {}", printable(&grant.to_string()))?;
        }
    }
    Ok(())
}

fn allow(context: &Context, runs: &[Run], grant: Grant, span: Span) -> Result<()> {
    let is_for_later = matches!(grant, Grant::Development { .. } | Grant::Binding { .. });
    let is_projects = is_for_later || matches!(grant, Grant::Signing | Grant::Repository(_));
    ensure!(
        span != Span::All || !is_projects,
        "{grant} is granted for one project at a time; use --project"
    );
    if let Grant::Host(host) = &grant {
        crate::policy::url_pattern::UrlPattern::of_host(host)?;
    }
    match (&grant, span) {
        (Grant::Host(host), Span::All) => text::say(format!(
            "{host} is saved in {}",
            config::save_host(&context.dirs, host)?.display()
        )),
        (_, Span::All) => {
            File::of_all(&context.dirs).answer(&grant, Some(true))?;
            text::say(format!("{grant} is kept for every project"));
        }
        _ if span == Span::Project || is_for_later => {
            File::of_project(&context.dirs, &context.project).answer(&grant, Some(true))?;
            text::say(format!("{grant} is kept for this project's later runs"));
        }
        _ => {}
    }
    let mut applied = span != Span::Run || is_for_later;
    for run in runs.iter().filter(|run| run.is_active() && !is_for_later) {
        let (request, outcome) = match grant.clone() {
            Grant::Host(host) => (
                Request::Allow { host: host.clone() },
                format!("can now read from {host}"),
            ),
            other => (Request::Grant(other), format!("now has {grant}")),
        };
        if owner::call(run, request)?.is_some() {
            text::say(format!("run {} {outcome}", run.id));
            applied = true;
        }
    }
    let flag = if matches!(grant, Grant::Host(_)) {
        "--save"
    } else {
        "--project"
    };
    ensure!(
        applied,
        "no cage is running here; `blindado allow {flag} {grant}` allows it in later runs"
    );
    Ok(())
}

/// The agent chose these names, so none is allowed without a yes of its own.
fn offer(context: &Context, run: &Run, span: Span) -> Result<()> {
    let hosts = still_refused(context, run)?;
    if hosts.is_empty() {
        text::say(format!(
            "run {} was refused no host that is left to allow",
            run.id
        ));
        return Ok(());
    }
    text::say(format!(
        "run {} was refused these hosts; allow only those that you know",
        run.id
    ));
    let span = if span == Span::Run && !run.is_active() {
        Span::All
    } else {
        span
    };
    let (flag, words) = match span {
        Span::All => (" --save", "in every project from now on"),
        Span::Project => (" --project", "in this project from now on"),
        Span::Run => ("", "in this run"),
    };
    for host in hosts {
        let shown = text::printable(&shell_word(&host));
        if !io::stdin().is_terminal() {
            writeln!(io::stdout(), "blindado allow{flag} {shown}")?;
            continue;
        }
        if text::confirm(&format!("Allow reading from {shown} {words}?"))? {
            allow(context, std::slice::from_ref(run), Grant::Host(host), span)?;
        }
    }
    Ok(())
}

fn still_refused(context: &Context, run: &Run) -> Result<Vec<String>> {
    let policy = context.policy(&Flags::default(), None)?;
    let unlisted = |host: &str| {
        // A name that starts with a dash would read as a flag in the command that is offered.
        let endpoint = Endpoint::parse(host, 443)
            .ok()
            .filter(|_| !host.starts_with('-'));
        endpoint.is_some_and(|endpoint| {
            let now = policy.decide(&Action::Connect(endpoint), &State::default());
            let would_help = |remedy: &String| remedy.starts_with("--allow-host");
            now.verdict == Verdict::Deny
                && now.rule.is_none()
                && now.remediation.iter().any(would_help)
        })
    };
    let mut hosts = Vec::new();
    for record in Reader::open(run)? {
        match record?.event {
            Event::Decision {
                unlisted_host: Some(host),
                ..
            } if hosts.len() < OFFER_LIMIT && !hosts.contains(&host) && unlisted(&host) => {
                hosts.push(host)
            }
            Event::Allowed { host } if run.is_active() => hosts.retain(|other| *other != host),
            _ => {}
        }
    }
    Ok(hosts)
}
