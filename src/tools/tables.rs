//! Rows of text as a table, for a terminal or in Markdown. The first row is the head.

use crate::base::text;

pub type Table = Vec<Vec<String>>;

pub fn aligned(table: &Table) -> String {
    let width = |index: usize| {
        table
            .iter()
            .map(|row| row[index].chars().count())
            .max()
            .unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .enumerate()
            .map(|(index, cell)| format!("{cell:0$}  ", width(index)));
        text::printable(cells.collect::<String>().trim_end()) + "\n"
    };
    table.iter().map(line).collect()
}

pub fn piped(table: &Table) -> String {
    let line = |row: &Vec<String>| {
        format!(
            "| {} |\n",
            row.iter()
                .map(|cell| escaped(cell))
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let mut lines: Vec<_> = table.iter().map(line).collect();
    lines.insert(1, "|---".repeat(table[0].len()) + "|\n");
    lines.concat()
}

pub fn escaped(plain: &str) -> String {
    let mut escaped = String::new();
    for c in text::printable(plain).chars() {
        escaped.extend("\\|`*_[]<>&~!".contains(c).then_some('\\'));
        escaped.push(c);
    }
    escaped
}
