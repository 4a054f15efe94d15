//! The owner rules at the top of a project's CLAUDE.md.

use anyhow::{Context, Result};

use super::file::ProjectFile;
use crate::base::text;

const BEGIN: &str = "<!-- blindado: owner rules begin -->";
const END: &str = "<!-- blindado: owner rules end -->";

/// The file's text with these rules first, in place of any that it had.
pub fn with_rules(file: &ProjectFile, rules: Option<&str>) -> Result<String> {
    let mut own = file.text()?;
    let line_end = if own.contains("\r\n") { "\r\n" } else { "\n" };
    if let Some((before, rest)) = own.split_once(BEGIN) {
        let (_, mut after) = rest.split_once(END).with_context(|| {
            let line = before.matches('\n').count() + 1;
            let name = text::printable_path(&file.path);
            format!(
                "{name}, line {line}: the owner rules have no line `{END}`; nothing was changed"
            )
        })?;
        for _ in 0..2 {
            after = after
                .strip_prefix("\r\n")
                .or(after.strip_prefix('\n'))
                .unwrap_or(after);
        }
        own = format!("{before}{after}");
    }
    let block = rules.map(|rules| format!("{BEGIN}\n{rules}{END}\n\n").replace('\n', line_end));
    let had_mark = file
        .bytes
        .as_ref()
        .is_some_and(|bytes| bytes.starts_with("\u{feff}".as_bytes()));
    let mark = if had_mark { "\u{feff}" } else { "" };
    Ok(format!("{mark}{}{own}", block.unwrap_or_default()))
}
