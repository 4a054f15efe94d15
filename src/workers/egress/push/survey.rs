//! Reads the commits of an unpacked push, and keeps those whose hashes match their ids.

use std::collections::HashSet;

use anyhow::{Context, Result};

use crate::workers::git::history::History;

pub struct Survey {
    pub history: History,
    /// The commits in the pack.
    pub sent: HashSet<String>,
}

impl Survey {
    /// Reads what [`Privileged::unpack`](crate::workers::egress::privileged::Privileged::unpack)
    /// returns.
    pub fn from_output(output: &[u8], shallow: &[String]) -> Result<Self> {
        let lines = output.split(|&byte| byte == b'\n');
        let sent: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let batch = output.get(sent.iter().map(|line| line.len() + 1).sum::<usize>()..);
        let mut history = History::from_batch(batch.context("git's output is cut short")?);
        shallow.iter().for_each(|id| history.cut_at(id));
        let sent = sent
            .into_iter()
            .map(|id| String::from_utf8_lossy(id).into_owned());
        Ok(Self {
            history,
            sent: sent.collect(),
        })
    }
}
