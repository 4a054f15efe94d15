//! The secret files that were once committed. git gives them to the agent, whatever is masked today.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use crate::base::{dirs, text};
use crate::cage::confined::Confined;
use crate::cage::mounts::{Access, Mount};
use crate::host::git::Repo;
use crate::policy::secrets::{self, content};
use crate::policy::{Policy, Treatment};

const REPEATED_AFTER: Duration = Duration::from_secs(24 * 3600);
/// Prints a line with a path, and then the content, for each version of a file with a suspect name. It gives
/// the walk two seconds, newest commits first.
const SCRIPT: &str = r#"export GIT_DIR=/repo GIT_CONFIG_NOSYSTEM=1 GIT_NO_LAZY_FETCH=1
    g() { git -c safe.directory='*' -c log.showSignature=false -c core.quotePath=false "$@"; }
    timeout 2 git -c safe.directory='*' -c log.showSignature=false log --all --format= --raw --no-abbrev --no-renames --diff-filter=AM |
        grep -iE '\.env|secret|credential|\.(pem|key|p12|pfx|tfstate|tfvars)$|id_(rsa|ed25519|ecdsa)|netrc|npmrc|pgpass' |
        awk -F'\t' '{ split($1, fields, " "); print fields[4], $2 }' | head -n 300 |
        while read -r id path; do printf '\0%s\n' "$path"; g cat-file blob "$id" | head -c 65536 | tr -d '\0'; done"#;

/// The names of such files, and a file in `state` that has their contents. git is asked once a day.
pub fn secrets_in(repo: &Repo, policy: &Policy, state: &Path) -> Result<(Vec<String>, PathBuf)> {
    let store = state.join("committed-secrets");
    let age = store
        .metadata()
        .and_then(|found| found.modified())
        .ok()
        .and_then(|time| time.elapsed().ok());
    if age.is_none_or(|age| age > REPEATED_AFTER) {
        let git_folder = Mount::Bind {
            source: repo.common_dir.clone(),
            target: "/repo".into(),
            access: Access::ReadOnly,
        };
        let git =
            Confined::new(["git", "-c", &format!("alias.s=!{SCRIPT}"), "s"]).mount(git_folder);
        let output = git
            .timeout(Duration::from_secs(10))
            .output_limit(32 << 20)
            .run(&std::fs::File::open("/dev/null")?);
        let output = output.map(|output| output.stdout).unwrap_or_default();
        let versions = output
            .split(|&byte| byte == 0)
            .filter(|version| is_secret(version, repo, policy));
        dirs::write_private(&store, &Vec::from_iter(versions).join(&b"\n\0"[..]))?;
    }
    let stored = text::read_bytes(&store, 32 << 20)?;
    let name = |version: &[u8]| Some(String::from_utf8_lossy(version).lines().next()?.to_owned());
    let mut names = Vec::from_iter(stored.split(|&byte| byte == 0).filter_map(name));
    names.sort();
    names.dedup();
    Ok((names, store))
}

fn is_secret(version: &[u8], repo: &Repo, policy: &Policy) -> bool {
    let Some(end) = memchr::memchr(b'\n', version) else {
        return false;
    };
    let (name, bytes) = (
        PathBuf::from(&*String::from_utf8_lossy(&version[..end])),
        &version[end + 1..],
    );
    let is_named = matches!(
        policy.treatment(&repo.work_tree.join(&name), false),
        Treatment::Masked | Treatment::MaskedIfSecret
    );
    let evidence = content::examine(&name, bytes);
    !content::is_sample(&name)
        && (evidence == content::Evidence::Certain
            || is_named && evidence != content::Evidence::None && secrets::holds_secret(bytes))
}
