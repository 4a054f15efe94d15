//! `blindado setup`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::CommandFactory;

use crate::base::dirs::Dirs;
use crate::base::text::{confirm, say};
use crate::tools::setup::{Layout, Scope};

/// Install the manual, completions and systemd units; as root, also the account and AppArmor profile
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado setup                        for you, in ~/.local/share
  sudo \"$(command -v blindado)\" setup   for the machine, in /usr/local

It lists each change, and asks before it makes any.")]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// List the changes, and make none
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Remove the files that setup installs
    #[arg(long)]
    remove: bool,
    /// Install for the machine under this folder [default for root: /usr/local]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// For packagers: write the machine's files below this folder, and activate nothing
    #[arg(long, value_name = "DIR")]
    destdir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    let (layout, cli) = (args.layout()?, super::Cli::command());
    let steps = match args.remove {
        true => layout.removal(cli)?,
        false => layout.installation(cli)?,
    };
    for step in &steps {
        writeln!(io::stdout(), "{step}")?;
    }
    if steps.is_empty() {
        say("there is nothing to change");
        return Ok(0);
    }
    if args.dry_run {
        return Ok(0);
    }
    if !args.yes && !is_confirmed()? {
        say("nothing was changed");
        return Ok(1);
    }
    // Under sudo with a strict umask, no other user could enter the new folders.
    if !matches!(layout.scope, Scope::User) {
        rustix::process::umask(0o022.into());
    }
    steps.iter().try_for_each(|step| step.carry_out())?;
    if !args.remove {
        say("done; `blindado doctor` tries a cage");
    }
    Ok(0)
}

impl Args {
    fn layout(&self) -> Result<Layout> {
        let is_root = rustix::process::geteuid().is_root();
        let scope = match &self.destdir {
            Some(root) => Scope::Package(root.clone()),
            None if is_root => Scope::System,
            None => Scope::User,
        };
        let base = match (&scope, &self.prefix) {
            (Scope::User, prefix) => {
                ensure!(
                    prefix.is_none(),
                    "--prefix needs root or --destdir; XDG_DATA_HOME moves a user's own files"
                );
                let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from);
                match data.filter(|data| data.is_absolute()) {
                    Some(data) => data,
                    None => Dirs::from_env()?.home.join(".local/share"),
                }
            }
            (_, Some(prefix)) => std::path::absolute(prefix)?,
            (_, None) => "/usr/local".into(),
        };
        Ok(Layout { scope, base })
    }
}

fn is_confirmed() -> Result<bool> {
    ensure!(
        io::stdin().is_terminal(),
        "nothing was changed: there is no terminal to ask at, so add --yes"
    );
    confirm("Make these changes?")
}
