//! An owner's configuration, made to fit a range.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::range::HOME;
use crate::base::text;

const FILE_LIMIT: u64 = 1 << 20;
/// These sections lead to real keys, proxies, approvers and servers, and a range has none.
const LEFT_OUT: [&str; 3] = ["network", "approvals", "mcp"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// By their names in the range's configuration folder.
    pub(super) files: Vec<(PathBuf, String)>,
    /// The paths that the configuration opens, and whether each is a folder. They must exist, so the
    /// range has an empty one wherever it has nothing else.
    pub(super) stand_ins: Vec<(PathBuf, bool)>,
}

impl Config {
    /// Reads a config.toml, the policy files that it names, and the profiles beside it.
    pub fn read(file: &Path, home: &Path) -> Result<Self> {
        let mut config = Self::default();
        config.add(file, "config.toml".into(), home)?;
        for profile in file
            .with_file_name("profiles")
            .read_dir()
            .into_iter()
            .flatten()
        {
            let name = Path::new("profiles").join(profile?.file_name());
            if name
                .extension()
                .is_some_and(|extension| extension == "toml")
            {
                config.add(&file.with_file_name(&name), name, home)?;
            }
        }
        Ok(config)
    }

    fn add(&mut self, file: &Path, name: PathBuf, home: &Path) -> Result<()> {
        let source = text::read(file, FILE_LIMIT)?;
        let mut table: Table = match source.parse() {
            Ok(table) => table,
            // Policy files can be in the block format.
            Err(_) if name.starts_with("policies") => {
                self.files.push((name, rehome(&source, home)));
                return Ok(());
            }
            Err(error) => return Err(error).context(file.display().to_string()),
        };
        table.retain(|key, _| !LEFT_OUT.contains(&key));
        let real = |path: &str| {
            Path::new(path)
                .strip_prefix("~")
                .map_or(path.into(), |rest| home.join(rest))
        };
        for key in ["allow_read", "allow_write", "allow_secret"] {
            for path in strings(&mut table, key)
                .map(|path| real(path))
                .filter(|path| path.is_absolute())
            {
                self.stand_ins
                    .push((rehome(&path.to_string_lossy(), home).into(), path.is_dir()));
            }
        }
        if name == Path::new("config.toml") {
            for (index, named) in strings(&mut table, "policy").enumerate() {
                let policy = file.with_file_name(real(named));
                *named = format!(
                    "policies/{index}-{}",
                    policy.file_name().unwrap_or_default().display()
                );
                self.add(&policy, named.as_str().into(), home)?;
            }
        }
        self.files.push((name, rehome(&table.to_string(), home)));
        Ok(())
    }
}

fn strings<'a>(table: &'a mut Table, key: &str) -> impl Iterator<Item = &'a mut String> {
    let list = table.get_mut(key).and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(|value| match value {
        Value::String(text) => Some(text),
        _ => None,
    })
}

/// What the owner wrote of their home folder, said of the range's.
pub fn rehome(text: &str, home: &Path) -> String {
    let home = home.to_string_lossy();
    let in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let (mut moved, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(&*home) {
        let end = at + home.len();
        if home != "/" && !text[..at].ends_with(in_name) && !text[end..].starts_with(in_name) {
            moved.extend([&text[done..at], HOME]);
            done = end;
        }
    }
    moved + &text[done..]
}
