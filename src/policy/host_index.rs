//! Which rules could concern a host, so that a decision does not try every one.

use std::collections::HashMap;

use super::rule::{Hosts, Kinds, Rule};
use super::{Host, Policy};

#[derive(Clone, Debug, Default)]
pub struct HostIndex {
    /// The positions of the rules that name only hosts and their subdomains, by each such name.
    by_name: HashMap<String, Vec<usize>>,
    others: Vec<usize>,
}

impl HostIndex {
    pub fn of(rules: &[Rule]) -> Self {
        let name = |hosts: &Hosts| match hosts {
            Hosts::Matching(urls) => {
                let host = urls.host();
                let name = host.strip_prefix("*.").unwrap_or(&host);
                name.bytes()
                    .all(|byte| {
                        byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.".contains(&byte)
                    })
                    .then(|| name.to_owned())
            }
            _ => None,
        };
        let mut index = Self::default();
        for (at, rule) in rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.kinds.meets(Kinds::NETWORK) || rule.tunnel)
        {
            match rule
                .hosts
                .iter()
                .map(name)
                .collect::<Option<Vec<_>>>()
                .filter(|names| !names.is_empty())
            {
                Some(names) => names
                    .into_iter()
                    .for_each(|name| index.by_name.entry(name).or_default().push(at)),
                None => index.others.push(at),
            }
        }
        index
    }
}

impl Policy {
    /// The network's rules, in their order, less those that surely are about other hosts.
    pub(super) fn rules_about(&self, host: &Host) -> impl Iterator<Item = &Rule> + use<'_> {
        let (index, name) = (&self.index().hosts, host.to_string());
        let domains = std::iter::successors(Some(&*name), |name| Some(name.split_once('.')?.1));
        let mut found = Vec::from_iter(
            domains
                .filter_map(|domain| index.by_name.get(domain))
                .flatten()
                .chain(&index.others)
                .copied(),
        );
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|at| &self.rules[at])
    }
}
