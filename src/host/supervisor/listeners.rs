//! Noticing the ports that a run lacks: its own servers, and the host's that it tries to reach.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::host::gate::Gate;
use crate::host::workspace::calls::Dial;
use crate::policy::Grant;

const PERIOD: Duration = Duration::from_millis(500);
/// A test's server is gone again after fewer looks than this, or has a port that the kernel chose.
const LOOKS: usize = 5;
const FIRST_EPHEMERAL: u16 = 32_768;
/// `127.0.0.1`, `::1` and the two wildcards, as `/proc/net/tcp` spells them on a little-endian machine.
const LOCAL: [&str; 4] = [
    "0100007F",
    "00000000",
    "00000000000000000000000001000000",
    "00000000000000000000000000000000",
];
const LISTEN: &str = "0A";

/// The ports on which `localhost` answers in the network of this process.
fn listening(process: &str) -> BTreeSet<u16> {
    let port = |line: &str| {
        let mut fields = line.split_ascii_whitespace().skip(1);
        let (address, port) = fields.next()?.split_once(':')?;
        (LOCAL.contains(&address) && fields.nth(1)? == LISTEN)
            .then(|| u16::from_str_radix(port, 16).ok())?
    };
    let table =
        |name| std::fs::read_to_string(format!("/proc/{process}/net/{name}")).unwrap_or_default();
    ["tcp", "tcp6"]
        .map(table)
        .iter()
        .flat_map(|table| table.lines().filter_map(port))
        .collect()
}

async fn look_at(process: &str) -> Result<BTreeSet<u16>> {
    let process = process.to_owned();
    Ok(tokio::task::spawn_blocking(move || listening(&process)).await?)
}

/// Offers to publish each port on which a server in the cage keeps listening.
pub async fn offer_servers(init: i32, gate: Arc<Gate>) -> Result<()> {
    let (mut looks, mut offered) = (HashMap::<u16, usize>::new(), BTreeSet::new());
    loop {
        tokio::time::sleep(PERIOD).await;
        let now = look_at(&init.to_string()).await?;
        looks.retain(|port, _| now.contains(port));
        for &port in now.range(..FIRST_EPHEMERAL).take(256) {
            let (seen, grant) = (looks.entry(port).or_default(), Grant::Publish(port));
            *seen += 1;
            let is_due = *seen == LOOKS || *seen == 1 && gate.kept_answer(&grant) == Some(true);
            // A port that the host has too is taken there, or is one that leads there.
            if is_due && !look_at("self").await?.contains(&port) && offered.insert(port) {
                let gate = gate.clone();
                tokio::spawn(async move { gate.request(vec![grant]).await });
            }
        }
    }
}

/// Keeps a connection to `localhost` waiting while the owner is asked, if only the host has a server there.
pub async fn offer_host_ports(
    init: i32,
    mut dials: UnboundedReceiver<Dial>,
    gate: Arc<Gate>,
) -> Result<()> {
    let mut hosts: Option<(Instant, BTreeSet<u16>)> = None;
    while let Some(dial) = dials.recv().await {
        let (grant, policy) = (Grant::HostPort(dial.port), gate.extended());
        if policy.has(&grant) || policy.has(&Grant::Publish(dial.port)) || !gate.may_ask(&grant) {
            continue;
        }
        if hosts
            .as_ref()
            .is_none_or(|(when, _)| when.elapsed() > PERIOD)
        {
            hosts = Some((Instant::now(), look_at("self").await?));
        }
        if hosts
            .as_ref()
            .is_some_and(|(_, ports)| ports.contains(&dial.port))
            && !look_at(&init.to_string()).await?.contains(&dial.port)
        {
            let gate = gate.clone();
            tokio::spawn(async move { (gate.request(vec![grant]).await, drop(dial)) });
        }
    }
    std::future::pending().await
}
