//! What the owner is told at the end: denials and traffic, grouped and bounded.

use serde::Serialize;

use crate::host::audit::Via;
use crate::policy::Endpoint;

/// The most groups of denials from one source, so that a flood of look-ups cannot crowd a refused
/// git push out of the summary.
const GROUP_LIMIT: usize = 50;
const HOST_LIMIT: usize = 1000;
const REST: &str = "others";

/// What the owner is told at the end, and `--report` writes.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub denials: Vec<Denial>,
    pub hosts: Vec<Traffic>,
    pub touched_secret: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Denial {
    pub via: Via,
    pub resource: String,
    pub reason: String,
    pub remediation: Option<String>,
    pub count: u64,
    /// It is a change to the project that waits for `blindado apply --held`.
    #[serde(skip)]
    pub is_held_change: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Traffic {
    pub endpoint: Endpoint,
    pub connections: u64,
    pub sent: u64,
    pub received: u64,
}

impl Tally {
    pub(super) fn add_denial(&mut self, mut new: Denial) {
        let groups = self.denials.iter().filter(|old| old.via == new.via);
        if groups.count() >= GROUP_LIMIT && self.group_of(&new).is_none() {
            new.resource = REST.to_owned();
            new.reason = "too many to list here".to_owned();
            // The remedy for a change to the project is the same for all of them.
            if new.via != Via::Workspace {
                new.remediation = Some("`blindado log` shows them".to_owned());
            }
        }
        match self.group_of(&new) {
            Some(group) => group.count = group.count.saturating_add(new.count),
            None => self.denials.push(new),
        }
    }

    fn group_of(&mut self, new: &Denial) -> Option<&mut Denial> {
        self.denials.iter_mut().find(|old| {
            (old.via, &old.resource, &old.reason) == (new.via, &new.resource, &new.reason)
                && old.is_held_change == new.is_held_change
        })
    }

    pub(super) fn add_connection(&mut self, endpoint: &Endpoint, sent: u64, received: u64) {
        let room = self.hosts.len() < HOST_LIMIT;
        match self.hosts.iter_mut().find(|old| old.endpoint == *endpoint) {
            Some(traffic) => {
                traffic.connections += 1;
                traffic.sent += sent;
                traffic.received += received;
            }
            None if room => self.hosts.push(Traffic {
                endpoint: endpoint.clone(),
                connections: 1,
                sent,
                received,
            }),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_in_full_and_hides_no_other_source() {
        let denial = |via, resource: String| Denial {
            via,
            resource,
            reason: "not allowed".to_owned(),
            remediation: None,
            count: 1,
            is_held_change: false,
        };
        let mut tally = Tally::default();
        for n in 0..5000 {
            tally.add_denial(denial(Via::Dns, format!("{}.example.com", n / 2)));
        }
        tally.add_denial(denial(Via::Proxy, "git.example.com:443".to_owned()));
        assert_eq!(tally.denials.len(), GROUP_LIMIT + 2);
        assert_eq!(tally.denials.iter().map(|d| d.count).sum::<u64>(), 5001);
        assert_eq!(tally.denials[0].count, 2);
        assert_eq!(tally.denials[GROUP_LIMIT].resource, REST);
        assert_eq!(tally.denials[GROUP_LIMIT + 1].via, Via::Proxy);
    }
}
