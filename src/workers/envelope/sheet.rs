//! An xlsx workbook, as tab-separated rows under the name of each sheet.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use calamine::{Data, Reader, SheetType, SheetVisible, Style, Xlsx};

use super::Document;
use super::folds::Folds;

/// The columns of a sheet, A to XFD.
const COLUMN_LIMIT: u32 = 16_384;

pub fn add(document: &mut Document, bytes: &[u8]) -> Result<()> {
    let mut book = Xlsx::new(Cursor::new(bytes))
        .context("it is not a sound xlsx workbook, or it needs a password")?;
    let sheets = book.sheets_metadata().to_vec();
    for sheet in sheets
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet)
    {
        let mut rows = Document::default();
        rows.add_line(&format!("[sheet: {}]", sheet.name));
        let folds = Folds::of(bytes, &sheet.name).unwrap_or_else(|error| {
            let what = format!("which rows of the sheet {} are hidden", sheet.name);
            document.unread.push(format!("{what}: {error:#}"));
            Folds::default()
        });
        add_cells(&mut rows, &mut book, &sheet.name, &folds)?;
        if sheet.visible == SheetVisible::Visible {
            document.add_line(&rows.text);
            document.hidden.append(&mut rows.hidden);
        } else {
            document.hide("hidden sheet", &rows.text);
        }
        document.check_size()?;
    }
    Ok(())
}

/// Cell by cell, since one cell in the far corner would make a whole range enormous.
fn add_cells(
    rows: &mut Document,
    book: &mut Xlsx<Cursor<&[u8]>>,
    name: &str,
    folds: &Folds,
) -> Result<()> {
    let mut cells = book.worksheet_cells_reader(name)?;
    let (mut last_row, mut last_column) = (None, 0);
    while let Some((cell, style)) = cells.next_cell_with_style_id()? {
        let value = show(&cell.get_value().clone().into());
        if value.is_empty() {
            continue;
        }
        let (row, column) = cell.get_position();
        ensure!(column < COLUMN_LIMIT, "a cell lies beyond the last column");
        if last_row.replace(row).is_some_and(|last| last != row) {
            rows.text.push('\n');
            last_column = 0;
        }
        rows.text.extend((last_column..column).map(|_| '\t'));
        rows.text.push_str(&value);
        last_column = column;
        if folds.hide(row, column) {
            rows.suspect("hidden row or column", &value);
        } else if cells.styles().get(style).is_some_and(is_unseen) {
            rows.suspect("white, tiny or blanked cell", &value);
        }
        rows.check_size()?;
    }
    Ok(())
}

fn show(value: &Data) -> String {
    match value {
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            format!(
                "{sign}{:02}:{:02}:{:02}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            )
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let full = format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}");
            full.trim_end_matches(" 00:00:00").to_owned()
        }
        _ => value.to_string().replace(['\t', '\r', '\n'], " "),
    }
}

fn is_unseen(style: &Style) -> bool {
    let fill = style.fill.as_ref().filter(|fill| fill.is_visible());
    let paper_is_white = fill
        .and_then(|fill| fill.get_color())
        .is_none_or(|colour| colour.is_white());
    let faint = style.font.as_ref().is_some_and(|font| {
        font.size.is_some_and(|size| size < 3.0)
            || (paper_is_white && font.color.is_some_and(|colour| colour.is_white()))
    });
    faint
        || style
            .number_format
            .as_ref()
            .is_some_and(|format| format.format_code == ";;;")
}
