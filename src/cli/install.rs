//! `blindado install` and `blindado uninstall`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use crate::base::dirs::Dirs;
use crate::base::text::{self, printable_path};
use crate::host::agents::rules::Wording;
use crate::host::config::Flags;
use crate::tools::install::{self, Setup};

/// Put the hook and the owner rules in a project, for Claude Code without the cage
#[derive(clap::Args)]
#[command(
    after_help = "The hook explains and asks, but only `blindado run` can hold a hostile agent.

Examples:
  blindado install .
  blindado install ~/shop publicador --lang es --owner Inés
  blindado install /srv/bot lector --negar   for runs that nobody watches"
)]
pub struct Args {
    /// The project's folder
    dir: PathBuf,
    /// lector (or leitor), escritor, publicador, or one of your own
    #[arg(default_value = "escritor")]
    profile: String,
    /// Deny instead of asking
    #[arg(long)]
    negar: bool,
    #[command(flatten)]
    wording: Wording,
}

/// Remove what `install` added to a project
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado uninstall .")]
pub struct Removal {
    /// The project's folder
    dir: PathBuf,
}

pub fn run(args: Args) -> Result<u8> {
    let project = folder(&args.dir)?;
    let context = Context {
        dirs: Dirs::from_env()?,
        cwd: project.clone(),
        project,
    };
    let flags = Flags {
        profile: Some(args.profile),
        ..Flags::default()
    };
    // A hook whose policy does not load would deny everything.
    let policy = context.policy(&flags, None)?;
    let setup = Setup {
        profile: &policy.profile,
        never_ask: args.negar,
        rules: &args.wording.rules(&context.project),
    };
    let changed = install::install(&context.project, &setup)?;
    let done = format!("installed the {} profile", policy.profile);
    tell(&context.project, &changed, &done, "already installed");
    Ok(0)
}

pub fn remove(args: &Removal) -> Result<u8> {
    let project = folder(&args.dir)?;
    let changed = install::uninstall(&project)?;
    tell(&project, &changed, "uninstalled", "not installed");
    Ok(0)
}

fn folder(path: &Path) -> Result<PathBuf> {
    let name = printable_path(path);
    let folder = path
        .canonicalize()
        .with_context(|| format!("cannot find the folder {name}"))?;
    ensure!(folder.is_dir(), "{name} is not a folder");
    Ok(folder)
}

fn tell(project: &Path, changed: &[PathBuf], done: &str, idle: &str) {
    let name = |path: &PathBuf| printable_path(path.strip_prefix(project).unwrap_or(path));
    let names: Vec<_> = changed.iter().map(name).collect();
    let project = project.display();
    text::say(match names.is_empty() {
        true => format!("{idle} in {project}; nothing was changed"),
        false => format!("{done} in {project}: {}", names.join(", ")),
    });
}
