//! The map as one page, with a picture of each flow.

use super::flows::{self, Flow, Leg, Status};
use super::table::{self, Cell, Table, Tone};
use super::{Lang, Map, findings};
use crate::tools::page::{self, escape};

impl Map {
    pub fn to_html(&self) -> String {
        let tone = if self.failures().is_empty() {
            "good"
        } else {
            "bad"
        };
        let mut body = format!(
            "<h1>{}</h1>\n{}",
            escape(&self.title),
            self.table(&self.about)
        );
        body += &format!(
            "<p class=\"result {tone}\">{}</p>\n",
            escape(&self.summary())
        );
        let pictures: String = self.flows.iter().map(|flow| self.picture(flow)).collect();
        body += &format!("<div class=\"flows\">\n{pictures}</div>\n");
        let findings = findings::table(self.lang, &self.findings);
        body += &format!(
            "<h2>{}</h2>\n{}",
            escape(&findings.title),
            self.table(&findings)
        );
        for (section, number) in self.sections.iter().zip(1..) {
            body += &format!(
                "<h2>{number}. {}</h2>\n{}",
                escape(&section.title),
                self.table(section)
            );
        }
        let lang = say!(self.lang, "en", "es");
        page::document(&lang, &self.title, include_str!("style.css"), &body)
    }

    fn table(&self, table: &Table) -> String {
        if table.rows.is_empty() {
            return format!("<p class=\"muted\">{}</p>\n", table::none(self.lang));
        }
        let mut markup = "<div class=\"wide\"><table>\n<tr>".to_owned();
        for (_, heading) in &table.columns {
            markup += &format!("<th>{}</th>", escape(heading));
        }
        for row in &table.rows {
            markup += "</tr>\n<tr>";
            for cell in row {
                markup += &format!("<td>{}</td>", html_cell(self.lang, cell));
            }
        }
        markup + "</tr>\n</table></div>\n"
    }

    /// Two legs lead into the agent and one leads out; each is whole, cut or missing.
    fn picture(&self, flow: &Flow) -> String {
        const LEGS: [[i32; 4]; 3] = [
            [96, 46, 160, 104],
            [284, 46, 220, 104],
            [190, 156, 190, 214],
        ];
        const LABELS: [[i32; 2]; 3] = [[92, 24], [288, 24], [190, 240]];
        let lang = self.lang;
        let (mut drawing, mut caption) = (String::new(), String::new());
        for (at, (leg, name)) in flow
            .legs()
            .into_iter()
            .zip(flows::leg_names(lang))
            .enumerate()
        {
            drawing += &draw_leg(leg.status, &name, LEGS[at], LABELS[at]);
            caption += &format!("<dt>{}</dt><dd>{}</dd>", escape(&name), describe(lang, leg));
        }
        let title = escape(&flow.title(lang));
        let class = if flow.status == Status::Uncut {
            "flow meets"
        } else {
            "flow"
        };
        format!(
            "<figure class=\"{class}\"><h3>{title} {}</h3>\n\
             <svg viewBox=\"0 0 380 264\" role=\"img\" aria-label=\"{title}\">\n{drawing}\
             <circle class=\"agent\" cx=\"190\" cy=\"122\" r=\"32\"/><text x=\"190\" y=\"127\">{}</text>\
             </svg>\n<figcaption><dl>{caption}</dl></figcaption></figure>\n",
            html_cell(lang, &flow.status.cell(lang)),
            say!(lang, "agent", "agente"),
        )
    }
}

fn draw_leg(status: Status, name: &str, [x1, y1, x2, y2]: [i32; 4], [x, y]: [i32; 2]) -> String {
    let (class, mark) = match status {
        Status::Uncut => ("whole", ""),
        Status::Cut => (
            "cut",
            "<circle r=\"13\"/><path class=\"cross\" d=\"M-5-5L5 5M5-5L-5 5\"/>",
        ),
        Status::Absent => ("absent", ""),
        Status::Unknown => ("unknown", "<circle r=\"13\"/><text y=\"5\">?</text>"),
    };
    let angle = f64::from(y2 - y1).atan2(f64::from(x2 - x1)).to_degrees();
    format!(
        "<g class=\"{class}\"><rect x=\"{}\" y=\"{}\" width=\"176\" height=\"36\" rx=\"8\"/>\
         <text x=\"{x}\" y=\"{}\">{}</text><line x1=\"{x1}\" y1=\"{y1}\" x2=\"{x2}\" y2=\"{y2}\"/>\
         <path class=\"tip\" d=\"M3 0L-10 7V-7Z\" transform=\"translate({x2} {y2}) rotate({angle:.0})\"/>\
         <g transform=\"translate({} {})\">{mark}</g></g>\n",
        x - 88,
        y - 18,
        y + 5,
        escape(name),
        (x1 * 3 + x2 * 2) / 5,
        (y1 * 3 + y2 * 2) / 5,
    )
}

fn describe(lang: Lang, leg: &Leg) -> String {
    let mut markup = escape(&leg.text(lang));
    for control in &leg.controls {
        let cut = say!(lang, "Cut: {control}", "Corte: {control}");
        markup += &format!("<span class=\"control\">{}</span>", escape(&cut));
    }
    markup
}

fn html_cell(lang: Lang, cell: &Cell) -> String {
    match cell {
        Cell::Text(text) => escape(text),
        Cell::Code(code) => format!("<code>{}</code>", escape(code)),
        Cell::Word(_, word, tone) => {
            let class = match tone {
                Tone::Good => "badge good",
                Tone::Warn => "badge warn",
                Tone::Bad => "badge bad",
                Tone::Plain => "badge",
            };
            format!("<span class=\"{class}\">{}</span>", escape(word))
        }
        Cell::NotGiven => format!("<span class=\"muted\">{}</span>", table::not_given(lang)),
    }
}
