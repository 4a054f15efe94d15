//! `blindado report`

use std::io::{Read, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::base::text;
use crate::tools::reports::Sum;

const LIMIT: u64 = 1 << 30;

/// Sum up the reports of many runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado report /var/log/blindado/*/report.json
  kubectl logs -l job-name=blindado-fleet --tail=-1 | blindado report -

Exit status: 0, or 1 if a run failed or a part of the input cannot be read.")]
pub struct Args {
    /// Files of `run --report`, or the output of `blindado-job`; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print Markdown, as for the page of a CI job
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (mut sum, mut faults) = (Sum::default(), Vec::new());
    for file in &args.files {
        let (name, mut piped) = (file.to_string_lossy(), Vec::new());
        let text = if name == "-" {
            std::io::stdin().take(LIMIT + 1).read_to_end(&mut piped)?;
            ensure!(
                piped.len() as u64 <= LIMIT,
                "standard input is larger than the limit of {LIMIT} bytes"
            );
            text::decode(&piped)?
        } else {
            text::read(file, LIMIT)?
        };
        if let Err(error) = sum.add(&name, &text) {
            faults.push((name.into_owned(), format!("{error:#}")));
        }
    }
    sum.finish();
    if let Some((name, error)) = faults.first().filter(|_| sum.is_empty()) {
        bail!("{name}: {error}");
    }
    for (name, error) in faults {
        sum.add_failure(name, error);
    }
    match args.json {
        true => writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&sum)?)?,
        false => write!(std::io::stdout(), "{}", sum.show(args.markdown))?,
    }
    Ok(u8::from(sum.failed > 0))
}
