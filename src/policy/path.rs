//! Patterns for files, and a path made ready to be matched against many of them.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::build::Disk;
use super::glob::{self, Key, Keys};
use crate::base::links::{collapse, is_within};

const WORKTREES: &str = "/.claude/worktrees";

/// The folders that patterns start from.
#[derive(Clone, Debug)]
pub struct Roots {
    pub project: PathBuf,
    pub home: PathBuf,
}

impl Roots {
    /// A path as people write it: `~/x` is in the home, and `x` in the project.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => collapse(&self.home, rest),
            Err(_) => collapse(&self.project, path),
        }
    }
}

/// A collapsed absolute path.
pub struct Spelled<'a> {
    pub path: &'a Path,
    pub is_dir: bool,
    /// In lower case, with no final slash: the root is empty.
    text: String,
    /// The offset in `text` below the project or the home. Name patterns ignore the folders above.
    names_from: usize,
    keys: Keys<16>,
    /// Cached results of the name lists, since several rules ask for each.
    pub is_secret: OnceCell<bool>,
    pub is_key: OnceCell<bool>,
    pub is_protected: OnceCell<bool>,
}

impl<'a> Spelled<'a> {
    pub fn new(path: &'a Path, is_dir: bool, roots: &Roots) -> Self {
        let text = lower(path);
        let mut keys = Keys::default();
        Key::of_path(text.as_bytes()).for_each(|key| keys.insert(key));
        let root = [&roots.project, &roots.home]
            .into_iter()
            .find(|root| is_within(path, root));
        let mut names_from = root.map_or(0, |root| lower(root).len());
        // Claude Code keeps whole checkouts there, whose files count as they do in the project.
        let in_worktrees = text[names_from..].strip_prefix(WORKTREES);
        if root == Some(&roots.project)
            && in_worktrees.is_some_and(|rest| rest.starts_with('/') || rest.is_empty() && is_dir)
        {
            names_from += WORKTREES.len();
        }
        Self {
            names_from,
            path,
            is_dir,
            text,
            keys,
            is_secret: OnceCell::new(),
            is_key: OnceCell::new(),
            is_protected: OnceCell::new(),
        }
    }

    /// For a file in one of Claude Code's worktrees, its counterpart in the project.
    pub fn outside_worktree(&self, roots: &Roots) -> Option<PathBuf> {
        self.text[..self.names_from]
            .ends_with(WORKTREES)
            .then_some(())?;
        let mut inside = self.path.strip_prefix(&roots.project).ok()?.iter();
        inside.nth(2)?;
        Some(roots.project.join(inside.as_path()))
    }
}

fn lower(path: &Path) -> String {
    let text = path
        .to_str()
        .map_or_else(|| path.to_string_lossy(), Into::into);
    glob::fold(text.trim_end_matches('/'))
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// The folder or file that it starts from, which is plain text. None for a name at any depth.
    base: Option<(PathBuf, String)>,
    /// What follows the base, in lower case: empty, or starting with a slash.
    rest: String,
    key: Option<Key>,
}

impl Pattern {
    /// A rule's pattern. One that ends in a plain name covers all that lies under it.
    pub fn of_rule(text: &str, roots: &Roots) -> Result<Self> {
        ensure!(
            !text.starts_with('~') || text == "~" || text.starts_with("~/"),
            "`{text}`: only your own home can be written with `~`"
        );
        let mut text = text.trim_end_matches('/').to_owned();
        if !glob::is_wild(text.rsplit('/').next().unwrap_or_default()) {
            text.push_str("/**");
        }
        if text.starts_with("**") {
            text.insert(0, '/');
        }
        Self::anchored(&text, roots)
    }

    /// An entry of a list of names.
    fn of_name(text: &str, roots: &Roots) -> Result<Self> {
        if text.starts_with('/') || text.starts_with("~/") || text.starts_with("./") {
            return Self::anchored(text, roots);
        }
        let mut rest = String::with_capacity(text.len() + 6);
        rest.extend(["/**/", text]);
        if rest.ends_with('/') {
            rest.push_str("**");
        }
        match rest.is_ascii() {
            true => rest.make_ascii_lowercase(),
            false => rest = glob::fold(&rest),
        }
        Ok(Self {
            base: None,
            key: Key::of_pattern(&rest),
            rest,
        })
    }

    /// This very path, whatever characters it has, and all that lies under it.
    pub fn tree(path: &Path) -> Self {
        Self::under(path.to_owned(), "/**".to_owned())
    }

    fn anchored(text: &str, roots: &Roots) -> Result<Self> {
        let wild = text.find(['*', '?']);
        let split = wild.map_or(text.len(), |at| text[..at].rfind('/').map_or(0, |s| s + 1));
        let (base, wild) = text.split_at(split);
        let mut rest = String::new();
        for segment in wild.split('/').filter(|s| !matches!(*s, "" | ".")) {
            ensure!(segment != "..", "`{text}` has `..` after a wildcard");
            if segment != "**" || !rest.ends_with("/**") {
                rest.extend(["/", segment]);
            }
        }
        Ok(Self::under(
            roots.resolve(Path::new(base)),
            glob::fold(&rest),
        ))
    }

    fn under(base: PathBuf, rest: String) -> Self {
        let text = lower(&base);
        let last = text.rsplit_once('/').map(|(_, name)| name.as_bytes());
        Self {
            key: Key::of_pattern(&rest).or(last.map(|name| Key::of_segment(name)[0])),
            base: Some((base, text)),
            rest,
        }
    }

    /// The same pattern from where its base really is, if that is reached through a link.
    pub fn through_links(&self, disk: &impl Disk) -> Option<Self> {
        let real = disk.canonical(self.base()?).ok()?;
        (Some(&*real) != self.base()).then(|| Self::under(real, self.rest.clone()))
    }

    pub fn base(&self) -> Option<&Path> {
        self.base.as_ref().map(|(path, _)| &**path)
    }

    /// The one file or folder that it names, if it has no other wildcard than a final `/**`.
    pub fn literal(&self) -> Option<&Path> {
        self.base().filter(|_| matches!(&*self.rest, "" | "/**"))
    }

    /// A folder matches only if all that it holds does.
    #[inline(always)]
    pub fn matches(&self, file: &Spelled<'_>) -> bool {
        self.key.is_none_or(|key| file.keys.has(key)) && self.matches_text(file)
    }

    fn matches_text(&self, file: &Spelled<'_>) -> bool {
        let rest = match &self.base {
            Some((_, base)) => file.text.strip_prefix(base),
            None => Some(&file.text[file.names_from..]),
        };
        (!file.is_dir || self.rest.ends_with("/**"))
            && rest.is_some_and(|rest| glob::matches(&self.rest, rest))
    }

    /// A key that every path that matches has, and that few others do: `.github`, not `actions`.
    pub fn rare_key(&self) -> Option<Key> {
        let hidden = self
            .rest
            .split('/')
            .find(|segment| segment.starts_with('.'));
        hidden.and_then(Key::of_pattern).or(self.key)
    }

    /// As [`Pattern::rare_key`], if a path must have that key somewhere below `root`.
    pub fn key_below(&self, root: &Spelled<'_>) -> Option<Key> {
        let in_root = |key: &Key| {
            root.keys.has(*key) && Key::of_path(root.text.as_bytes()).any(|own| own == *key)
        };
        self.rare_key()
            .filter(|key| self.base.is_none() || !in_root(key))
    }

    /// Whether it could match this folder or something in it.
    pub fn reaches_into(&self, folder: &Spelled<'_>) -> bool {
        let within = |inner: &str, outer: &str| {
            let rest = inner.strip_prefix(outer);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.base
            .as_ref()
            .is_none_or(|(_, base)| within(base, &folder.text) || within(&folder.text, base))
    }
}

/// One list of `[names]`.
#[derive(Clone, Debug, Default)]
pub struct NameList {
    pub patterns: Vec<Pattern>,
    exceptions: Vec<Pattern>,
}

impl NameList {
    pub fn parse(entries: &[String], roots: &Roots) -> Result<Self> {
        let mut names = Self::default();
        for entry in entries {
            let (list, entry) = match entry.strip_prefix('!') {
                Some(entry) => (&mut names.exceptions, entry),
                None => (&mut names.patterns, &**entry),
            };
            glob::for_alternatives(entry, |name| {
                list.push(Pattern::of_name(name, roots)?);
                Ok(())
            })?;
        }
        Ok(names)
    }

    /// Adds a later file's list. Its exceptions apply to the earlier lists, but not the other way round.
    pub fn stack(lists: &mut Vec<Self>, later: Self) {
        for earlier in lists.iter_mut() {
            earlier.exceptions.extend_from_slice(&later.exceptions);
        }
        if !later.patterns.is_empty() {
            lists.push(later);
        }
    }

    pub fn of_paths(paths: &[PathBuf]) -> Self {
        Self {
            patterns: paths.iter().map(|path| Pattern::tree(path)).collect(),
            exceptions: Vec::new(),
        }
    }

    /// With `anchored_only`, names that match at any depth are left out.
    pub fn has(&self, file: &Spelled<'_>, anchored_only: bool) -> bool {
        let counts = |p: &Pattern| (p.base.is_some() || !anchored_only) && p.matches(file);
        self.patterns.iter().any(counts) && !self.exceptions.iter().any(|p| p.matches(file))
    }

    /// The plain file names in the list, such as `.env`.
    pub fn plain_names(&self) -> impl Iterator<Item = &str> {
        let names = self.patterns.iter();
        names
            .filter_map(|pattern| pattern.rest.strip_prefix("/**/"))
            .map(|name| name.trim_end_matches("/**"))
            .filter(|name| !name.contains(['*', '/']))
    }
}
