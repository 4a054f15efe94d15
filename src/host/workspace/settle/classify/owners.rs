//! The owner's own content: what a commit has at a path, if the owner had that commit, or if the proxy
//! saw it at the tip of the remote's default branch or of the current branch's upstream.
//!
//! Nothing counts that only the agent vouches for: tags, `refs/blindado/`, and the remote-tracking
//! refs that it wrote, in this run or in an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::When;
use super::committed::blob_id;
use super::probe::Probe;
use crate::base::git_config::Config;
use crate::host::gate::Fetched;
use crate::host::git::Repo;
use crate::host::runs::Run;
use crate::host::workspace::settle::journal::Recorder;
use crate::host::workspace::settle::ledger::Ledger;
use crate::host::workspace::settle::node::Node;
use crate::host::workspace::settle::record::Change;
use crate::host::workspace::settle::store::Store;

/// Defines `own`, which is git on the owner's objects and the run's new ones, and writes the owner's
/// commits to /tmp/tips. git believes an object's name, so what the agent brought is hashed first.
const TIPS: &str = r#"own() { GIT_ALTERNATE_OBJECT_DIRECTORIES=/probe/after/objects before --literal-pathspecs "$@"; }
for index in /probe/after/objects/pack/*.idx; do
    [ ! -e "$index" ] || after verify-pack "$index"
done
{ before for-each-ref --format='%(objectname)' refs/remotes | grep -vxFf /probe/before/agents || true
  before for-each-ref --format='%(objectname)' refs/heads refs/stash
  before rev-parse -q --verify HEAD || true; } >/tmp/tips
for id in $(cat /probe/before/fetched); do
    ! { echo "$id"; sed 's/^/^/' /tmp/tips; } | own rev-list --quiet --objects --verify-objects --stdin 2>/dev/null || echo "$id" | tee -a /tmp/tips >>/tmp/fetched
done
"#;
/// Reads `ID PATH`. For each, prints what a commit that adds or drops that blob there has before and
/// after, and then a line with a dot. For a blob that the run brought, only fetched commits count: the
/// owner may have put a branch on the agent's commit, or packed its refs.
const FIND: &str = r#"while IFS= read -r line; do
    id=${line%% *}
    loose=objects/${id%"${id#??}"}/${id#??} tips=/tmp/tips
    if [ -L "/probe/after/$loose" ] || [ -e "/probe/after/$loose" ]; then
        [ -e "/probe/before/$loose" ] || tips=/tmp/fetched
    fi
    for index in /probe/after/objects/pack/*.idx; do
        [ ! -e "$index" ] || ! after show-index <"$index" | grep -q " $id " || tips=/tmp/fetched
    done
    if [ -s $tips ] && own cat-file -e "$id" 2>/dev/null; then
        own log -1 --stdin --format= --raw --no-abbrev --no-renames --root -m --full-history --find-object="$id" -- "${line#* }" <$tips
    fi
    echo .
done"#;
const AGENTS_TIPS: &str = "agents-tips";

/// A version of a file, as git would list it.
pub struct Blob<'a> {
    /// From the top of the work tree.
    pub name: &'a Path,
    pub mode: &'a str,
    pub id: String,
}

pub struct Owners<'a> {
    pub probe: &'a Probe<'a>,
    /// How many digits an object's name has.
    pub digits: usize,
}

impl<'a> Owners<'a> {
    pub fn of(probe: &'a Probe<'a>, run: &Run, fetched: &[Fetched]) -> Result<Self> {
        let is_rewritten_pack = |change: &Change| {
            change
                .path
                .parent()
                .is_some_and(|folder| folder.ends_with("objects/pack"))
                && change.nodes().count() == 2
                && !change.keeps_content()
        };
        ensure!(
            !probe.changes().iter().any(is_rewritten_pack),
            "a pack was changed in place"
        );
        let (config, tips) = (config_of(probe), trusted(probe, fetched));
        probe.write(When::Before, "fetched", tips.join("\n").as_bytes())?;
        let agents = std::fs::read(Ledger::of(run).file(AGENTS_TIPS)).unwrap_or_default();
        probe.write(When::Before, "agents", &agents)?;
        let format = crate::base::git_config::value(&config.entries, "extensions", "objectformat");
        Ok(Self {
            probe,
            digits: if format == Some("sha256") { 64 } else { 40 },
        })
    }

    pub fn ask(&self, script: &str, input: &[u8]) -> Result<Vec<u8>> {
        self.probe.ask_bytes(&format!("{TIPS}{script}"), input)
    }

    /// For each blob, whether a commit of the owner's has it under that name.
    pub fn have(&self, blobs: &[Blob]) -> Result<Vec<bool>> {
        let mut input = Vec::new();
        for blob in blobs {
            let name = blob.name.as_os_str().as_bytes();
            ensure!(!name.contains(&b'\n'), "a name has a line break");
            input.extend([blob.id.as_bytes(), b" ", name, b"\n"].concat());
        }
        let answer = if blobs.is_empty() {
            Vec::new()
        } else {
            self.ask(FIND, &input)?
        };
        let answer = String::from_utf8_lossy(&answer);
        let mut lines = answer.lines();
        let has = |blob: &Blob| {
            let listed: Vec<_> = lines.by_ref().take_while(|line| *line != ".").collect();
            listed
                .iter()
                .filter_map(|line| line.strip_prefix(':'))
                .any(|line| {
                    let words: Vec<_> = line.split(' ').collect();
                    (0..2).any(|side| {
                        words.get(side) == Some(&blob.mode)
                            && words.get(side + 2) == Some(&&*blob.id)
                    })
                })
        };
        Ok(blobs.iter().map(has).collect())
    }

    /// The mode and the name that git would give a file or a link.
    pub fn blob<'b>(&self, store: &Store, name: &'b Path, node: &Node) -> Option<Blob<'b>> {
        let (mode, id) = match node.link() {
            Some(to) => (
                "120000",
                blob_id(
                    to.as_os_str().len() as u64,
                    to.as_os_str().as_bytes(),
                    self.digits,
                ),
            ),
            None if node.mode & 0o7000 != 0 => return None,
            None => {
                let mode = if node.mode & 0o100 == 0 {
                    "100644"
                } else {
                    "100755"
                };
                (
                    mode,
                    blob_id(node.size(), store.open(node).ok()?, self.digits),
                )
            }
        };
        Some(Blob {
            name,
            mode,
            id: id.ok()?,
        })
    }
}

fn config_of(probe: &Probe) -> Config {
    let bytes = probe.read(When::Before, "config").unwrap_or_default();
    Config::parse(&bytes).unwrap_or_default()
}

/// The fetched commits that count, going by the repository as it was before the run.
fn trusted(probe: &Probe, fetched: &[Fetched]) -> Vec<String> {
    let pointer = |name: &str, prefix: &str| {
        let text = String::from_utf8(probe.read(When::Before, name)?).ok()?;
        Some(
            text.trim_end()
                .strip_prefix("ref: ")?
                .strip_prefix(prefix)?
                .to_owned(),
        )
    };
    let (config, branch) = (config_of(probe), pointer("HEAD", "refs/heads/"));
    let of_branch = |key: &str| {
        let mut entries = config.entries.iter().rev();
        let found = entries.find(|entry| entry.is_in("branch", branch.as_deref(), key));
        found.and_then(|entry| entry.value.as_deref())
    };
    let remote = of_branch("remote").unwrap_or("origin");
    // A fetch of one branch does not ask the server for its `HEAD`.
    let tracking = format!("refs/remotes/{remote}/");
    let default =
        pointer(&format!("{tracking}HEAD"), &tracking).map(|name| format!("refs/heads/{name}"));
    let names = [Some("HEAD"), default.as_deref(), of_branch("merge")];
    let urls = config
        .entries
        .iter()
        .filter(|entry| entry.is_in("remote", Some(remote), "url"));
    let repositories: Vec<_> = urls
        .filter_map(|entry| Fetched::repository_at(entry.value.as_deref()?))
        .collect();
    let counts =
        |tip: &&Fetched| repositories.contains(&tip.repository) && names.contains(&Some(&tip.name));
    fetched
        .iter()
        .filter(counts)
        .map(|tip| tip.id.clone())
        .collect()
}

/// Notes the remote-tracking refs that a run wrote, so that no later run takes them for the owner's.
/// One that the proxy saw the remote offer is as good as a fetch by the owner.
pub fn note_agents_tips<'a>(
    run: &Run,
    ids: impl Iterator<Item = &'a String>,
    fetched: &[Fetched],
    probe: &Probe,
) -> Result<()> {
    let trusted = trusted(probe, fetched);
    let file = Ledger::of(run).file(AGENTS_TIPS);
    let known = std::fs::read_to_string(&file).unwrap_or_default();
    let mut all: BTreeSet<&str> = known.lines().collect();
    let before = all.len();
    for id in ids.filter(|id| !trusted.contains(id)) {
        all.insert(id);
    }
    if all.len() > before {
        let text = all.iter().fold(String::new(), |mut text, id| {
            let _ = writeln!(text, "{id}");
            text
        });
        crate::base::dirs::write_private(&file, text.as_bytes())?;
    }
    Ok(())
}

/// For each version, while the run lasts, whether it is the owner's own. In doubt it is not.
pub fn committed(
    recorder: &Recorder,
    run: &Run,
    fetched: &[Fetched],
    versions: &[(PathBuf, Node)],
    repository_of: impl Fn(&Path) -> Option<Repo>,
) -> Vec<bool> {
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for (at, (path, node)) in versions.iter().enumerate() {
        if let Some(repo) = repository_of(path)
            && let Ok(name) = path.strip_prefix(&repo.work_tree)
            && !name.starts_with(".git")
        {
            by_folder
                .entry(repo.common_dir)
                .or_default()
                .push((at, name, node));
        }
    }
    let mut found = vec![false; versions.len()];
    for (folder, asked) in by_folder {
        let mut ask = || -> Result<()> {
            let (changes, files) = (recorder.changes_below(&folder), recorder.files()?);
            let probe = Probe::new(&changes, &files, &recorder.store, run, &folder)?;
            let owners = Owners::of(&probe, run, fetched)?;
            let blobs = asked.iter().filter_map(|(at, name, node)| {
                Some((*at, owners.blob(&recorder.store, name, node)?))
            });
            let (places, blobs): (Vec<_>, Vec<_>) = blobs.unzip();
            places
                .into_iter()
                .zip(owners.have(&blobs)?)
                .for_each(|(at, has)| found[at] = has);
            Ok(())
        };
        if let Err(error) = ask() {
            tracing::debug!("cannot look for a draft in git's history: {error:#}");
        }
    }
    found
}
