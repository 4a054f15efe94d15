//! A run's changes as text. Whatever the agent wrote is made printable.

use std::collections::BTreeMap;
use std::io::{Result, Write};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::ledger::Ledger;
use super::node::{Body, Node};
use super::record::{Area, Change, Hold, Record, Status};
use super::report::{count, stands_alone};
use super::stat::Stat;
use super::store::Store;
use crate::base::text::{printable, printable_block};
use crate::host::runs::Run;
use crate::policy::secrets::{self, Known};

/// A larger file is only named.
const TEXT_LIMIT: u64 = 2 << 20;
/// After this long on one file, the diff is still right but no longer the shortest.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Unified,
    Names,
    Stat,
    Json,
}

/// The run's unified diff, with credentials blanked. Empty if it changed nothing.
pub fn unified_diff(run: &Run) -> anyhow::Result<String> {
    let mut text = Vec::new();
    if let Some(record) = Record::load(run)? {
        write(
            &record,
            &Ledger::of(run).store,
            Form::Unified,
            &|_| true,
            &mut text,
        )?;
    }
    Ok(secrets::redact(
        &String::from_utf8_lossy(&text),
        &Known::default(),
    ))
}

pub fn write(
    record: &Record,
    store: &Store,
    form: Form,
    picked: &dyn Fn(usize) -> bool,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut summed_up, mut stat, mut told) = (BTreeMap::new(), Stat::default(), Vec::new());
    if matches!(form, Form::Unified | Form::Stat) {
        told.extend(
            super::automatic::lines(record)
                .iter()
                .map(|line| format!("# {line}")),
        );
    }
    for (at, change) in record
        .changes
        .iter()
        .enumerate()
        .filter(|(at, change)| picked(*at) && change.area != Area::Earlier && !change.is_void())
    {
        let name = record.name(&change.path);
        let is_own_matter = matches!(change.hold, Some(Hold::Itself(_)));
        let place = match &change.area {
            _ if is_own_matter => None,
            Area::Git(folder) | Area::Ref(folder, _) => Some(record.name(folder.as_ref())),
            Area::BuildOutput => Some("build output".to_owned()),
            Area::Ordinary | Area::Earlier => None,
        };
        match (form, place) {
            (Form::Json, _) => writeln!(out, "{}", json(change, &name))?,
            _ if !is_own_matter && !stands_alone(record, at) => {}
            (Form::Names, _) => writeln!(out, "{:8} {name}  ({})", kind(change), standing(change))?,
            (Form::Unified | Form::Stat, Some(place)) if change.in_git().is_some() => {
                let words = super::git::in_words(record, change, store);
                let mut lines = words.lines();
                told.extend(
                    lines
                        .next()
                        .map(|first| format!("# {place}: {first} ({})", standing(change))),
                );
                told.extend(
                    lines
                        .filter(|_| form == Form::Unified)
                        .map(|line| format!("# {line}")),
                );
            }
            (Form::Unified | Form::Stat, Some(place)) => {
                *summed_up.entry((place, standing(change))).or_insert(0) += 1
            }
            (Form::Unified, None) => unified(change, &name, store, out)?,
            (Form::Stat, None) => stat.add(name, lines_changed(change, store), status(change)),
        }
    }
    if form == Form::Stat {
        stat.write(out)?;
    }
    told.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    for ((place, standing), files) in summed_up {
        writeln!(out, "# {place}: {} ({standing})", count(files, "file"))?;
    }
    Ok(())
}

/// The hunks of a unified diff, for a question.
pub fn changed_lines(old: &[u8], new: &[u8]) -> Vec<String> {
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let diff = similar::TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&*old, &*new);
    let hunks = diff.unified_diff().context_radius(2).to_string();
    hunks.lines().map(str::to_owned).collect()
}

/// How many lines are added and removed, if both versions are text that may be shown.
fn lines_changed(change: &Change, store: &Store) -> Option<(usize, usize)> {
    let (old, new) = text(&change.before, store).zip(text(&change.after, store))?;
    (!change.secret && !old.contains('\0') && !new.contains('\0')).then_some(())?;
    let diff = similar::TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&old, &new);
    let count = |tag| {
        diff.iter_all_changes()
            .filter(|line| line.tag() == tag)
            .count()
    };
    Some((
        count(similar::ChangeTag::Insert),
        count(similar::ChangeTag::Delete),
    ))
}

fn kind(change: &Change) -> &'static str {
    match (&change.before, &change.after) {
        (None, _) => "added",
        (_, None) => "deleted",
        _ if change.is_touch() => "touched",
        _ => "modified",
    }
}

fn status(change: &Change) -> &'static str {
    match change.status {
        Status::Applied if change.beside => "conflict",
        Status::Applied => "applied",
        Status::Unconfirmed => "unconfirmed",
        Status::Waiting => "held",
        Status::Discarded => "discarded",
        Status::Undone => "undone",
    }
}

fn reason(change: &Change) -> Option<&str> {
    match change.hold.as_ref()? {
        Hold::Itself(reason) | Hold::Together(_, reason) => Some(reason),
        Hold::Along => None,
    }
}

fn standing(change: &Change) -> String {
    match reason(change) {
        Some(reason) => format!("{}: {}", status(change), printable(reason)),
        None => status(change).to_owned(),
    }
}

fn json(change: &Change, name: &str) -> serde_json::Value {
    let area = match change.area {
        Area::Ordinary | Area::Earlier => "project",
        Area::BuildOutput => "build",
        Area::Git(_) | Area::Ref(..) => "git",
    };
    serde_json::json!({
        "version": 1,
        "path": name,
        "change": kind(change),
        "folder": change.only_folders(),
        "area": area,
        "status": status(change),
        "reason": reason(change),
    })
}

/// The type and permissions, in git's notation.
fn mode(node: &Node) -> u32 {
    match node.body {
        Body::Folder => libc::S_IFDIR | node.mode,
        Body::File { .. } | Body::Ref(_) => libc::S_IFREG | node.mode,
        Body::Link(_) => libc::S_IFLNK,
        Body::Special { format, .. } => format | node.mode,
    }
}

fn unified(change: &Change, name: &str, store: &Store, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "# {name}: {} ({})", kind(change), standing(change))?;
    if change.is_touch() || change.only_folders() && !change.keeps_content() {
        return Ok(());
    }
    writeln!(out, "diff --git a/{name} b/{name}")?;
    let (mut from, mut to) = (format!("a/{name}"), format!("b/{name}"));
    match (
        change.before.as_ref().map(mode),
        change.after.as_ref().map(mode),
    ) {
        (None, Some(new)) => {
            from = "/dev/null".to_owned();
            writeln!(out, "new file mode {new:06o}")?;
        }
        (Some(old), None) => {
            to = "/dev/null".to_owned();
            writeln!(out, "deleted file mode {old:06o}")?;
        }
        (Some(old), Some(new)) if old != new => {
            writeln!(out, "old mode {old:06o}\nnew mode {new:06o}")?
        }
        _ => {}
    }
    if change.keeps_content() {
        return Ok(());
    }
    if change.secret {
        return writeln!(out, "# It holds a secret, and is not shown.");
    }
    let (Some(old), Some(new)) = (text(&change.before, store), text(&change.after, store)) else {
        return writeln!(
            out,
            "# It is larger than {} MiB or was not saved, and is not shown.",
            TEXT_LIMIT >> 20
        );
    };
    // A NUL does not stop a shell from running a script, so what needs a yes is shown anyway.
    if (old.contains('\0') || new.contains('\0'))
        && (change.hold.is_none() || change.after.is_none())
    {
        return writeln!(out, "Binary files {from} and {to} differ");
    }
    let diff = similar::TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&old, &new);
    let hunks = diff.unified_diff().header(&from, &to).to_string();
    let mut lines = hunks.split_terminator('\n');
    lines.try_for_each(|line| writeln!(out, "{}", patch_line(line, change.hold.is_none())))
}

/// A patch needs a line's carriage return and byte order mark. Where a yes is asked for, the mark is
/// spelled out, since it changes what a shell makes of the first word.
fn patch_line(line: &str, keep_mark: bool) -> String {
    let body = line.trim_end_matches('\r');
    let marked = body
        .get(1..)
        .is_some_and(|text| text.starts_with('\u{feff}'));
    let start = if marked && keep_mark {
        1 + '\u{feff}'.len_utf8()
    } else {
        0
    };
    [
        &body[..start],
        &printable_block(&body[start..]),
        &line[body.len()..],
    ]
    .concat()
}

fn text(node: &Option<Node>, store: &Store) -> Option<String> {
    let bytes = match node {
        Some(node) if node.is_file() => store.bytes(node, TEXT_LIMIT)?,
        Some(Node {
            body: Body::Link(to),
            ..
        }) => to.as_bytes().to_vec(),
        _ => Vec::new(),
    };
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
