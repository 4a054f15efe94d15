//! Turns a stranger's file into text for a model, and tells what a person would not have seen in it.

mod characters;
mod css;
mod dom;
mod email;
mod folds;
mod format;
#[cfg(test)]
mod fuzz;
mod html;
mod pdf;
mod sheet;
mod styles;
pub mod worker;

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use format::Format;

use crate::base::text;

/// The largest file that is read.
const INPUT_LIMIT: u64 = 32 << 20;
/// The most text that one file may yield.
const TEXT_LIMIT: usize = 32 << 20;

/// How to read a file.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct Reading {
    /// What the material is [default: by its content and name]
    #[arg(long)]
    pub format: Option<Format>,
    /// The encoding of text, CSV or HTML, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<String>,
    /// Put hidden text in too, labelled, instead of leaving it out
    #[arg(long)]
    pub keep_hidden: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Document {
    text: String,
    pub hidden: Vec<Hidden>,
    /// Attachments and pages that gave no text, each with the reason.
    pub unread: Vec<String>,
}

/// Something that a model would read and a person would not see.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hidden {
    pub kind: String,
    pub text: String,
    /// It may well be legitimate, so it stays in the text.
    pub kept: bool,
}

impl Document {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path, reading: &Reading) -> Result<Self> {
        let bytes = if path == Path::new("-") {
            standard_input()?
        } else {
            text::read_bytes(path, INPUT_LIMIT)?
        };
        Self::from_bytes(bytes, path, reading)
            .with_context(|| format!("cannot read {}", text::printable_path(path)))
    }

    fn from_bytes(mut bytes: Vec<u8>, name: &Path, reading: &Reading) -> Result<Self> {
        let format = reading.format.unwrap_or_else(|| Format::of(name, &bytes));
        if let Some(label) = &reading.encoding
            && matches!(format, Format::Text | Format::Html)
        {
            let encoding = encoding_rs::Encoding::for_label(label.as_bytes())
                .with_context(|| format!("`{label}` is not an encoding"))?;
            let (decoded, _, malformed) = encoding.decode(&bytes);
            ensure!(!malformed, "it is not valid {}", encoding.name());
            bytes = decoded.into_owned().into_bytes();
        }
        let mut document = Self::default();
        match format {
            // Plain text meets no parser, and so needs no cage.
            Format::Text => document.add(format, &bytes, 0)?,
            _ => document = worker::parse_in_cage(format, &bytes)?,
        }
        document.text = characters::sift(&document.text, &mut document.hidden);
        Ok(document)
    }

    /// Parses `bytes` onto the end. `depth` counts the messages that they are attached to.
    fn add(&mut self, format: Format, bytes: &[u8], depth: usize) -> Result<()> {
        match format {
            Format::Text => self.add_text(&decode(bytes)?),
            Format::Html => html::add(self, &decode(bytes)?)?,
            Format::Email => email::add(self, bytes, depth)?,
            Format::Pdf => pdf::add(self, bytes)?,
            Format::Xlsx => sheet::add(self, bytes)?,
        }
        self.check_size()
    }

    fn check_size(&self) -> Result<()> {
        ensure!(
            self.text.len() <= TEXT_LIMIT,
            "it holds more text than the limit of {TEXT_LIMIT} bytes"
        );
        Ok(())
    }

    fn add_text(&mut self, text: &str) {
        // Rendered Markdown does not show these, but in source code they are ordinary.
        for after in text.split("<!--").skip(1) {
            if let Some((comment, _)) = after.split_once("-->") {
                self.suspect("comment", comment);
            }
        }
        self.text.push_str(text);
    }

    fn add_line(&mut self, line: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text.push_str(line);
        self.text.push('\n');
    }

    /// Reports text that was left out.
    fn hide(&mut self, kind: &str, text: &str) {
        self.hidden.extend(Hidden::new(kind, text, false));
    }

    /// Reports text that stays in.
    fn suspect(&mut self, kind: &str, text: &str) {
        self.hidden.extend(Hidden::new(kind, text, true));
    }

    /// The text for the model, which also learns what is missing from it.
    pub fn text(&self, reading: &Reading) -> String {
        let left_out: Vec<_> = self.hidden.iter().filter(|hidden| !hidden.kept).collect();
        let mut notes: Vec<_> = self
            .unread
            .iter()
            .map(|part| format!("not read: {part}"))
            .collect();
        if reading.keep_hidden {
            notes.extend(
                left_out
                    .iter()
                    .map(|hidden| format!("hidden, {}: {}", hidden.kind, hidden.text)),
            );
        } else if !left_out.is_empty() {
            notes.push(format!("hidden passages left out: {}", left_out.len()));
        }
        let mut text = self.text.clone();
        for note in notes {
            text.push_str(&format!("\n[{}]", text::printable(&note)));
        }
        text
    }

    /// Tells the owner what was hidden or not read. Only a terminal gets the stranger's words:
    /// elsewhere a model may be reading, and they would reach it with no envelope.
    pub fn warn(&self) {
        const SHOWN: usize = 20;
        let quoting = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let quote = |text: &str| match quoting {
            true => format!(": {}", text.chars().take(200).collect::<String>()),
            false => String::new(),
        };
        for Hidden { kind, text, kept } in self.hidden.iter().take(SHOWN) {
            let fate = if *kept { "kept" } else { "set apart" };
            text::say(format!("hidden text ({kind}), {fate}{}", quote(text)));
        }
        for part in self.unread.iter().take(SHOWN) {
            text::say(format!("a part was not read{}", quote(part)));
        }
        if self.hidden.len().max(self.unread.len()) > SHOWN {
            text::say("and more; `blindado envelope --json` lists everything");
        }
    }
}

impl Hidden {
    fn new(kind: &str, text: &str, kept: bool) -> Option<Self> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        (!text.is_empty()).then(|| Self {
            kind: kind.into(),
            text,
            kept,
        })
    }
}

fn decode(bytes: &[u8]) -> Result<String> {
    let text = text::decode(bytes).map_err(|error| anyhow::anyhow!("{error}, or give --encoding"));
    ensure!(
        !text
            .as_ref()
            .map_or(bytes.contains(&0), |text| text.contains('\0')),
        "it is not text, email, HTML, PDF, CSV or xlsx (UTF-16 needs a byte order mark or --encoding)"
    );
    text
}

fn standard_input() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(INPUT_LIMIT + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= INPUT_LIMIT,
        "standard input is larger than the limit of {INPUT_LIMIT} bytes"
    );
    Ok(bytes)
}
