//! Has git unpack a push in a cage of its own, beside the objects that the push builds on.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cage::confined::Confined;
use crate::cage::mounts::{Access, Mount};
use crate::host::git::Repo;
use crate::host::runs::Run;
use crate::workers::git::wire::Push;

const COMMIT_LIMIT: usize = 50_000;
const OUTPUT_LIMIT: u64 = 256 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// Returns the output of `survey.sh`, unread.
pub fn unpack(push: &Push, pack: impl Read + Send, project: &Path, run: &Run) -> Result<Vec<u8>> {
    let tips = push.updates.iter().flat_map(|u| u.old.iter().chain(&u.new));
    let moves = push
        .updates
        .iter()
        .filter_map(|u| Some(format!("{} {}\n", u.new.as_ref()?, u.old.as_ref()?)));
    let file = |name: &str, text: String| Mount::File {
        target: Path::new("/run/push").join(name),
        contents: text.into_bytes(),
    };
    // The script runs as a git alias. That makes git the cage's command, so it is mounted wherever
    // it is installed.
    let mut git = Confined::new(["git", "-c", "alias.s=!sh /run/push/survey.sh", "s"])
        .env("FORMAT", push.object_format())
        .env("LIMIT", COMMIT_LIMIT.to_string())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .timeout(TIME_LIMIT)
        .output_limit(OUTPUT_LIMIT)
        .mount(file("survey.sh", include_str!("survey.sh").to_owned()))
        .mount(file("tips", lines(tips)))
        .mount(file("moves", moves.collect()))
        .mount(file("shallow", lines(&push.shallow)));
    let mut alternates = Vec::new();
    for (number, (source, objects)) in object_stores(project, run).into_iter().enumerate() {
        let target = PathBuf::from(format!("/run/push/{number}"));
        alternates.push(target.join(objects).display().to_string());
        let access = Access::ReadOnly;
        git = git.mount(Mount::Bind {
            source,
            target,
            access,
        });
    }
    let output = git
        .mount(file("alternates", lines(&alternates)))
        .run(pack)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().last().unwrap_or("git failed");
    ensure!(output.status == 0, "{complaint:.200}");
    Ok(output.stdout)
}

fn lines<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

/// The object stores that a thin pack may build on. Each is a folder that the agent cannot replace,
/// and a relative path in it. Symlinks on that path are followed only inside git's cage.
fn object_stores(project: &Path, run: &Run) -> Vec<(PathBuf, PathBuf)> {
    let repo = Repo::at(project).ok().flatten();
    let git_dir = repo.map_or_else(|| project.join(".git"), |repo| repo.common_dir);
    let (root, objects) = match git_dir.strip_prefix(project) {
        Ok(inside) => (project, inside.join("objects")),
        Err(_) => (git_dir.as_path(), PathBuf::from("objects")),
    };
    let staged = fs::read_dir(run.view_folder())
        .into_iter()
        .flatten()
        .flatten();
    let roots = staged
        .map(|tree| tree.path().join("upper"))
        .chain([root.to_owned()]);
    let holding = roots.filter(|root| root.join(&objects).is_dir());
    holding.map(|root| (root, objects.clone())).collect()
}
