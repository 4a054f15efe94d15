//! A MIME message: its main headers, its body and its attachments.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use mail_parser::{Address, Message, MessageParser, MessagePart, MimeHeaders, PartType};

use super::{Document, Format, html};

const DEPTH_LIMIT: usize = 32;

pub fn add(document: &mut Document, bytes: &[u8], depth: usize) -> Result<()> {
    // A mail program never writes a byte order mark, but an editor does.
    let resaved = encoding_rs::Encoding::for_bom(bytes)
        .map(|_| crate::base::text::decode(bytes))
        .transpose()?;
    let bytes = resaved
        .as_ref()
        .map_or(bytes, String::as_bytes)
        .trim_ascii_start();
    let old_mac = !bytes.contains(&b'\n');
    let bytes: Vec<_> = bytes
        .iter()
        .map(|&byte| {
            if old_mac && byte == b'\r' {
                b'\n'
            } else {
                byte
            }
        })
        .collect();
    let message = MessageParser::default().parse(&bytes);
    let message = message.filter(|message| message.from().is_some() || message.subject().is_some());
    let message =
        message.context("it has no From or Subject header; for plain text give --format text")?;
    add_message(document, &message, depth)
}

fn add_message(document: &mut Document, message: &Message, depth: usize) -> Result<()> {
    let headers = [
        ("From", message.from().map(addresses)),
        ("Reply-To", message.reply_to().map(addresses)),
        ("To", message.to().map(addresses)),
        ("Cc", message.cc().map(addresses)),
        ("Date", message.date().map(|date| date.to_rfc3339())),
        ("Subject", message.subject().map(str::to_owned)),
    ];
    for (name, value) in headers {
        if let Some(value) = value {
            document.add_line(&format!("{name}: {}", value.replace(['\r', '\n'], " ")));
        }
    }
    document.add_line("");
    add_part(document, message, 0, depth + 1)
}

fn addresses(list: &Address) -> String {
    let each = list
        .iter()
        .map(|mailbox| match (mailbox.name(), mailbox.address()) {
            (Some(name), Some(address)) => format!("{name} <{address}>"),
            (name, address) => name.or(address).unwrap_or("").to_owned(),
        });
    each.collect::<Vec<_>>().join(", ")
}

fn add_part(document: &mut Document, message: &Message, id: u32, depth: usize) -> Result<()> {
    ensure!(
        depth < DEPTH_LIMIT,
        "its parts nest deeper than the limit of {DEPTH_LIMIT}"
    );
    let part = message.part(id).context("a part of it is missing")?;
    if let Some(children) = part.sub_parts() {
        if part.is_content_type("multipart", "alternative") {
            return add_alternatives(document, message, children, depth);
        }
        return children
            .iter()
            .try_for_each(|&child| add_part(document, message, child, depth + 1));
    }
    if part.is_text() && part.attachment_name().is_none() {
        return add_content(document, part, depth);
    }
    let name = part.attachment_name().unwrap_or("unnamed");
    document.add_line(&format!("\n[attachment: {name}]"));
    // The parsers of PDF and xlsx panic on some files, and one attachment must not cost the message.
    let attempt = std::panic::AssertUnwindSafe(|| add_content(document, part, depth));
    match std::panic::catch_unwind(attempt) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => document
            .unread
            .push(format!("attachment {name}: {error:#}")),
        Err(_) => document
            .unread
            .push(format!("attachment {name}: it is damaged")),
    }
    document.check_size()
}

fn add_content(document: &mut Document, part: &MessagePart, depth: usize) -> Result<()> {
    match &part.body {
        PartType::Message(message) => add_message(document, message, depth),
        PartType::Html(source) => html::add(document, source),
        PartType::Text(text) => {
            document.add_text(text);
            document.add_line("");
            Ok(())
        }
        _ => {
            let name = Path::new(part.attachment_name().unwrap_or(""));
            document.add(Format::of(name, part.contents()), part.contents(), depth)
        }
    }
}

/// A mail program shows one version, the last that it can. Lines found only in another are hidden.
fn add_alternatives(
    document: &mut Document,
    message: &Message,
    versions: &[u32],
    depth: usize,
) -> Result<()> {
    let is_rich = |id: &&u32| {
        message
            .part(**id)
            .is_some_and(|part| part.is_multipart() || part.is_text_html())
    };
    let Some(&shown) = versions.iter().rfind(is_rich).or(versions.first()) else {
        return Ok(());
    };
    let start = document.text.len();
    add_part(document, message, shown, depth + 1)?;
    let seen: HashSet<_> = words(document.text.get(start..).unwrap_or("")).collect();
    for &id in versions.iter().filter(|id| **id != shown) {
        let lines = message
            .part(id)
            .and_then(MessagePart::text_contents)
            .unwrap_or("")
            .lines();
        let unseen: Vec<_> = lines
            .filter(|line| words(line).any(|word| !seen.contains(&word)))
            .collect();
        document.hide("only in another version of the message", &unseen.join(" "));
    }
    Ok(())
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
}
