//! The workers that do one job after another. A job is a typed order and the bytes that are to be read.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cage::channel::Channel;
use crate::cage::worker::{self, Role};

/// The first byte of a frame from the worker: it asks for a yes or a no, or gives its findings.
pub const QUESTION: u8 = b'?';
pub const FINDINGS: u8 = b'=';

pub struct Supervisor(Channel);

impl Supervisor {
    pub fn ask(&self, question: &impl Serialize) -> bool {
        let ask = || {
            self.0
                .send_frame(&postcard::to_extend(question, vec![QUESTION])?, &[])?;
            self.0.receive()?.context("the supervisor is gone")
        };
        ask().unwrap_or_else(|_| std::process::exit(1)).0
    }
}

/// `work` appends its findings to its last argument.
pub fn serve<O: DeserializeOwned>(
    role: Role,
    work: impl Fn(O, Vec<u8>, &Supervisor, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let supervisor = Supervisor(worker::enter(role)?);
    while let Some((order, _)) = supervisor.0.receive()? {
        let (bytes, _) = supervisor
            .0
            .receive_frame(usize::MAX)?
            .context("the supervisor is gone")?;
        let mut findings = vec![FINDINGS];
        work(order, bytes, &supervisor, &mut findings)?;
        supervisor.0.send_frame(&findings, &[])?;
    }
    Ok(())
}
