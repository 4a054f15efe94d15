//! `blindado doctor`

use anyhow::Result;

use crate::base::dirs::Dirs;
use crate::base::text::printable_block;
use crate::cage::probe::{self, Finding};

/// Try each layer of the cage on this machine, and say how to mend what fails
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  blindado doctor\n\nExit status: 0 if a cage works, 1 if a layer failed."
)]
pub struct Args {}

impl Args {
    pub fn run(self) -> Result<u8> {
        let findings = probe::all(&Dirs::from_env()?);
        for Finding {
            layer,
            result,
            shortfall,
        } in &findings
        {
            let (mark, detail) = match result {
                Ok(detail) => shortfall.as_ref().map_or(("ok", detail.clone()), |what| {
                    ("part", format!("{detail}\n{what}"))
                }),
                Err(error) => ("FAIL", format!("{error:#}")),
            };
            println!(
                "{mark:<5}{layer:<12}{}",
                printable_block(&detail).replace('\n', &format!("\n{:17}", ""))
            );
        }
        Ok(findings
            .iter()
            .any(|finding| finding.result.is_err())
            .into())
    }
}
