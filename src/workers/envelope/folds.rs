//! The rows and columns that a workbook hides. calamine reads cells, but does not report which are
//! hidden.

use std::collections::HashSet;
use std::io::{BufReader, Cursor};
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

type Package<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// Numbered from 1, as in the file.
#[derive(Default)]
pub struct Folds {
    rows: HashSet<u32>,
    columns: Vec<RangeInclusive<u32>>,
}

impl Folds {
    pub fn of(workbook: &[u8], sheet: &str) -> Result<Self> {
        let mut package = ZipArchive::new(Cursor::new(workbook))?;
        let part = part_of(&mut package, sheet)?;
        let (mut folds, mut row) = (Self::default(), 0u32);
        each_tag(&mut package, &part, |tag| {
            let number = |name| attribute(tag, name)?.parse::<u32>().ok();
            match tag.local_name().as_ref() {
                "row" => {
                    row = number("r").unwrap_or(row.saturating_add(1));
                    folds.rows.extend(is_folded(tag, "ht").then_some(row));
                }
                "col" if is_folded(tag, "width") => {
                    let span = number("min").zip(number("max"));
                    folds.columns.extend(span.map(|(min, max)| min..=max));
                }
                _ => {}
            }
        })?;
        Ok(folds)
    }

    /// Whether a cell, numbered from 0, is out of sight.
    pub fn hide(&self, row: u32, column: u32) -> bool {
        let mut columns = self.columns.iter();
        self.rows.contains(&row.saturating_add(1))
            || columns.any(|span| span.contains(&column.saturating_add(1)))
    }
}

fn is_folded(tag: &BytesStart, extent: &str) -> bool {
    let extent = attribute(tag, extent).and_then(|extent| extent.parse::<f64>().ok());
    matches!(attribute(tag, "hidden").as_deref(), Some("1" | "true"))
        || extent.is_some_and(|extent| extent < 0.5)
}

/// Where in the package a sheet is.
fn part_of(package: &mut Package, sheet: &str) -> Result<String> {
    let mut look_up = |part, key, value: &str, wanted| {
        let mut found = None;
        each_tag(package, part, |tag| {
            if found.is_none() && attribute(tag, key).as_deref() == Some(value) {
                found = attribute(tag, wanted);
            }
        })?;
        found.with_context(|| format!("{part} does not lead to it"))
    };
    let id = look_up("xl/workbook.xml", "name", sheet, "id")?;
    let target = look_up("xl/_rels/workbook.xml.rels", "Id", &id, "Target")?;
    Ok(match target.strip_prefix('/') {
        Some(absolute) => absolute.to_owned(),
        None => format!("xl/{target}"),
    })
}

fn each_tag(package: &mut Package, part: &str, mut visit: impl FnMut(&BytesStart)) -> Result<()> {
    let mut reader = Reader::from_reader(BufReader::new(package.by_name(part)?));
    let mut buffer = Vec::new();
    loop {
        match reader.read_event_into(&mut buffer)? {
            Event::Start(tag) | Event::Empty(tag) => visit(&tag),
            Event::Eof => return Ok(()),
            _ => {}
        }
        buffer.clear();
    }
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let mut all = tag.attributes().flatten();
    let found = all.find(|one| one.key.local_name().as_ref() == name)?;
    Some(found.normalized_value(XmlVersion::Implicit1_0).ok()?.into())
}
