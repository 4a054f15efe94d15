//! The cage's environment: an allowlist of the owner's variables, and the cage's own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{User, base};

/// Variables that shape how tools look and behave, and that hold no credential.
const PASSED: &[&str] = &[
    "PATH",
    "SHELL",
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "COLORFGBG",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "FORCE_COLOR",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "LANG",
    "LANGUAGE",
    "TZ",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "LESS",
    "CI",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
];

pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// Only what the cage itself defines.
    pub fn minimal(user: &User, home: &Path, cwd: &Path) -> Self {
        let mut env = Self(BTreeMap::new());
        env.set("PATH", "/usr/local/bin:/usr/bin:/bin");
        env.set("HOME", home);
        env.set("PWD", cwd);
        env.set("USER", &user.name);
        env.set("LOGNAME", &user.name);
        env.set("XDG_RUNTIME_DIR", base::runtime_dir(user));
        env
    }

    /// Adds the built-in allowlist of the owner's variables.
    pub fn pass_defaults(&mut self) {
        self.pass(PASSED);
    }

    /// Lets the agent's commands find `blindado`, for `check` and `mcp connect`.
    pub fn add_own_executable(&mut self) {
        let path = self.0.entry("PATH".into()).or_default();
        path.push(format!(":{}/bin", base::RUNTIME));
    }

    /// Puts a folder at the start of PATH.
    pub fn prefer(&mut self, folder: &str) {
        let mut path = OsString::from(format!("{folder}:"));
        path.extend(self.0.get(OsStr::new("PATH")).cloned());
        self.set("PATH", path);
    }

    /// Copies these variables of the owner's, where they are set.
    pub fn pass(&mut self, names: &[impl AsRef<OsStr>]) {
        for name in names {
            if let Some(value) = std::env::var_os(name) {
                self.set(name, value);
            }
        }
    }

    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.0
            .insert(name.as_ref().to_owned(), value.as_ref().to_owned());
    }

    /// Gives git these settings, above those of every config file.
    pub fn configure_git(&mut self, settings: &[(String, String)]) {
        self.set("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (key, value)) in settings.iter().enumerate() {
            self.set(format!("GIT_CONFIG_KEY_{index}"), key);
            self.set(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
    }

    pub fn into_pairs(self) -> Vec<(OsString, OsString)> {
        self.0.into_iter().collect()
    }
}
