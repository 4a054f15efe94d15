//! The text of a PDF, page by page.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, ensure};
use pdf_extract::content::{Content, Operation};
use pdf_extract::{MediaBox, OutputDev, OutputError, Transform};

use super::Document;

/// Letters under this many points cannot be read.
const SMALLEST: f64 = 2.0;

pub fn add(document: &mut Document, bytes: &[u8]) -> Result<()> {
    let mut pdf = pdf_extract::Document::load_mem(bytes).context("it is not a sound PDF")?;
    ensure!(
        !pdf.is_encrypted() || pdf.decrypt("").is_ok(),
        "it needs a password"
    );
    let mut has_text = false;
    for (number, id) in pdf.get_pages() {
        if let Ok(content) = pdf.get_and_decode_page_content(id) {
            if has_inkless_text(&content) {
                document.suspect("white or unpainted letters", &format!("on page {number}"));
            }
            if let Some(plainer) = without_quote_operators(content) {
                pdf.change_page_content(id, plainer.encode()?)?;
            }
        }
        let mut page = Page::default();
        let parsed = catch_unwind(AssertUnwindSafe(|| {
            pdf_extract::output_doc_page(&pdf, &mut page, number)
        }));
        let [shown, unseen] = page.texts;
        if !matches!(parsed, Ok(Ok(()))) {
            document
                .unread
                .push(format!("page {number}, from where it is damaged"));
        } else if shown.trim().is_empty() {
            document
                .unread
                .push(format!("page {number}: it has no text"));
        }
        has_text |= !shown.trim().is_empty();
        document.add_line(&format!("[page {number}]\n{}", shown.trim()));
        document.hide("tiny or off the page", &unseen);
        document.check_size()?;
    }
    ensure!(
        has_text,
        "no page of it has text that can be read; a scan needs OCR first"
    );
    Ok(())
}

/// Whether text is drawn in white or with no ink, before anything was painted that could lie behind it.
fn has_inkless_text(content: &Content) -> bool {
    let (mut white, mut unpainted, mut saved) = (false, false, Vec::new());
    for Operation { operator, operands } in &content.operations {
        let numbers = || operands.iter().flat_map(pdf_extract::Object::as_float);
        match operator.as_str() {
            "q" => saved.push((white, unpainted)),
            "Q" => (white, unpainted) = saved.pop().unwrap_or_default(),
            "g" | "rg" => white = numbers().all(|level| level > 0.95),
            "k" => white = numbers().all(|level| level < 0.05),
            "sc" | "scn" => white = numbers().filter(|level| *level > 0.95).count() == 3,
            "Tr" => unpainted = numbers().eq([3.0]),
            "f" | "f*" | "B" | "b" if !white => return false,
            "Do" | "sh" => return false,
            "Tj" | "TJ" | "'" | "\"" if white || unpainted => return true,
            _ => {}
        }
    }
    false
}

/// Rewrites the operators `'` and `"`, which pdf-extract skips, as `T*` and `Tj`.
fn without_quote_operators(content: Content) -> Option<Content> {
    let is_quote = |operation: &Operation| matches!(operation.operator.as_str(), "'" | "\"");
    if !content.operations.iter().any(is_quote) {
        return None;
    }
    let spelled_out = content.operations.into_iter().flat_map(|mut operation| {
        if !is_quote(&operation) {
            return vec![operation];
        }
        let text = operation.operands.pop().into_iter().collect();
        vec![Operation::new("T*", Vec::new()), Operation::new("Tj", text)]
    });
    Some(Content {
        operations: spelled_out.collect(),
    })
}

#[derive(Default)]
struct Page {
    bounds: [std::ops::Range<f64>; 2],
    /// What can be seen, and what cannot.
    texts: [String; 2],
    /// Where the last letter ended.
    pen: (f64, f64),
}

impl OutputDev for Page {
    fn begin_page(
        &mut self,
        _: u32,
        paper: &MediaBox,
        _: Option<(f64, f64, f64, f64)>,
    ) -> Result<(), OutputError> {
        let span = |a: f64, b: f64| a.min(b) - 10.0..a.max(b) + 10.0;
        self.bounds = [span(paper.llx, paper.urx), span(paper.lly, paper.ury)];
        Ok(())
    }

    fn output_character(
        &mut self,
        at: &Transform,
        width: f64,
        _: f64,
        font_size: f64,
        letter: &str,
    ) -> Result<(), OutputError> {
        let (x, y) = (at.m31, at.m32);
        // `f64::hypot` would make the executable need glibc 2.35.
        let norm = |x: f64, y: f64| (x * x + y * y).sqrt();
        let size = (font_size * norm(at.m21, at.m22)).abs();
        let unseen =
            size < SMALLEST || !self.bounds[0].contains(&x) || !self.bounds[1].contains(&y);
        let text = &mut self.texts[usize::from(unseen)];
        // The step from the last letter, along the line of writing and across it.
        let length = norm(at.m11, at.m12).max(f64::MIN_POSITIVE);
        let (sin, cos) = (at.m12 / length, at.m11 / length);
        let (dx, dy) = (x - self.pen.0, y - self.pen.1);
        if (dy * cos - dx * sin).abs() > size * 0.5 {
            text.push('\n');
        } else if dx * cos + dy * sin > size * 0.15 && !text.ends_with(' ') {
            text.push(' ');
        }
        text.push_str(letter);
        self.pen = (
            x + width * font_size * at.m11,
            y + width * font_size * at.m12,
        );
        Ok(())
    }

    fn end_page(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn begin_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_word(&mut self) -> Result<(), OutputError> {
        Ok(())
    }

    fn end_line(&mut self) -> Result<(), OutputError> {
        Ok(())
    }
}
