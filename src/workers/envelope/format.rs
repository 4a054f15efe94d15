//! Telling what kind of file some bytes are.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Any plain text, CSV included
    #[value(alias = "csv")]
    Text,
    Email,
    Html,
    Pdf,
    Xlsx,
}

impl Format {
    /// A signature beats the name, and the name beats the look of the first lines.
    pub fn of(name: &Path, bytes: &[u8]) -> Self {
        if bytes.starts_with(b"%PDF-") {
            return Self::Pdf;
        }
        if bytes.starts_with(b"PK\x03\x04") {
            return Self::Xlsx;
        }
        let extension = name.extension().unwrap_or_default().to_ascii_lowercase();
        match extension.to_str() {
            Some("pdf") => Self::Pdf,
            Some("xlsx" | "xlsm") => Self::Xlsx,
            Some("eml") => Self::Email,
            Some("html" | "htm" | "xhtml") => Self::Html,
            _ => Self::by_look(&bytes[..bytes.len().min(32 << 10)]),
        }
    }

    fn by_look(start: &[u8]) -> Self {
        let start = encoding_rs::UTF_8.decode(start).0.to_ascii_lowercase();
        let header = |name: &str| {
            let mut headers = start.lines().take_while(|line| !line.is_empty());
            headers.any(|line| line.starts_with(name))
        };
        let tags = ["<!doctype html", "<html", "<body"];
        if start.trim_start().starts_with('<') && tags.iter().any(|tag| start.contains(tag)) {
            Self::Html
        } else if header("from:") && (header("mime-version:") || header("content-type:")) {
            Self::Email
        } else {
            Self::Text
        }
    }
}
