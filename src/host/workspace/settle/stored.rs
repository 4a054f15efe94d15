//! The files in which settling keeps its state: a line with the version, then postcard.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::atomic::{self, Durability, Mode};
use crate::base::text::printable_path;

const HEADER: &[u8] = b"blindado workspace version 1\n";

/// A file has a version that this program does not know.
#[derive(Debug)]
pub struct Later;

impl std::fmt::Display for Later {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("another version of blindado wrote it")
    }
}

impl std::error::Error for Later {}

/// Replaces the file in one step.
pub fn write(path: &Path, value: &impl Serialize, durability: Durability) -> Result<()> {
    let contents = postcard::to_extend(value, HEADER.to_vec())?;
    atomic::replace(path, &contents, Mode::Masked(0o600), durability)
        .with_context(|| format!("cannot write {}", printable_path(path)))
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    read_start(path, u64::MAX)
}

/// The value that the file starts with, which takes at most `limit` bytes.
pub fn read_start<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<Option<T>> {
    let read = || -> Result<Option<T>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
        file.take(limit).read_to_end(&mut bytes)?;
        let body = match bytes.strip_prefix(HEADER) {
            None if bytes.starts_with(&HEADER[..HEADER.len() - 2]) => return Err(Later.into()),
            body => body.context("it is damaged")?,
        };
        Ok(Some(postcard::from_bytes(body).context("it is damaged")?))
    };
    read().with_context(|| format!("cannot read {}", printable_path(path)))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", printable_path(path))),
    }
}
