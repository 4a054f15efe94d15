//! The owner's own content: what a commit has at a path, if the owner had that commit, or if the proxy
//! saw it at the tip of the remote's default branch or of a current branch's upstream.
//!
//! An agent moves a ref only past the judge, so the refs speak for their commits. The exceptions are
//! `refs/blindado/`, and what an agent merely fetched from a remote, in this run or in an earlier one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::content::Blob;
use super::probe::{Probe, lines};
use crate::base::git_config::Config;
use crate::host::credentials::remotes::address_of;
use crate::host::gate::Fetched;
use crate::host::git::refs::{KEPT, Kind, Refs};
use crate::host::runs::Run;
use crate::host::workspace::settle::ledger::Ledger;

/// Reads `ID PATH`. For each, lists the last commit that adds or drops that blob at or below that path,
/// and then a field with a dot.
const FIND: &str = r#"while IFS= read -r line; do
    id=${line%% *}
    if [ -s /probe/owners ] && g cat-file -e "$id" 2>/dev/null; then
        g log -1 -z --ignore-missing --stdin --format= --raw --no-abbrev --no-renames --root -m --full-history --find-object="$id" -- "${line#* }" </probe/owners
    fi
    printf '.\0'
done"#;
const AGENTS_TIPS: &str = "agents-tips";

/// What the proxy has seen git servers offer in this run.
pub type Fetches = Arc<HashSet<Fetched>>;

/// The remotes and the branches that the owner follows, going by the repository as the run found it.
pub struct Upstream {
    /// Each remote's repository, in the form of [`Fetched::repository`].
    remotes: HashMap<String, String>,
    followed: HashSet<(String, String)>,
}

impl Upstream {
    pub fn of(config: &Config, refs: &Refs) -> Self {
        let mut remotes = HashMap::new();
        // git fetches from the first address.
        for entry in config.entries.iter().rev() {
            if let ("remote", Some(name), "url") = (&*entry.section, &entry.subsection, &*entry.key)
                && let Some(address) = entry.value.as_deref().and_then(address_of)
            {
                remotes.extend(Fetched::repository_at(&address).map(|found| (name.clone(), found)));
            }
        }
        let mut followed = HashSet::new();
        for (_, head) in refs
            .values
            .iter()
            .filter(|(name, _)| Kind::of(name) == Kind::Head)
        {
            let of_branch = |key: &str| {
                let (branch, mut entries) = (
                    head.strip_prefix("ref: refs/heads/")?,
                    config.entries.iter(),
                );
                entries
                    .rfind(|entry| entry.is_in("branch", Some(branch), key))?
                    .value
                    .clone()
            };
            let remote = of_branch("remote").unwrap_or("origin".to_owned());
            // A fetch of one branch does not ask the server for its `HEAD`.
            let tracking = format!("ref: refs/remotes/{remote}/");
            let default = refs.values.get(&format!("refs/remotes/{remote}/HEAD"));
            let default = default.and_then(|value| value.strip_prefix(&tracking));
            let default = default.map(|name| format!("refs/heads/{name}"));
            for name in [Some("HEAD".to_owned()), default, of_branch("merge")]
                .into_iter()
                .flatten()
            {
                followed.extend(
                    remotes
                        .get(&remote)
                        .map(|repository| (repository.clone(), name)),
                );
            }
        }
        Self { remotes, followed }
    }

    /// Whether a true fetch would give this tag or remote-tracking ref this value.
    pub fn offers(&self, fetches: &Fetches, name: &str, id: &str) -> bool {
        self.remotes.iter().any(|(remote, repository)| {
            let name = match name.strip_prefix(&format!("refs/remotes/{remote}/")) {
                Some(branch) => format!("refs/heads/{branch}"),
                None if Kind::of(name) == Kind::Tag => name.to_owned(),
                None => return false,
            };
            let (repository, id) = (repository.clone(), id.to_owned());
            fetches.contains(&Fetched {
                repository,
                name,
                id,
            })
        })
    }

    /// The fetched commits that count as the owner's.
    pub fn trusted<'a>(&'a self, fetches: &'a Fetches) -> impl Iterator<Item = &'a str> {
        let is_followed = |tip: &&Fetched| {
            let is_same = |(repository, name): &(String, String)| {
                *name == tip.name && *repository == tip.repository
            };
            self.followed.iter().any(is_same)
        };
        fetches.iter().filter(is_followed).map(|tip| &*tip.id)
    }
}

pub struct Owners<'a> {
    pub probe: &'a Probe,
    pub tips: BTreeSet<String>,
}

impl<'a> Owners<'a> {
    pub fn of(
        probe: &'a Probe,
        run: &Run,
        refs: &[&Refs],
        fetched: impl Iterator<Item = &'a str>,
    ) -> Self {
        let agents = std::fs::read_to_string(Ledger::of(run).file(AGENTS_TIPS)).unwrap_or_default();
        let agents: HashSet<_> = agents.lines().collect();
        let is_owners = |(name, id): &(&str, &str)| match Kind::of(name) {
            Kind::Head | Kind::Branch | Kind::Stash => true,
            _ if name.starts_with(KEPT) || !name.starts_with("refs/") => false,
            _ => !agents.contains(id),
        };
        let own = refs.iter().flat_map(|refs| refs.tips()).filter(is_owners);
        let mut tips: BTreeSet<_> = own.map(|(_, id)| id.to_owned()).collect();
        tips.extend(fetched.map(str::to_owned));
        Self { probe, tips }
    }

    pub fn is_disowned(run: &Run, id: &str) -> bool {
        std::fs::read_to_string(Ledger::of(run).file(AGENTS_TIPS)).is_ok_and(|ids| ids.contains(id))
    }

    /// Notes commits that an agent fetched, so that no run takes them for the owner's.
    pub fn disown(run: &Run, ids: &[String]) -> Result<()> {
        if !ids.is_empty() {
            let file = File::options()
                .append(true)
                .create(true)
                .open(Ledger::of(run).file(AGENTS_TIPS));
            file?.write_all(lines(ids, "").as_bytes())?;
        }
        Ok(())
    }

    /// What a script prints that finds the owner's commits in /probe/owners.
    pub fn ask(&self, script: &str, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.probe
            .shell
            .put("owners", lines(&self.tips, "").as_bytes())?;
        self.probe.ask(script, input)
    }

    /// For each blob, whether a commit of the owner's has it under that name. With the mode 0, whether one
    /// deletes it there.
    pub fn have(&self, blobs: &[&Blob]) -> Result<Vec<bool>> {
        if blobs.is_empty() {
            return Ok(Vec::new());
        }
        let mut input = Vec::new();
        for blob in blobs {
            let name = blob.name.as_os_str().as_bytes();
            ensure!(!name.contains(&b'\n'), "a name has a line break");
            input.extend([blob.id.as_bytes(), b" ", name, b"\n"].concat());
        }
        let answer = self.ask(FIND, &input)?;
        let mut fields = answer.split(|byte| *byte == 0);
        let has = |blob: &&Blob| {
            let (mode, mut found) = (format!("{:06o}", blob.mode), false);
            while let Some(facts) = fields.next().filter(|field| *field != b".") {
                let facts = String::from_utf8_lossy(facts);
                let words: Vec<_> = facts.trim_start_matches(['\n', ':']).split(' ').collect();
                let is_side = |side: usize| {
                    words[side + 2] == blob.id
                        && words[if blob.mode == 0 { 1 } else { side }] == mode
                };
                found |= words.len() > 4
                    && fields.next() == Some(blob.name.as_os_str().as_bytes())
                    && (0..2).any(is_side);
            }
            found
        };
        Ok(blobs.iter().map(has).collect())
    }
}
