//! `delete_committed`: deletions that `git checkout` could take back need no yes.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use ring::digest;

use super::losses::DELETES;
use super::probe::Probe;
use super::{Facts, When};
use crate::base::{text, token};
use crate::host::git::Repo;
use crate::host::workspace::settle::record::{Change, Hold};

pub fn release(changes: &mut [Change], facts: &Facts) {
    match restorable(changes, facts) {
        Ok(found) => found.into_iter().for_each(|at| changes[at].hold = None),
        Err(error) => text::say(format!(
            "cannot tell which deleted files git can restore: {error:#}"
        )),
    }
}

/// The held deletions whose very content is at that path in the commit that the run started from.
fn restorable(changes: &[Change], facts: &Facts) -> Result<Vec<usize>> {
    let project = &facts.start.project;
    let (mut deleted, mut questions) = (Vec::new(), Vec::new());
    for (at, change) in changes.iter().enumerate() {
        if let (Some(Hold::Itself(reason)), Some(old), Ok(name)) = (
            &change.hold,
            &change.before,
            change.path.strip_prefix(project),
        ) && reason == DELETES
            && !name.as_os_str().as_bytes().contains(&b'\n')
        {
            deleted.push((at, old));
            questions.extend([b"HEAD:", name.as_os_str().as_bytes(), b"\n"].concat());
        }
    }
    let Some(repo) = Repo::at(project)?.filter(|_| !deleted.is_empty()) else {
        return Ok(Vec::new());
    };
    let probe = Probe::of(changes, facts, &repo.common_dir)?;
    let head = probe
        .read(When::Before, repo.git_dir.join("HEAD"))
        .context("it has no HEAD")?;
    probe.write(When::Before, "HEAD", &head)?;
    let ids = probe.ask("before cat-file --batch-check='%(objectname)'", &questions)?;
    let same = deleted
        .into_iter()
        .zip(ids.lines())
        .filter(|((_, old), id)| {
            let file = facts.store.open(old);
            file.and_then(|file| is_blob(old.size(), file, id))
                .unwrap_or(false)
        });
    Ok(same.map(|((at, _), _)| at).collect())
}

/// Whether git gives this content the name `id`.
pub fn is_blob(size: u64, content: impl Read, id: &str) -> std::io::Result<bool> {
    Ok(blob_id(size, content, id.len())? == id)
}

/// The name that git gives this content, in a repository whose names have so many digits.
pub fn blob_id(size: u64, mut content: impl Read, digits: usize) -> std::io::Result<String> {
    let algorithm = if digits == 64 {
        &digest::SHA256
    } else {
        &digest::SHA1_FOR_LEGACY_USE_ONLY
    };
    let mut hash = digest::Context::new(algorithm);
    hash.update(format!("blob {size}\0").as_bytes());
    let mut block = vec![0; 64 * 1024];
    while let length @ 1.. = content.read(&mut block)? {
        hash.update(&block[..length]);
    }
    Ok(token::hex(hash.finish().as_ref()))
}
