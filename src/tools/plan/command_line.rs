//! A command that the owner gave as one string, to be run where few of their files can be seen.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct CommandLine {
    /// Never empty. A word that names a file is an absolute path.
    pub words: Vec<String>,
    /// The files that the words name.
    pub files: Vec<PathBuf>,
}

impl CommandLine {
    /// Splits as a shell does, and expands nothing.
    pub fn parse(line: &str) -> Result<Self> {
        let words = shlex::split(line).filter(|words| !words.is_empty());
        let mut words = words.context("it is empty, or has an unclosed quote")?;
        let mut files = Vec::new();
        for (index, word) in words.iter_mut().enumerate() {
            let on_path = index == 0 && !word.contains('/');
            if Path::new(word).is_file() && !on_path {
                let file = std::path::absolute(&word)?;
                *word = file.to_string_lossy().into();
                files.push(file);
            }
        }
        Ok(Self { words, files })
    }
}
