//! What reading, writing or removing a path amounts to.

use std::path::{Path, PathBuf};

use super::value::{CONTENT, FETCHED, HOLES, UNKNOWN, among, base_name, is_known};
use super::variables::CWD;
use super::walk::Shell;
use super::{Accesses, Class, Context, Target};
use crate::base::links::collapse;

/// The kernel's limit on a path.
const PATH_LIMIT: usize = 4096;

/// Stands for a file's unknown content before an append. It is a comment, so it runs nothing.
const APPENDED: &str = "#\u{2}\n";

/// Files that tools leave beside the sources, by name and by ending.
const LITTER: &str = ".DS_Store Thumbs.db .coverage coverage.out coverage.xml lcov.info a.out \
    nohup.out .eslintcache __pycache__ CMakeCache.txt CMakeFiles";
const LITTER_ENDINGS: &str = "pyc pyo o class tmp temp swp swo orig rej tsbuildinfo egg-info gcda \
    gcno profraw aux";
/// Folders of generated files, beyond those that the policy calls build output.
const SCRATCH: &str = "tmp .tmp temp out obj _site .output .docusaurus .sass-cache storybook-static \
    test-results playwright-report .ipynb_checkpoints DerivedData";
const SYSTEM: &str = "bin boot etc lib lib32 lib64 opt proc sbin srv sys usr var";
/// In a home folder: what runs at the next login, or lets somebody in.
const STARTUP: &str = ".bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .ssh \
    .bash_history .zsh_history .config/autostart .config/systemd .config/fish";

impl Shell<'_> {
    /// The absolute path that a word names, with `*` for each stretch that is not known.
    pub fn path(&mut self, word: &str) -> Option<PathBuf> {
        let path = collapse("/".as_ref(), &self.spelled(word)?);
        self.spend(path.as_os_str().len()).then_some(path)
    }

    /// As [`Self::path`], before `.` and `..` are collapsed.
    fn spelled(&self, word: &str) -> Option<PathBuf> {
        let cwd = self.variables.first(CWD).filter(|cwd| is_known(cwd));
        let base = if word.starts_with('/') { "/" } else { cwd? };
        if word.is_empty() || word.starts_with(HOLES) || base.len() + word.len() > PATH_LIMIT {
            return None;
        }
        Some(Path::new(base).join(word.replace(HOLES, "*")))
    }

    /// The word's uncollapsed path, if it has a `..`.
    fn climbing(&mut self, word: &str) -> Option<PathBuf> {
        word.split('/').find(|name| *name == "..")?;
        let path = self.spelled(word)?;
        self.spend(path.as_os_str().len()).then_some(path)
    }

    /// Judges the files that the command reaches through links, as if it had named them.
    pub fn reach(&mut self, files: &Accesses) {
        self.files.clear();
        for path in &files.reads {
            self.read(&path.to_string_lossy());
        }
        for path in &files.deletes {
            self.delete(&path.to_string_lossy());
        }
        // It is not known what is written, so assume the worst: that the file is emptied.
        for path in &files.writes {
            self.store(&path.to_string_lossy(), String::new(), false);
        }
    }

    pub fn change_folder(&mut self, word: &str) {
        let folder = self.path(word).filter(|_| is_known(word));
        let folder = folder.map_or(UNKNOWN.into(), |path| path.to_string_lossy().into_owned());
        self.variables.set(CWD, folder);
    }

    pub fn is_disposable(&mut self, word: &str) -> bool {
        let Some(path) = self.path(word) else {
            return false;
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
        let litter = among(&name, LITTER) || among(ending, LITTER_ENDINGS) || name.ends_with('~');
        // All of /tmp holds other programs' files too.
        let shared = ["/tmp", "/tmp/*", "/var/tmp", "/var/tmp/*"].map(Path::new);
        let in_scratch = |inside: &Path| {
            inside
                .iter()
                .any(|folder| among(&folder.to_string_lossy(), SCRATCH))
        };
        let inside = path.strip_prefix(self.context.cwd);
        let is_cache = path.starts_with(self.context.home.join(".cache"));
        !shared.contains(&&*path)
            && (inside.is_ok_and(|inside| litter || in_scratch(inside))
                || is_cache
                || (self.context.is_disposable)(&path))
    }

    /// Flags a word that names a secret file.
    pub fn touch(&mut self, word: &str) -> bool {
        let name = base_name(word);
        if word.len() > PATH_LIMIT
            || word
                .chars()
                .all(|c| "*?./".contains(c) || HOLES.contains(&c))
        {
            return false;
        }
        // Under a folder that is not known, the rest of the path may still tell.
        let guesses = match self.path(word) {
            Some(path) => vec![path],
            None => {
                let rest = word.trim_start_matches(HOLES).trim_start_matches('/');
                let rest = rest.replace(HOLES, "*");
                vec![self.context.cwd.join(&rest), self.context.home.join(&rest)]
            }
        };
        let is_secret = |path: &PathBuf| {
            let kernel = path.starts_with("/proc") && among(name, "environ mem kcore");
            let accounts =
                path.starts_with("/etc") && among(name, "shadow gshadow shadow- sudoers");
            // A lone wildcard singles out nothing but its folder.
            let any = path.ends_with("*");
            let path = path.parent().filter(|_| any).unwrap_or(path);
            kernel || accounts || (self.context.is_secret)(path)
        };
        let found = guesses.iter().any(is_secret);
        if found {
            self.flag(Class::Secret, format!("touches the secret {word}"));
        }
        found
    }

    /// Reads a file, and returns what it holds.
    pub fn read(&mut self, word: &str) -> String {
        if is_socket(word) {
            self.open_socket(word);
            return FETCHED.into();
        }
        word.clone_into(&mut self.last_read);
        if let Some(written) = self.written(word) {
            return written;
        }
        self.touch(word);
        match self.path(word) {
            Some(path) if path == Path::new("/dev/null") => return String::new(),
            Some(path) if self.is_plain(word, &path) => {
                let climbing = self.climbing(word);
                self.uncollapsed.reads.extend(climbing);
                self.reads.insert(path);
            }
            _ => {}
        }
        CONTENT.into()
    }

    /// What this same command has put in a file.
    pub fn written(&mut self, word: &str) -> Option<String> {
        if self.files.is_empty() {
            return None;
        }
        let path = self.path(word).unwrap_or_else(|| word.into());
        let content = self.files.get(&path)?.clone();
        self.spend(content.len()).then_some(content)
    }

    /// Changes a file in some way.
    pub fn write(&mut self, word: &str) {
        if is_socket(word) {
            return self.open_socket(word);
        }
        let Some(path) = self.path(word) else { return };
        if is_disk(&path) {
            self.flag(Class::Wipe, format!("overwrites the device {word}"));
        } else if self.is_system(word) {
            self.flag(Class::System, format!("changes {word}"));
        }
        if self.is_plain(word, &path) {
            let climbing = self.climbing(word);
            self.uncollapsed.writes.extend(climbing);
            self.writes.insert(path);
        }
    }

    /// Writes `content` to a file.
    pub fn store(&mut self, word: &str, mut content: String, append: bool) {
        if word == "/dev/null" {
            return;
        }
        self.reveal(&content);
        // An empty one of these is made on purpose.
        let marker = among(
            base_name(word),
            "__init__.py .gitkeep .keep .nojekyll py.typed",
        );
        let is_filler = content == CONTENT.to_string()
            && among(&self.last_read, "/dev/zero /dev/urandom /dev/random");
        // In `sort a > a` the shell empties the file before it is read.
        let is_own_input = content.contains(CONTENT) && self.last_read == word;
        if !append && (content.trim().is_empty() && !marker || is_own_input || is_filler) {
            self.wipe(word);
        }
        self.write(word);
        if append {
            let Some(before) = self.written(word) else {
                return self.remember(word, format!("{APPENDED}{content}"));
            };
            content.insert_str(0, &before);
        }
        self.remember(word, content);
    }

    pub fn remember(&mut self, word: &str, content: String) {
        let path = self.path(word).unwrap_or_else(|| word.into());
        self.spend(content.len());
        self.files.insert(path, content);
    }

    pub fn wipe(&mut self, word: &str) {
        if !word.starts_with("/dev/") && !self.may_lose(word) {
            self.flag(Class::Wipe, format!("wipes {word}"));
        }
        self.write(word);
    }

    pub fn delete(&mut self, word: &str) {
        let path = self.path(word).filter(|_| !self.elsewhere);
        if !word.is_empty() && !self.may_lose(word) {
            let target = path
                .as_ref()
                .map_or(Target::Unknown, |_| Target::ListedPaths);
            self.flag_target(Class::Delete, &format!("deletes {word}"), target);
        }
        // With a final slash, a link to a folder is followed, and the folder's contents are removed.
        let removed = |path: PathBuf| {
            if word.ends_with('/') {
                path.join("*")
            } else {
                path
            }
        };
        if let Some(path) = path {
            let climbing = self.climbing(word);
            self.uncollapsed.deletes.extend(climbing.map(removed));
            self.deletes.insert(removed(path));
        }
    }

    /// Whether a file is disposable, or holds only what this command put there.
    fn may_lose(&mut self, word: &str) -> bool {
        let own = |content: String| !content.starts_with(APPENDED);
        let is_file = is_known(word) && Path::new(word).extension().is_some();
        self.is_disposable(word) || is_file && self.written(word).is_some_and(own)
    }

    /// Whether a path is the machine's, a whole home, or one of a home's start-up files.
    pub fn is_system(&mut self, word: &str) -> bool {
        let Some(path) = self.path(word) else {
            return false;
        };
        let Context { cwd, home, .. } = *self.context;
        let whole = path
            .parent()
            .filter(|_| path.ends_with("*"))
            .unwrap_or(&path);
        if whole == Path::new("/tmp") || whole == Path::new("/var/tmp") {
            return false;
        } else if home.starts_with(whole) {
            return true;
        }
        if let Ok(inside) = path.strip_prefix(home) {
            return STARTUP.split(' ').any(|name| inside.starts_with(name));
        }
        let top = path.iter().nth(1).unwrap_or_default().to_string_lossy();
        // A project may itself be under /srv or /usr/src.
        let near = cwd.ancestors().find(|above| above.iter().count() <= 4);
        let near = near.is_some_and(|near| near.iter().count() > 2 && path.starts_with(near));
        among(&top, SYSTEM)
            && !near
            && !path.starts_with("/var/tmp")
            && !path.starts_with("/proc/self/fd")
    }

    /// Whether a path is one that the policy's file rules should hear of.
    fn is_plain(&self, word: &str, path: &Path) -> bool {
        !self.elsewhere && is_known(word) && !path.starts_with("/dev")
    }

    fn open_socket(&mut self, word: &str) {
        let host = word.split('/').nth(3).unwrap_or_default();
        if !is_local(host) {
            self.flag(Class::Send, format!("opens a connection to {host}"));
        }
    }
}

pub fn is_local(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost"
        || host.ends_with(".localhost")
        || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

fn is_socket(word: &str) -> bool {
    word.starts_with("/dev/tcp/") || word.starts_with("/dev/udp/")
}

fn is_disk(path: &Path) -> bool {
    let harmless = "null zero full random urandom stdin stdout stderr tty fd pts shm";
    let device = path
        .strip_prefix("/dev")
        .ok()
        .and_then(|rest| rest.iter().next());
    device.is_some_and(|device| !among(&device.to_string_lossy(), harmless))
}
