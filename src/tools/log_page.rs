//! One run as a page: its decisions in time, its hosts, and its diff.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;

use crate::base::text::shell_word;
use crate::host::audit::{Answer, Event, Reader, Record, Summary, Via, verify};
use crate::host::runs::Run;
use crate::policy::Verdict;
use crate::tools::page::{self, escape};

/// For each tone, so that a flood of permits pushes out no denial.
const MAX_ROWS: usize = 5000;
const MAX_DIFF_LINES: usize = 50_000;
const MAX_LINE_BYTES: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tone {
    Permitted,
    Held,
    Denied,
    Plain,
}

impl Tone {
    fn of(event: &Event) -> Self {
        match event {
            Event::Decision { verdict, .. } => match verdict {
                Verdict::Permit => Self::Permitted,
                Verdict::Hold => Self::Held,
                Verdict::Deny => Self::Denied,
            },
            Event::Refusal {
                via: Via::Workspace,
                ..
            } => Self::Held,
            Event::Refusal { .. } => Self::Denied,
            _ => Self::Plain,
        }
    }

    fn class(self) -> &'static str {
        ["good", "warn", "bad", "plain"][self as usize]
    }
}

struct Row {
    seconds: f64,
    tone: Tone,
    record: Record,
}

#[derive(Default)]
struct Traffic {
    connections: u64,
    sent: u64,
    received: u64,
    uninspected: bool,
}

#[derive(Default)]
struct Contents {
    rows: Vec<Row>,
    /// By tone, with the rows that are left out.
    counts: [usize; 4],
    seconds: f64,
    hosts: BTreeMap<String, Traffic>,
}

impl Contents {
    /// Reads as far as the log can be read; the page says if that is not to its end.
    fn read(run: &Run) -> Result<Self> {
        let (mut contents, mut start) = (Self::default(), None::<SystemTime>);
        for record in Reader::open(run)?.map_while(Result::ok) {
            if let Ok(time) = humantime::parse_rfc3339(&record.time) {
                let since = time.duration_since(*start.get_or_insert(time));
                contents.seconds = contents
                    .seconds
                    .max(since.unwrap_or_default().as_secs_f64());
            }
            contents.add(record);
        }
        Ok(contents)
    }

    fn add(&mut self, record: Record) {
        if let Event::Connection {
            endpoint,
            inspected,
            sent,
            received,
        } = &record.event
        {
            let host = self.hosts.entry(endpoint.to_string()).or_default();
            host.connections += 1;
            host.sent = host.sent.saturating_add(*sent);
            host.received = host.received.saturating_add(*received);
            host.uninspected |= !inspected;
            return;
        }
        let (tone, seconds) = (Tone::of(&record.event), self.seconds);
        self.counts[tone as usize] += 1;
        if self.counts[tone as usize] <= MAX_ROWS {
            self.rows.push(Row {
                seconds,
                tone,
                record,
            });
        }
    }
}

/// `diff` is the run's changes in git's format, or why they cannot be shown.
pub fn report(run: &Run, diff: Result<String>) -> Result<String> {
    let contents = Contents::read(run)?;
    let parts = [
        heading(run),
        cards(&contents),
        "<h2>Timeline</h2>\n".into(),
        strip(&contents),
        timeline(&contents),
        "<h2>Hosts</h2>\n".into(),
        hosts(&contents.hosts),
        "<h2>Changes</h2>\n".into(),
        diff.map_or_else(|why| remark(&format!("{why:#}")), |diff| changes(&diff)),
    ];
    let title = format!("blindado run {}", run.id);
    let style = include_str!("log_page.css");
    Ok(page::document("en", &title, style, &parts.concat()))
}

fn remark(text: &str) -> String {
    format!("<p class=\"muted\">{}</p>\n", escape(text))
}

fn badge(class: &str, text: &str) -> String {
    format!("<span class=\"badge {class}\">{}</span>", escape(text))
}

fn heading(run: &Run) -> String {
    let summary = Summary::of(run);
    let command: Vec<_> = summary.command.iter().map(|w| shell_word(w)).collect();
    let status = match (summary.status, summary.running) {
        (Some(0), _) => badge("good", "exit status 0"),
        (Some(status), _) => badge("warn", &format!("exit status {status}")),
        (None, true) => badge("warn", "still running"),
        (None, false) => badge("bad", "no end was recorded"),
    };
    let (integrity, cause) = match verify(run) {
        Ok(_) => (badge("good", "log intact"), String::new()),
        Err(error) => (
            badge("bad", "log not intact"),
            remark(&format!("{error:#}")),
        ),
    };
    format!(
        "<h1>Run {}</h1>\n<p><code>{}</code></p>\n{}<p>{} {} {status} {integrity}</p>\n{cause}",
        run.id,
        escape(&command.join(" ")),
        remark(&format!("{}, started {}", summary.project, summary.started)),
        badge("plain", &summary.profile),
        badge("plain", &summary.view),
    )
}

fn cards(contents: &Contents) -> String {
    let [permitted, held, denied, _] = contents.counts;
    let sent = contents.hosts.values().map(|host| host.sent);
    let figures = [
        (permitted.to_string(), "permitted"),
        (held.to_string(), "held"),
        (denied.to_string(), "denied"),
        (size(sent.fold(0, u64::saturating_add)), "sent"),
        (format!("{:.1} s", contents.seconds), "duration"),
    ];
    let cards = figures.map(|(n, what)| format!("<div class=\"card\"><b>{n}</b>{what}</div>"));
    format!("<div class=\"cards\">{}</div>\n", cards.concat())
}

/// A lane for each verdict, in which every mark links to its row.
fn strip(contents: &Contents) -> String {
    let lanes = [
        (Tone::Permitted, "permitted"),
        (Tone::Held, "held"),
        (Tone::Denied, "denied"),
    ];
    let lanes = lanes.map(|(tone, name)| {
        let rows = contents.rows.iter().filter(|row| row.tone == tone);
        let marks = rows.map(|row| {
            let (seq, left) = (
                row.record.seq,
                99.5 * row.seconds / contents.seconds.max(0.001),
            );
            format!(
                "<a href=\"#r{seq}\" style=\"left:{left:.1}%\" aria-label=\"record {seq}\"></a>"
            )
        });
        let (class, marks) = (tone.class(), marks.collect::<String>());
        format!("<span class=\"muted\">{name}</span><div class=\"lane {class}\">{marks}</div>")
    });
    format!("<div class=\"strip\">{}</div>\n", lanes.concat())
}

fn timeline(contents: &Contents) -> String {
    let rows = contents.rows.iter().map(|row| {
        let (record, event) = (&row.record, &row.record.event);
        let class = match event {
            Event::Answered { answer, .. } if *answer == Answer::Approved => "good",
            Event::Answered { .. } | Event::TouchedSecret { .. } => "bad",
            Event::Asked { .. } => "warn",
            _ => row.tone.class(),
        };
        let label = if row.tone == Tone::Held {
            "hold"
        } else {
            event.label()
        };
        let doubt = record
            .reported_by_agent
            .then(|| badge("plain", "reported by the agent"));
        format!(
            "<tr id=\"r{}\"><td class=\"number muted\">{:.3} s</td><td>{}</td><td>{}</td>\
             <td><pre>{}</pre>{}</td></tr>\n",
            record.seq,
            row.seconds,
            badge(class, label),
            event.via().map(|via| via.to_string()).unwrap_or_default(),
            escape(&event.detail()),
            doubt.unwrap_or_default(),
        )
    });
    let left_out = contents.counts.iter().sum::<usize>() - contents.rows.len();
    let more = format!("{left_out} more records are in `blindado log`.");
    format!(
        "<table class=\"timeline\">\n<tr><th class=\"number\">After</th><th>What</th><th>Via</th><th>Detail</th></tr>\n\
         {}</table>\n{}",
        rows.collect::<String>(),
        if left_out > 0 {
            remark(&more)
        } else {
            String::new()
        },
    )
}

fn hosts(hosts: &BTreeMap<String, Traffic>) -> String {
    let most = hosts.values().map(|host| host.sent.max(host.received));
    let Some(most) = most.max() else {
        return remark("No host was reached.");
    };
    let bytes = |count: u64| {
        let bar = format!("<meter value=\"{count}\" max=\"{}\"></meter>", most.max(1));
        format!(
            "<td class=\"number\" title=\"{count} bytes\">{} {bar}</td>",
            size(count)
        )
    };
    let rows = hosts.iter().map(|(name, host)| {
        let unread = host.uninspected.then(|| badge("warn", "not inspected"));
        format!(
            "<tr><td><code>{}</code> {}</td><td class=\"number\">{}</td>{}{}</tr>\n",
            escape(name),
            unread.unwrap_or_default(),
            host.connections,
            bytes(host.sent),
            bytes(host.received),
        )
    });
    let numbers = ["Connections", "Sent", "Received"];
    let numbers = numbers.map(|name| format!("<th class=\"number\">{name}</th>"));
    let (numbers, rows) = (numbers.concat(), rows.collect::<String>());
    format!("<table>\n<tr><th>Host</th>{numbers}</tr>\n{rows}</table>\n")
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

fn changes(diff: &str) -> String {
    if diff.is_empty() {
        return remark("No file was changed.");
    }
    let (mut lines, mut in_hunk) = (diff.lines(), false);
    let shown = lines.by_ref().take(MAX_DIFF_LINES).map(|line| {
        in_hunk = line.starts_with("@@") || in_hunk && line.starts_with(['+', '-', ' ', '\\']);
        let class = match line.chars().next() {
            Some('+') if in_hunk => "good",
            Some('-') if in_hunk => "bad",
            Some(' ') if in_hunk => "same",
            _ if line.starts_with("# ") => "file",
            _ => "muted",
        };
        let kept = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
        let cut = if kept == line { "" } else { " [cut]" };
        format!("<span class=\"{class}\">{}{cut}</span>", escape(kept))
    });
    let shown = format!("<pre class=\"diff\">{}</pre>\n", shown.collect::<String>());
    match lines.count() {
        0 => shown,
        more => shown + &remark(&format!("{more} more lines are in `blindado diff`.")),
    }
}
