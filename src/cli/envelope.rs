//! `blindado envelope`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::base::marking::{self, Mode};
use crate::workers::envelope::{Document, Reading};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  blindado envelope invoice.eml
  curl -s https://example.com | blindado envelope - --origin example.com
  blindado envelope patch.diff --mode boundary")]
pub struct Args {
    /// Text, email, HTML, PDF, CSV or xlsx; `-` is standard input
    file: PathBuf,
    /// Where the text came from [default: the file's name]
    #[arg(long, alias = "origem", value_name = "TEXT")]
    origin: Option<String>,
    /// How to mark it
    #[arg(long, alias = "modo", default_value = "mark")]
    mode: Mode,
    #[command(flatten)]
    reading: Reading,
    /// Print the envelope and the findings as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 if there is hidden text
    #[arg(long)]
    fail_on_hidden: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let document = Document::read(&args.file, &args.reading)?;
    let origin = args.origin.unwrap_or_else(|| match args.file.to_str() {
        Some("-") => "standard input".into(),
        _ => args.file.to_string_lossy().into_owned(),
    });
    let envelope = marking::wrap(&document.text(&args.reading), &origin, args.mode);
    let mut out = std::io::stdout();
    if args.json {
        let report = serde_json::json!({
            "version": 1, "origin": origin, "mode": args.mode, "envelope": envelope,
            "hidden": document.hidden, "unread": document.unread,
        });
        writeln!(out, "{report}")?;
    } else {
        out.write_all(envelope.as_bytes())?;
        document.warn();
    }
    Ok(u8::from(args.fail_on_hidden && !document.hidden.is_empty()))
}
