//! Checking that an object's file holds what its name says. git believes the name, so a forged file
//! would stand in for content that the owner adds later.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ring::digest;

use super::roles::{Role, pack_name};
use super::shell::Shell;
use crate::base::token;
use crate::cage::confined::Running;

/// A bad object may cost a new cage, so only this many are looked at.
const MOST_FORGED: usize = 100;
/// With `--filters`, git reads a blob whole and refuses trailing bytes, as its other commands do.
const READER: &str =
    "GIT_CONFIG_NOSYSTEM=1 exec git --git-dir=/probe/$0 cat-file --batch --filters";

pub struct Checker {
    shell: Shell,
    /// One for each length of an object's name.
    readers: HashMap<usize, Running>,
    forged: usize,
}

impl Checker {
    pub fn new(scratch: &Path) -> Result<Self> {
        let shell = Shell::new(scratch, None)?;
        for digits in [40, 64] {
            shell.found(&digits.to_string(), digits, None)?;
        }
        Ok(Self {
            shell,
            readers: HashMap::new(),
            forged: 0,
        })
    }

    /// Checks a copy of `file`, which is to stand at `inner` in a git folder.
    pub fn check(&mut self, inner: &Path, mut file: &File) -> Result<Verified> {
        ensure!(
            self.forged < MOST_FORGED,
            "the run has forged {MOST_FORGED} objects"
        );
        let name = inner.file_name().unwrap_or_default().to_string_lossy();
        file.rewind()?;
        let checked = match Role::of(inner) {
            Role::Loose => self.loose(inner, file),
            Role::Pack => self.pack(&name, file),
            Role::Large => self.large(&name, file),
            _ => bail!("it is no object"),
        };
        self.forged += usize::from(checked.is_err());
        checked
    }

    /// The copy outlives its name.
    fn with_copy<T>(
        &mut self,
        name: &Path,
        file: &File,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(File, T)> {
        self.shell.put(name, file)?;
        let (path, outcome) = (self.shell.path(name), check(self));
        let copy = File::open(&path)?;
        std::fs::remove_file(path)?;
        Ok((copy, outcome?))
    }

    fn loose(&mut self, inner: &Path, file: &File) -> Result<Verified> {
        let id: String = inner
            .iter()
            .skip(1)
            .map(|part| part.to_string_lossy())
            .collect();
        let repository = id.len().to_string();
        let name = Path::new(&repository).join(inner);
        let (copy, ()) = self.with_copy(&name, file, |this| {
            let mut reader = match this.readers.remove(&id.len()) {
                Some(reader) => reader,
                None => (this.shell.confine(&["/bin/sh", "-c", READER, &repository])).start()?,
            };
            writeln!(reader.input, "{id} file")?;
            let (answer, mut header) = (reader.answer(), String::new());
            answer.by_ref().take(200).read_line(&mut header)?;
            let [_, kind, size] = header.split_whitespace().collect::<Vec<_>>()[..] else {
                bail!("git cannot read it")
            };
            let size = size.parse()?;
            let found = object_id(kind, size, answer.by_ref().take(size), id.len())?;
            answer
                .read_exact(&mut [0])
                .ok()
                .context("git cannot read it")?;
            this.readers.insert(id.len(), reader);
            ensure!(found == id, "it is not the object that its name says");
            Ok(())
        })?;
        Ok(Verified { copy, index: None })
    }

    /// Its name is checked too, since git keeps a pack that is in the place of one that it has made.
    fn pack(&mut self, name: &str, file: &File) -> Result<Verified> {
        let (id, _) = pack_name(name).context("it is no pack")?;
        let script = format!(
            r#"rm -f /tmp/new.*; id=$(on --git-dir=/probe/{} index-pack -o /tmp/new.idx /probe/new.pack)
            [ "$id" = {id} ] || {{ echo "it is not the pack that its name says" >&2; false; }}
            cat /tmp/new.idx"#,
            id.len()
        );
        let (copy, index) = self.with_copy("new.pack".as_ref(), file, |this| {
            this.shell.ask(&script, "")
        })?;
        Ok(Verified {
            copy,
            index: Some(index),
        })
    }

    fn large(&mut self, name: &str, file: &File) -> Result<Verified> {
        let (mut copy, ()) = self.with_copy("large".as_ref(), file, |_| Ok(()))?;
        let found = hash(&[], &copy, 64)?;
        ensure!(found == name, "it is not the object that its name says");
        copy.rewind()?;
        Ok(Verified { copy, index: None })
    }
}

pub struct Verified {
    /// What was checked, whatever has happened to the original since.
    pub copy: File,
    /// For a pack, the index that git made of it.
    pub index: Option<Vec<u8>>,
}

/// The name that git gives this content, in a repository whose names have so many digits.
pub fn object_id(kind: &str, size: u64, content: impl Read, digits: usize) -> io::Result<String> {
    hash(format!("{kind} {size}\0").as_bytes(), content, digits)
}

pub fn algorithm(digits: usize) -> &'static digest::Algorithm {
    match digits {
        64 => &digest::SHA256,
        _ => &digest::SHA1_FOR_LEGACY_USE_ONLY,
    }
}

fn hash(header: &[u8], mut content: impl Read, digits: usize) -> io::Result<String> {
    let mut hash = digest::Context::new(algorithm(digits));
    hash.update(header);
    let mut block = [0; 16 * 1024];
    while let length @ 1.. = content.read(&mut block)? {
        hash.update(&block[..length]);
    }
    Ok(token::hex(hash.finish().as_ref()))
}
