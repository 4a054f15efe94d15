//! The owner's files that their set-up names: imports, the scripts of hooks, and local plugins.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Layers, managed, plugins};
use crate::base::links::collapse;
use crate::base::text::{self, printable_path, shell_word};
use crate::host::config::OnDisk;
use crate::policy::{Policy, Treatment, secrets};

/// Claude Code follows imports this deep.
const IMPORT_DEPTH: usize = 5;
const MAX_FILES: usize = 500;
const SCRIPT_ENDS: [&str; 9] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "jq"];

#[derive(Default)]
pub struct Belongings {
    /// What to show read-only.
    pub paths: BTreeSet<PathBuf>,
    /// What is left out, each with the way to bring it.
    pub left_out: Vec<String>,
}

struct Search<'a> {
    policy: &'a Policy,
    owners: &'a Path,
    found: Belongings,
}

impl Belongings {
    pub fn find(layers: &Layers, owners: &Path, policy: &Policy, allows_hooks: bool) -> Self {
        let found = Self::default();
        let mut search = Search {
            policy,
            owners,
            found,
        };
        search.instructions();
        search.commands(&managed::owners_commands(layers));
        search.commands(&layers.managed);
        let roots = layers.plugins.iter().map(|plugin| plugin.root.clone());
        let folders = roots.chain(plugins::local_marketplaces(owners));
        search
            .found
            .paths
            .extend(folders.filter(|folder| !policy.cage_may_change(folder)));
        search.settings(layers);
        if !allows_hooks {
            search.other_hooks(layers);
        }
        search.found
    }
}

impl Search<'_> {
    /// The owner's instructions, those in the folders above the project, and all that they import.
    fn instructions(&mut self) {
        let mut files = vec![self.owners.join("CLAUDE.md")];
        files.extend(entries(&self.owners.join("rules")));
        self.follow(files, "/".as_ref());
        let home = self.policy.home();
        let above = self.policy.subject.project.ancestors().skip(1);
        for folder in above.filter(|folder| folder.starts_with(home)) {
            // A folder above the project may be a stranger's too, so it brings only its own files.
            let bounds = if folder == home {
                Path::new("/")
            } else {
                folder
            };
            let mut files =
                Vec::from(["CLAUDE.md", "CLAUDE.local.md"].map(|name| folder.join(name)));
            files.retain(|file| self.bring_within(bounds, file, "Claude Code reads"));
            self.follow(files, bounds);
        }
        let project = &self.policy.subject.project;
        let own = ["CLAUDE.md", "CLAUDE.local.md"].map(|name| self.imports(&project.join(name)));
        for file in own.into_iter().flatten().take(MAX_FILES) {
            if file.is_file()
                && !self.policy.cage_may_see(&file)
                && !self.found.paths.contains(&file)
            {
                self.leave_out(&file, "the project's instructions import");
            }
        }
    }

    fn follow(&mut self, mut files: Vec<PathBuf>, bounds: &Path) {
        for _ in 0..IMPORT_DEPTH {
            files = files.iter().flat_map(|file| self.imports(file)).collect();
            files.retain(|file| self.bring_within(bounds, file, "your instructions import"));
        }
    }

    fn bring_within(&mut self, bounds: &Path, file: &Path, user: &str) -> bool {
        let is_text = file.extension().is_some_and(|end| end == "md");
        if bounds.parent().is_none()
            || is_text && crate::base::links::resolve(file).starts_with(bounds)
        {
            return self.bring(file, user);
        }
        if file.is_file()
            && !self.policy.cage_may_see(file)
            && self.found.left_out.len() < MAX_FILES
        {
            self.leave_out(file, user);
        }
        false
    }

    fn imports(&self, file: &Path) -> Vec<PathBuf> {
        let text = text::read(file, secrets::SIZE_LIMIT).unwrap_or_default();
        // Code blocks and code spans import nothing.
        let prose = text
            .split("```")
            .step_by(2)
            .flat_map(|part| part.split('`').step_by(2));
        let words = prose
            .flat_map(str::split_whitespace)
            .filter_map(|word| word.strip_prefix('@'));
        let folder = file.parent().unwrap_or(file);
        let place =
            |word: &str| collapse(folder, &self.expand(word.split('#').next().unwrap_or(word)));
        words.map(place).collect()
    }

    /// The scripts that the `command` settings at any depth of `settings` run.
    fn commands(&mut self, settings: &Value) {
        for line in managed::COMMANDS
            .iter()
            .flat_map(|key| command_lines(&settings[key]))
        {
            let words = shlex::split(line).unwrap_or_default();
            for path in words
                .iter()
                .map(|word| self.expand(word.trim_end_matches(';')))
                .collect::<Vec<_>>()
            {
                let is_program = path
                    .metadata()
                    .is_ok_and(|found| found.permissions().mode() & 0o100 != 0);
                let is_script = SCRIPT_ENDS
                    .iter()
                    .any(|end| path.extension() == Some(end.as_ref()));
                let user = "a hook or the status line uses";
                if !path.is_absolute()
                    || !path.is_file()
                    || crate::cage::base::shows(&path) && !path.starts_with(self.policy.home())
                {
                    continue;
                }
                match is_program || is_script {
                    true => drop(self.bring(&path, user)),
                    false if self.policy.cage_may_see(&path) => {}
                    false => self.leave_out(&path, user),
                }
            }
        }
    }

    /// What the owner's settings ask for that the cage does not give by itself.
    fn settings(&mut self, layers: &Layers) {
        for settings in layers.trusted() {
            let folders = settings["permissions"]["additionalDirectories"].as_array();
            for folder in folders.into_iter().flatten().filter_map(Value::as_str) {
                let folder = collapse(&self.policy.subject.project, &self.expand(folder));
                if folder.exists() && !self.policy.cage_may_see(&folder) {
                    self.leave_out(&folder, "your settings add the folder");
                }
            }
            let variables = settings["env"].as_object().into_iter().flatten();
            for (name, _) in variables
                .filter(|(name, _)| secrets::is_credential_name(name) && !managed::is_key(name))
            {
                self.note(format!(
                    "{name} in your settings is a credential, so the cage does not get it; \
                    [[network.credentials]] lends it to its host"
                ));
            }
        }
        for key in ["awsAuthRefresh", "gcpAuthRefresh"]
            .into_iter()
            .filter(|key| layers.text(key).is_some())
        {
            self.note(format!(
                "`{key}` does not run; when your session expires, run its command on the host"
            ));
        }
        if managed::forbids_hooks(&layers.managed) || managed::forbids_hooks(&layers.remote) {
            self.note("your organisation's settings keep your own hooks from running".into());
        }
        if layers.text("autoMemoryDirectory").is_some() {
            self.note(
                "the cage keeps its memory in the usual place, not in your `autoMemoryDirectory`; \
                copy it to the project's folder in ~/.claude/projects"
                    .into(),
            );
        }
        if !layers.global["claudeAiMcpEverConnected"].is_null() {
            self.note(
                "your claude.ai connectors are off, since they act from the provider's side; \
                add each with `claude mcp add`, and run `blindado mcp login`"
                    .into(),
            );
        }
    }

    fn other_hooks(&mut self, layers: &Layers) {
        for file in layers.untrusted() {
            if managed::COMMANDS
                .iter()
                .chain(&["enabledPlugins"])
                .any(|key| file.settings.get(key).is_some())
            {
                let name = printable_path(&file.path);
                self.note(format!(
                    "the hooks in {name}, and those of its plugins, do not run; read them, then run `blindado trust`"
                ));
            }
        }
        let skills = entries(&self.owners.join("skills")).map(|skill| skill.join("SKILL.md"));
        for file in skills.chain(entries(&self.owners.join("agents"))) {
            let text = text::read(&file, secrets::SIZE_LIMIT).unwrap_or_default();
            let front_matter = text
                .strip_prefix("---")
                .and_then(|rest| rest.split("\n---").next());
            if front_matter.is_some_and(|front| front.contains("\nhooks:")) {
                let name = printable_path(&file);
                self.note(format!("the hooks in {name} do not run; --allow-hooks runs every hook, the project's too"));
            }
        }
    }

    /// Whether the file is newly shown. One that holds a secret is not.
    fn bring(&mut self, file: &Path, user: &str) -> bool {
        if !file.is_file() || self.policy.cage_may_see(file) || self.found.paths.len() >= MAX_FILES
        {
            return false;
        }
        let is_named = |path: &Path| self.policy.treatment(path, false) == Treatment::Masked;
        let text = text::read(file, secrets::SIZE_LIMIT);
        let is_program = file
            .metadata()
            .is_ok_and(|found| found.permissions().mode() & 0o100 != 0);
        if text.is_err() && !is_program {
            self.leave_out(file, user);
            return false;
        }
        let text = text.unwrap_or_default();
        if is_named(file)
            || is_named(&crate::base::links::resolve(file))
            || secrets::redact(&text, &Default::default()) != text
        {
            let name = printable_path(file);
            self.note(format!(
                "{user} {name}, which holds a secret and is hidden; move the secret out of it"
            ));
            return false;
        }
        self.found.paths.insert(file.to_owned())
    }

    fn leave_out(&mut self, path: &Path, user: &str) {
        let name = printable_path(path);
        self.note(format!(
            "{user} {name}, which the cage hides; --allow-read {} shows it",
            shell_word(&name)
        ));
    }

    fn note(&mut self, note: String) {
        self.found.left_out.push(note);
    }

    fn expand(&self, word: &str) -> PathBuf {
        let starts = [
            ("~/", self.policy.home()),
            ("$HOME/", self.policy.home()),
            ("${HOME}/", self.policy.home()),
            ("$CLAUDE_CONFIG_DIR/", self.owners),
        ];
        let expanded = starts
            .iter()
            .find_map(|(start, folder)| Some(folder.join(word.strip_prefix(start)?)));
        expanded.unwrap_or(word.into())
    }
}

fn command_lines(settings: &Value) -> Vec<&str> {
    match settings {
        Value::Array(items) => items.iter().flat_map(command_lines).collect(),
        Value::Object(table) => {
            let own = settings["command"].as_str().into_iter();
            own.chain(table.values().flat_map(command_lines)).collect()
        }
        _ => Vec::new(),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).take(MAX_FILES)
}
