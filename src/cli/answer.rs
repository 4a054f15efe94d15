//! `blindado approve` and `blindado deny`: answer a hold.

use anyhow::{Context, Result};

use crate::base::dirs::Dirs;
use crate::base::text;
use crate::host::gate::owner::{self, Request};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado pending
  blindado approve 3f9c01b27a4e
  blindado deny 3f9c01b27a4e")]
pub struct Args {
    /// The id that `blindado pending` shows
    id: String,
}

pub fn run(Args { id }: Args, approve: bool) -> Result<u8> {
    let gone = format!(
        "{id} is not waiting: it was answered, has expired, or is mistyped; see `blindado pending`"
    );
    let mut holds = owner::all_holds(&Dirs::from_env()?)?.into_iter();
    let (run, hold) = holds.find(|(_, h)| h.id == id).context(gone.clone())?;
    owner::call(&run, Request::Answer { id, approve })?.context(gone)?;
    let done = if approve { "approved once" } else { "denied" };
    text::say(format!("{done}: {} {}", hold.action, hold.resource));
    Ok(0)
}
