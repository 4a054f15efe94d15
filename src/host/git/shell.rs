//! The owner's git in a cage with no network, kept running for many questions.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::base::erase::Transient;
use crate::base::{dirs, token};
use crate::cage::confined::{Confined, Running};
use crate::cage::mounts::{Access, Mount};

/// Checking a pack takes about as long as making it did.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
const OUTPUT_LIMIT: u64 = 512 << 20;
/// Runs a script for each line that it reads, and ends the answer with that line. `on` is git without
/// hooks, and without the caches that could speak for the objects.
const SERVE: &str = r#"export GIT_NO_REPLACE_OBJECTS=1 GIT_CONFIG_NOSYSTEM=1 GIT_NO_LAZY_FETCH=1
export GIT_COMMITTER_NAME=blindado GIT_COMMITTER_EMAIL=blindado@localhost
on() {
    git -c core.commitGraph=false -c core.multiPackIndex=false -c pack.useBitmaps=false \
        -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"
}
while read -r end; do
    (set -e; . /probe/script) </probe/input 2>/tmp/complaint
    if [ $? = 0 ]; then printf '\n%s\n' "$end"; else printf '\n%s:%s\n' "$end" "$(grep -m 1 . /tmp/complaint)"; fi
done"#;

/// It sees a folder of ours at /probe, and a git folder of the host at /repo.
pub struct Shell {
    running: RefCell<Option<Running>>,
    repo: Option<(PathBuf, Access)>,
    dir: Transient,
}

impl Shell {
    /// The cage is started by the first question.
    pub fn new(scratch: &Path, repo: Option<(PathBuf, Access)>) -> Result<Self> {
        let dir = Transient(scratch.join(format!("probe-{}", token::random(6))));
        dirs::create_private(&dir.0)?;
        Ok(Self {
            running: RefCell::new(None),
            repo,
            dir,
        })
    }

    /// The host's path of `/probe/NAME`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.0.join(name)
    }

    /// Makes `/probe/NAME` afresh.
    pub fn put(&self, name: impl AsRef<Path>, mut content: impl Read) -> Result<()> {
        let path = self.path(name);
        if fs::remove_file(&path).is_err() {
            fs::create_dir_all(path.parent().context("no folder")?)?;
        }
        std::io::copy(&mut content, &mut File::create_new(path)?)?;
        Ok(())
    }

    /// Makes `/probe/NAME` a repository with no refs and no objects, and with a config of ours.
    pub fn found(&self, name: &str, digits: usize, storage: Option<&str>) -> Result<()> {
        let mut config = "[core]\nrepositoryformatversion=1\nbare=true\n[extensions]\n".to_owned();
        config.extend((digits == 64).then_some("objectformat=sha256\n"));
        config.extend(storage.map(|storage| format!("refstorage={storage}\n")));
        self.put(format!("{name}/config"), config.as_bytes())?;
        self.put(format!("{name}/HEAD"), &b"ref: refs/heads/none\n"[..])?;
        let make = |folder| fs::create_dir_all(self.path(name).join(folder));
        Ok(["refs", "objects"].into_iter().try_for_each(make)?)
    }

    pub fn confine(&self, command: &[&str]) -> Confined {
        let show = |source: &Path, target: &str, access| Mount::Bind {
            source: source.to_owned(),
            target: target.into(),
            access,
        };
        let confined = Confined::new(command)
            .mount(show(&self.dir.0, "/probe", Access::ReadOnly))
            .memory(16 << 30)
            .timeout(TIME_LIMIT);
        match &self.repo {
            Some((folder, access)) => confined.mount(show(folder, "/repo", *access)),
            None => confined,
        }
    }

    /// What a shell script prints. If it fails, the error is git's first complaint.
    pub fn ask(&self, script: &str, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        self.put("script", script.as_bytes())?;
        self.put("input", input.as_ref())?;
        // One that has stalled or lost its place is not put back.
        let mut running = match self.running.take() {
            Some(running) => running,
            None => self.confine(&["/bin/sh", "-c", SERVE]).start()?,
        };
        let (end, mut answer) = (token::random(16), Vec::new());
        writeln!(running.input, "{end}")?;
        let mut output = running.answer().take(OUTPUT_LIMIT);
        let last = loop {
            let start = answer.len();
            let read = output.read_until(b'\n', &mut answer)?;
            ensure!(
                read > 0,
                "git's answer is cut short, or larger than 512 MiB"
            );
            if answer[start..].starts_with(end.as_bytes()) {
                break answer.split_off(start);
            }
        };
        self.running.replace(Some(running));
        let complaint = String::from_utf8_lossy(last[end.len()..].trim_ascii_end());
        ensure!(
            complaint.is_empty(),
            "git failed{}",
            complaint.replacen(':', ": ", 1)
        );
        answer.pop();
        Ok(answer)
    }

    /// Ends the cage. The next question starts another.
    pub fn rest(&self) {
        self.running.take();
    }
}
