//! The map as Markdown.

use super::table::{self, Cell, Table, Tone};
use super::{Map, findings};
use crate::base::text::printable;

impl Map {
    pub fn to_markdown(&self) -> String {
        let mut page = format!(
            "# {}\n\n{}\n{}\n",
            self.title,
            self.grid(&self.about),
            self.summary()
        );
        let findings = findings::table(self.lang, &self.findings);
        page += &format!("\n## {}\n\n{}", findings.title, self.grid(&findings));
        for (section, number) in self.sections.iter().zip(1..) {
            page += &format!("\n## {number}. {}\n\n{}", section.title, self.grid(section));
        }
        page
    }

    fn grid(&self, table: &Table) -> String {
        if table.rows.is_empty() {
            return table::none(self.lang) + "\n";
        }
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut grid = line(
            table
                .columns
                .iter()
                .map(|(_, heading)| heading.clone())
                .collect(),
        );
        grid += &line(vec!["---".to_owned(); table.columns.len()]);
        for row in &table.rows {
            grid += &line(row.iter().map(|cell| self.markdown_cell(cell)).collect());
        }
        grid
    }

    fn markdown_cell(&self, cell: &Cell) -> String {
        match cell {
            Cell::Code(code) if !code.is_empty() && !code.contains(['`', '|', '<']) => {
                format!("`{}`", printable(code))
            }
            Cell::Word(_, word, Tone::Bad) => format!("**{word}**"),
            Cell::Code(text) | Cell::Text(text) | Cell::Word(_, text, _) => escape(text),
            Cell::NotGiven => format!("*{}*", table::not_given(self.lang)),
        }
    }
}

/// Text that stays text, and stays in its cell.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            // An underscore that follows a letter cannot open an emphasis.
            '_' if escaped.ends_with(char::is_alphanumeric) => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
