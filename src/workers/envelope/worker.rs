//! Runs the document parsers in a cage that has no network and none of the owner's files.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;

use super::{Document, Format};
use crate::cage::confined::Confined;

/// The hidden subcommand that runs [`serve`].
pub const SUBCOMMAND: &str = "parse-document";
const MEMORY_LIMIT: u64 = 1 << 30;
const TIME_LIMIT: Duration = Duration::from_secs(60);

type Answer = Result<Document, String>;

pub(super) fn parse_in_cage(format: Format, bytes: &[u8]) -> Result<Document> {
    let format = format
        .to_possible_value()
        .context("a format with no name")?;
    let output = Confined::own([SUBCOMMAND, format.get_name()])
        .memory(MEMORY_LIMIT)
        .timeout(TIME_LIMIT)
        .run(bytes)
        .context("parsing it in a cage failed")?;
    ensure!(
        output.status == 0,
        "it is damaged, or needs more memory than the limit of {MEMORY_LIMIT} bytes"
    );
    serde_json::from_slice::<Answer>(&output.stdout)?.map_err(|reason| anyhow!(reason))
}

/// Parses standard input, and prints the result as JSON.
pub fn serve(format: Format) -> Result<()> {
    let (mut bytes, mut document) = (Vec::new(), Document::default());
    std::io::stdin().read_to_end(&mut bytes)?;
    let parsed = document.add(format, &bytes, 0);
    let answer: Answer = parsed
        .map(|()| document)
        .map_err(|error| format!("{error:#}"));
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&answer)?)?)
}
