//! Claude Code's flags about servers. It refuses them beside a managed list, so they are taken over.

use std::ffi::OsString;
use std::path::Path;

use super::{File, MANAGED, MAX_BYTES, brought, or_unusable, servers};
use crate::base::dirs::Dirs;
use crate::host::mcp::inventory::{Listed, join};
use crate::host::mcp::{Entry, Scope};
use crate::policy::Policy;

#[derive(Default)]
pub struct Flags {
    /// Each is a file, or JSON.
    configs: Vec<String>,
    pub strict: bool,
}

impl Flags {
    pub fn take_from(command: &mut Vec<OsString>) -> Self {
        let mut flags = Self::default();
        let mut words = std::mem::take(command).into_iter().peekable();
        while let Some(word) = words.next_if(|word| word != "--") {
            if word == "--strict-mcp-config" {
                flags.strict = true;
            } else if let Some(config) = word.to_string_lossy().strip_prefix("--mcp-config=") {
                flags.configs.push(config.to_owned());
            } else if word == "--mcp-config" {
                while let Some(value) =
                    words.next_if(|word| !word.to_string_lossy().starts_with('-'))
                {
                    flags.configs.push(value.to_string_lossy().into_owned());
                }
            } else {
                command.push(word);
            }
        }
        command.extend(words);
        flags
    }

    /// The servers of a Claude Code that was started with these flags.
    pub fn entries(&self, dirs: &Dirs, policy: &Policy) -> Vec<Entry> {
        let project = &policy.subject.project;
        let mut all = Vec::new();
        if !self.strict {
            all = servers(dirs, project);
        }
        if !Path::new(MANAGED).exists() {
            all.extend(self.configs.iter().flat_map(|one| given(dirs, policy, one)));
        }
        let mut entries = join(all, policy);
        entries.retain(|entry| !self.strict || entry.scope != Scope::Config);
        entries
    }
}

fn given(dirs: &Dirs, policy: &Policy, config: &str) -> Vec<Listed> {
    let scope = Scope::CommandLine;
    if config.trim_start().starts_with('{') {
        let listed = serde_json::from_str(config).map(|file: File| file.listed(scope, true));
        return or_unusable(listed.map_err(Into::into), "--mcp-config".as_ref(), scope);
    }
    let read = || {
        let (project, named) = (&policy.subject.project, std::path::absolute(config)?);
        let real = named.canonicalize()?;
        let mut exposed = policy.writable.iter().chain([project]);
        if exposed.any(|dir| real.starts_with(dir) || named.starts_with(dir)) {
            return brought(dirs, project, &real);
        }
        Ok(File::read(&real, MAX_BYTES)?.1.listed(scope, true))
    };
    or_unusable(read(), config.as_ref(), scope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_about_servers_are_taken() {
        let words = "claude --mcp-config a b -p go --strict-mcp-config -- --mcp-config=c";
        let mut command = words.split(' ').map(OsString::from).collect();
        let flags = Flags::take_from(&mut command);
        assert_eq!(command.join(" ".as_ref()), "claude -p go -- --mcp-config=c");
        assert!(flags.strict && flags.configs == ["a", "b"]);
    }
}
